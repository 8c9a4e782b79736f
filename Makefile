PYTHON ?= python3
# optimum-onnx 0.1's exporter fails on Python 3.14.
PEERS_PYTHON_VERSION ?= >=3.11,<3.14
VENV ?= .venv
PEERS ?= .venv-peers
OPENVINO ?= .venv-openvino
GPU ?= .venv-gpu
RUN ?= runs/spider
ALSO ?= $(RUN)/earlier/1/bundle
BIN := $(VENV)/bin
UV := .venv-uv/bin/uv

# Without bytecode, each new process would compile torch and transformers again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lint bench test-gpu install peers openvino

help:
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "make %-9s %s\n", $$1, $$2}' Makefile

demo: install ## analyze and prune the built-in model and data, into runs/demo
	$(BIN)/compress analyze --out runs/demo --limit 4
	$(BIN)/compress prune runs/demo --budget 2

# Huge pages, and memory that is reused and not handed back, spare each process its page faults.
test: export GLIBC_TUNABLES = glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x20000000
test: install ## run the tests; those on Spider need SPIDER_DIR, and the peers' PEERS_PYTHON
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.installed ## ruff, mypy and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: install peers openvino ## time RUN's bundle beside the peers, on SPIDER_DIR; a new RUN takes MODEL
	@test -n "$(SPIDER_DIR)" || { echo "Set SPIDER_DIR to the Spider folder." >&2; exit 1; }
	@test -d $(RUN)/bundle || { $(BIN)/compress analyze --data $(SPIDER_DIR) --out $(RUN) \
		$(if $(MODEL),--model $(MODEL)) && $(BIN)/compress prune $(RUN) --baselines; }
	$(BIN)/compress bench $(RUN)/bundle --data $(SPIDER_DIR) \
		--peers $(PEERS)/bin/python --peers $(OPENVINO)/bin/python \
		--levers $$([ -d $(ALSO) ] && echo --also $(ALSO)) --out $(RUN)/bench.json

test-gpu: $(GPU)/.installed ## the GPU's tests, then its benchmark on the built-in data
	REQUIRE_GPU=1 $(GPU)/bin/pytest tests/gpu
	$(GPU)/bin/compress analyze --out runs/gpu --studies redundancy --device cuda
	$(GPU)/bin/compress prune runs/gpu --device cuda || [ $$? -eq 3 ]
	$(GPU)/bin/compress bench runs/gpu/bundle --device cuda --limit 64 --out runs/gpu/bench.json
	for shape in t5-base t5-large; do $(GPU)/bin/compress bench runs/gpu/bundle --device cuda \
		--limit 8 --shape $$shape --out runs/gpu/$$shape.json || exit; done

install: $(VENV)/.compiled ## install compress into .venv

peers: $(PEERS)/.installed ## install optimum, CTranslate2 and OpenVINO's runtime into .venv-peers

openvino: $(OPENVINO)/.installed ## install optimum-intel into .venv-openvino

# Any Python 3 will do for uv, which then finds or fetches the one in .python-version.
$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip -qq install uv

$(VENV)/.installed: pyproject.toml .python-version | $(UV)
	$(UV) venv -q --clear $(VENV)
	$(UV) pip install -q -p $(VENV) -e '.[cpu,serve,torch,dev]'
	@touch $@

# Compiles what the commands import, and not all of torch and transformers.
$(VENV)/.compiled: $(VENV)/.installed
	$(BIN)/python -c 'import compress.cli.main, compress.pruning.job, peft, transformers.models.t5.modeling_t5'
	@touch $@

# onnxruntime-gpu cannot share an environment with onnxruntime.
$(GPU)/.installed: pyproject.toml .python-version | $(UV)
	$(UV) venv -q --clear $(GPU)
	$(UV) pip install -q -p $(GPU) -e '.[gpu,torch,dev]' ctranslate2
	@touch $@

# optimum-onnx 0.1 needs transformers below 4.58.
$(PEERS)/.installed: | $(UV)
	$(UV) venv -q --clear --python '$(PEERS_PYTHON_VERSION)' $(PEERS)
	$(UV) pip install -q -p $(PEERS) torch 'optimum-onnx[onnxruntime]' ctranslate2 openvino
	@touch $@

# optimum-intel 2.4 fails beside optimum-onnx. Its export needs torch.jit.trace, which torch 2.16
# lacks, and with transformers 5 the exported T5 fails in generate.
$(OPENVINO)/.installed: | $(UV)
	$(UV) venv -q --clear $(OPENVINO)
	$(UV) pip install -q -p $(OPENVINO) 'optimum-intel[openvino]>=2.4' 'torch==2.13.*' 'transformers<4.58'
	@touch $@
