"""One system in a process of its own: a line of questions in, a line of answers and a time out.

The peers' environment has no compress, so this file is run by path, and each system imports only
what it needs. Peers are given the serialised input, and so are spared the value matching.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Question = dict[str, Any]
Job = Callable[[], list[tuple[str, float | None]]]
"""Gives each answer's SQL, and a bundle's confidence in it."""
System = Callable[[list[Question]], Job]
"""Unpacks questions into the job of answering them, which alone is timed."""

_BATCH = 32


def bundle(folder: Path, threads: int, batched: bool, device: Any, **levers: Any) -> System:
    from pydantic import TypeAdapter

    from compress.decoding.pipeline import EngineOptions, Request
    from compress.runtime.engine import Engine

    engine = Engine(folder, 1 if batched else threads, EngineOptions(**levers), device)
    adapter = TypeAdapter[Request](Request)

    def unpack(questions: list[Question]) -> Job:
        requests = [adapter.validate_python(question["request"]) for question in questions]
        streams = threads if batched else 1
        return lambda: [(o.sql, o.answer.confidence) for o in engine.answer_many(requests, streams)]

    return unpack


def transformers(
    folder: Path, threads: int, batched: bool, device: str, limit: int, compiled: bool = False
) -> System:
    import torch
    from transformers import T5ForConditionalGeneration

    torch.set_num_threads(threads)
    precision = torch.float16 if device == "cuda" else torch.float32
    model = T5ForConditionalGeneration.from_pretrained(folder, dtype=precision).to(device).eval()
    if compiled:
        torch._dynamo.config.recompile_limit = 64
        model.forward = torch.compile(model.forward, mode="reduce-overhead")
    return _generating(model, folder, limit, compiled)


def optimum(
    folder: Path, threads: int, batched: bool, device: str, limit: int, int8: bool
) -> System:
    import onnxruntime
    import torch
    from optimum.onnxruntime import ORTModelForSeq2SeqLM

    torch.set_num_threads(1)  # It only picks tokens here, and its idle threads would spin.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    exported = folder / ("onnx-int8" if int8 else "onnx")
    model = ORTModelForSeq2SeqLM.from_pretrained(exported, session_options=options)
    return _generating(model, folder, limit)


def convert_optimum(folder: Path) -> None:
    import shutil

    from onnxruntime.quantization import quantize_dynamic
    from optimum.onnxruntime import ORTModelForSeq2SeqLM

    ORTModelForSeq2SeqLM.from_pretrained(folder, export=True).save_pretrained(folder / "onnx")
    shutil.copytree(folder / "onnx", folder / "onnx-int8", ignore=shutil.ignore_patterns("*.onnx"))
    for graph in (folder / "onnx").glob("*.onnx"):
        # The reduced range is onnxruntime's advice for processors without VNNI. It costs no time.
        quantize_dynamic(
            graph, folder / "onnx-int8" / graph.name, per_channel=True, reduce_range=True
        )


def ctranslate2(
    folder: Path, threads: int, batched: bool, device: str, limit: int, precision: str
) -> System:
    import ctranslate2

    split = (
        {"inter_threads": threads, "intra_threads": 1} if batched else {"intra_threads": threads}
    )
    converted, options = str(folder / f"ct2-{precision}"), split if device == "cpu" else {}
    translator = ctranslate2.Translator(converted, device, compute_type=precision, **options)
    tokenizer = _tokenizer(folder)

    def translate(texts: list[str]) -> list[str]:
        results = translator.translate_batch(
            [tokenizer.encode(text).tokens for text in texts],
            max_batch_size=_BATCH,
            beam_size=1,
            max_input_length=0,
            max_decoding_length=limit,
        )
        pieces = (result.hypotheses[0] for result in results)
        return [tokenizer.decode([tokenizer.token_to_id(p) or 0 for p in own]) for own in pieces]

    return _on_text(translate)


def convert_ctranslate2(folder: Path, precision: str) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(str(folder)).convert(
        str(folder / f"ct2-{precision}"), quantization=precision
    )


def _tokenizer(folder: Path) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    return tokenizer


def _on_text(translate: Callable[[list[str]], list[str]]) -> System:
    def unpack(questions: list[Question]) -> Job:
        texts = [question["text"] for question in questions]
        return lambda: [(sql, None) for sql in translate(texts)]

    return unpack


def _generating(model: Any, folder: Path, limit: int, compiled: bool = False) -> System:
    import torch

    tokenizer = _tokenizer(folder)
    # Each new input length would be compiled again.
    tokenizer.enable_padding(pad_to_multiple_of=128 if compiled else None)

    def translate(texts: list[str]) -> list[str]:
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        answers: dict[int, str] = {}
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            encoded = tokenizer.encode_batch([texts[index] for index in batch])
            ids = model.generate(
                input_ids=torch.tensor([own.ids for own in encoded], device=model.device),
                attention_mask=torch.tensor(
                    [own.attention_mask for own in encoded], device=model.device
                ),
                max_new_tokens=limit,
                num_beams=1,
                do_sample=False,
                cache_implementation="static" if compiled else None,
            )
            answers.update(zip(batch, tokenizer.decode_batch(ids.tolist()), strict=True))
        return [answers[index] for index in range(len(texts))]

    return _on_text(translate)


def _peak_memory() -> int | None:
    # Not getrusage: a child inherits its parent's peak there.
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 if status.exists() else None


def main(name: str, folder: str, options: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # A peer starts onnxruntime itself.
    # Libraries print, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    system = globals()[name](Path(folder), **json.loads(options))
    print("{}", file=replies)
    for line in sys.stdin:
        job = system(json.loads(line))
        start = time.perf_counter()
        answers = [(sql.strip(), confidence) for sql, confidence in job()]
        seconds = time.perf_counter() - start
        print(
            json.dumps({"answers": answers, "seconds": seconds, "peak": _peak_memory()}),
            file=replies,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
