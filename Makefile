PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
GPU ?= .venv-gpu
RUN ?= runs/spider
ALSO ?= $(RUN)/earlier/1/bundle
BIN := $(VENV)/bin

.PHONY: help demo test lint bench test-gpu install

help:
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "make %-9s %s\n", $$1, $$2}' Makefile

# Status 3 is a missed budget. The demo's few questions can give one by chance, and it is reported.
demo: install ## analyze and prune the built-in model and data, into runs/demo
	$(BIN)/compress analyze --out runs/demo --limit 12
	$(BIN)/compress prune runs/demo || [ $$? -eq 3 ]

test: install ## run the tests; those on Spider need SPIDER_DIR
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: install ## ruff, mypy and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: install $(PEERS)/.installed ## time RUN's bundle beside the peers, on SPIDER_DIR
	@test -n "$(SPIDER_DIR)" || { echo "Set SPIDER_DIR to the Spider folder." >&2; exit 1; }
	@test -d $(RUN)/bundle || { $(BIN)/compress analyze --data $(SPIDER_DIR) --out $(RUN) \
		&& $(BIN)/compress prune $(RUN) --baselines && $(BIN)/compress prune $(RUN) --heal 45; }
	$(BIN)/compress bench $(RUN)/bundle --data $(SPIDER_DIR) --peers $(PEERS)/bin/python \
		--levers $$([ -d $(ALSO) ] && echo --also $(ALSO)) --out $(RUN)/bench.json

test-gpu: $(GPU)/.installed ## the GPU's tests, then its benchmark on the built-in data
	REQUIRE_GPU=1 $(GPU)/bin/pytest tests/gpu
	$(GPU)/bin/compress analyze --out runs/gpu --studies fusion --limit 12 --device cuda
	$(GPU)/bin/compress prune runs/gpu --device cuda || [ $$? -eq 3 ]
	$(GPU)/bin/compress bench runs/gpu/bundle --device cuda --limit 64 --out runs/gpu/bench.json
	for shape in t5-base t5-large; do $(GPU)/bin/compress bench runs/gpu/bundle --device cuda \
		--limit 8 --shape $$shape --out runs/gpu/$$shape.json || exit; done

install: $(VENV)/.installed ## install compress into .venv

# On Linux the default torch brings gigabytes of CUDA. Take a CPU build if pip's own sources have
# one, and otherwise let uv pick the build that suits this machine.
define environment
	$(PYTHON) -m venv $(1)
	$(1)/bin/pip -qq install --no-compile uv
	$(1)/bin/pip -qq install --no-compile --no-deps 'torch==2.13.0+cpu' 2>/dev/null \
		|| $(1)/bin/uv pip install -q -p $(1) --torch-backend=auto torch
endef

$(VENV)/.installed: pyproject.toml
	$(call environment,$(VENV))
	$(BIN)/uv pip install -q -p $(VENV) -e '.[cpu,torch,dev]'
	@# Compiles what `compress ask` imports, which would otherwise take half its start-up.
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -c 'import compress.cli.main, compress.runtime.translator'
	@touch $@

# onnxruntime-gpu cannot share an environment with onnxruntime.
$(GPU)/.installed: pyproject.toml
	$(PYTHON) -m venv $(GPU)
	$(GPU)/bin/pip -qq install -e '.[gpu,torch,dev]' ctranslate2
	@touch $@

# optimum needs an older transformers than compress does.
$(PEERS)/.installed:
	$(call environment,$(PEERS))
	$(PEERS)/bin/uv pip install -q -p $(PEERS) torch 'optimum-onnx[onnxruntime]' ctranslate2
	@touch $@
