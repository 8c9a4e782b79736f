"""One backend in a process of its own. It reads questions and writes timed answers, as JSON lines.

    python worker.py LOADER FOLDER OPTIONS

The peers are other libraries that run the same checkpoint. Their environment has no compress and
may be as old as Python 3.11, so this file is run by path, and each loader imports only what it
needs. Peers are given the serialised input, and so are spared the value matching.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Prediction(NamedTuple):
    sql: str
    confidence: float | None = None
    """Only a bundle gives one."""


Question = dict[str, Any]
"""Has the serialised `text` for a peer, and the `request` for a bundle."""
Job = Callable[[], list[Prediction]]
Predictor = Callable[[list[Question]], Job]
"""Unpacks questions into the job of answering them, which alone is timed."""

_BATCH_SIZE = 32


def bundle(folder: Path, threads: int, batched: bool, device: Any, **options: Any) -> Predictor:
    """Loads a bundle. Batched, it answers one question on each thread."""
    from pydantic import TypeAdapter

    from compress.decoding.pipeline import EngineOptions, Request
    from compress.runtime.engine import Engine

    engine = Engine(folder, 1 if batched else threads, EngineOptions(**options), device)
    streams = threads if batched else 1
    adapter = TypeAdapter[Request](Request)

    def unpack(questions: list[Question]) -> Job:
        requests = [adapter.validate_python(question["request"]) for question in questions]
        return lambda: [
            Prediction(outcome.sql, outcome.answer.confidence)
            for outcome in engine.answer_many(requests, streams)
        ]

    return unpack


def transformers(
    folder: Path, threads: int, batched: bool, device: str, limit: int, compiled: bool = False
) -> Predictor:
    import torch
    from transformers import T5ForConditionalGeneration

    torch.set_num_threads(threads)
    precision = torch.float16 if device == "cuda" else torch.float32
    model = T5ForConditionalGeneration.from_pretrained(folder, dtype=precision).to(device).eval()
    return _generate_predictor(model, folder, limit, compiled)


def optimum(
    folder: Path, threads: int, batched: bool, device: str, limit: int, int8: bool
) -> Predictor:
    """Loads optimum's own export of the checkpoint."""
    model = _optimum_model(folder / ("onnx-int8" if int8 else "onnx"), threads, device)
    return _generate_predictor(model, folder, limit)


def optimum_folder(folder: Path, threads: int, batched: bool, device: str, limit: int) -> Predictor:
    """Loads a folder that `prune --format optimum` wrote."""
    return _generate_predictor(_optimum_model(folder, threads, device), folder, limit)


def import_optimum(folder: Path) -> None:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM  # noqa: F401


def _optimum_model(exported: Path, threads: int, device: str) -> Any:
    import onnxruntime
    import torch
    from optimum.onnxruntime import ORTModelForSeq2SeqLM

    torch.set_num_threads(1)  # It only picks tokens here, and its idle threads would spin.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    provider = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}[device]
    model = ORTModelForSeq2SeqLM.from_pretrained(
        exported, provider=provider, session_options=options
    )
    if model.providers[0] != provider:
        raise RuntimeError(f"onnxruntime could not use its {provider}")
    return model


def convert_optimum(folder: Path, int8: bool) -> None:
    """Exports the checkpoint to `onnx`, and with `int8` quantises that to `onnx-int8`."""
    import shutil

    from onnxruntime.quantization import quantize_dynamic
    from optimum.onnxruntime import ORTModelForSeq2SeqLM

    ORTModelForSeq2SeqLM.from_pretrained(folder, export=True).save_pretrained(folder / "onnx")
    if not int8:
        return
    shutil.copytree(folder / "onnx", folder / "onnx-int8", ignore=shutil.ignore_patterns("*.onnx"))
    for graph in (folder / "onnx").glob("*.onnx"):
        # The reduced range is onnxruntime's advice for processors without VNNI. It costs no time.
        quantize_dynamic(
            graph, folder / "onnx-int8" / graph.name, per_channel=True, reduce_range=True
        )


def openvino(folder: Path, threads: int, batched: bool, device: str, limit: int) -> Predictor:
    import torch
    from optimum.intel import OVModelForSeq2SeqLM

    torch.set_num_threads(1)
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "CACHE_DIR": ""}
    model = OVModelForSeq2SeqLM.from_pretrained(folder / "openvino-int8", ov_config=settings)
    return _generate_predictor(model, folder, limit)


def convert_openvino(folder: Path) -> None:
    """Exports the checkpoint to `openvino-int8`, with int8 weights."""
    from optimum.intel import OVModelForSeq2SeqLM

    model = OVModelForSeq2SeqLM.from_pretrained(
        folder, export=True, load_in_8bit=True, compile=False
    )
    model.save_pretrained(folder / "openvino-int8")


def ctranslate2(
    folder: Path, threads: int, batched: bool, device: str, limit: int, precision: str
) -> Predictor:
    import ctranslate2

    if device != "cpu":
        threading = {}
    elif batched:
        threading = {"inter_threads": threads, "intra_threads": 1}
    else:
        threading = {"intra_threads": threads}
    converted = str(folder / f"ct2-{precision}")
    translator = ctranslate2.Translator(converted, device, compute_type=precision, **threading)
    tokenizer = _tokenizer(folder)

    def translate(texts: list[str]) -> list[str]:
        results = translator.translate_batch(
            [tokenizer.encode(text).tokens for text in texts],
            max_batch_size=_BATCH_SIZE,
            beam_size=1,
            max_input_length=0,
            max_decoding_length=limit,
        )
        answers = []
        for result in results:
            # The converter pads the vocabulary with tokens that the tokenizer lacks.
            ids = [tokenizer.token_to_id(token) or 0 for token in result.hypotheses[0]]
            answers.append(tokenizer.decode(ids))
        return answers

    return _text_predictor(translate)


def convert_ctranslate2(folder: Path, precision: str) -> None:
    """Converts the checkpoint to `ct2-PRECISION`."""
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(str(folder)).convert(
        str(folder / f"ct2-{precision}"), quantization=precision
    )


def _tokenizer(folder: Path) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    return tokenizer


def _text_predictor(translate: Callable[[list[str]], list[str]]) -> Predictor:
    """Makes a predictor of a function from serialised inputs to SQL."""

    def unpack(questions: list[Question]) -> Job:
        texts = [question["text"] for question in questions]
        return lambda: [Prediction(sql) for sql in translate(texts)]

    return unpack


def _generate_predictor(model: Any, folder: Path, limit: int, compiled: bool = False) -> Predictor:
    """Decodes greedily with transformers' `generate`, in batches of similar lengths.

    With a static cache, `generate` runs its steps through `torch.compile` and CUDA graphs.
    """
    import torch

    tokenizer = _tokenizer(folder)
    # Each new input length would be compiled again.
    tokenizer.enable_padding(pad_to_multiple_of=512 if compiled else None)

    def translate(texts: list[str]) -> list[str]:
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        answers: dict[int, str] = {}
        for start in range(0, len(order), _BATCH_SIZE):
            batch = order[start : start + _BATCH_SIZE]
            encodings = tokenizer.encode_batch([texts[index] for index in batch])
            input_ids = [encoding.ids for encoding in encodings]
            attention_mask = [encoding.attention_mask for encoding in encodings]
            ids = model.generate(
                input_ids=torch.tensor(input_ids, device=model.device),
                attention_mask=torch.tensor(attention_mask, device=model.device),
                max_new_tokens=limit,
                num_beams=1,
                do_sample=False,
                cache_implementation="static" if compiled else None,
            )
            answers.update(zip(batch, tokenizer.decode_batch(ids.tolist()), strict=True))
        return [answers[index] for index in range(len(texts))]

    return _text_predictor(translate)


def _peak_memory() -> int | None:
    """This process's peak resident memory in bytes, where Linux reports it."""
    # Not getrusage: a child inherits its parent's peak there.
    status = Path("/proc/self/status")
    if not status.exists():
        return None
    kilobytes = status.read_text().split("VmHWM:")[1].split()[0]
    return int(kilobytes) * 1024


def main(loader: str, folder: str, options: str) -> None:
    """Calls this file's function `loader`, then answers each line of standard input.

    A `convert_` function does all its work at once, and is asked nothing.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # A peer starts onnxruntime itself.
    # OpenVINO's converter and NNCF send telemetry, unless this module cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    # Libraries print, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    predictor = globals()[loader](Path(folder), **json.loads(options))
    print("{}", file=replies)  # Tells the parent that loading is over.
    for line in sys.stdin:
        job = predictor(json.loads(line))
        start = time.perf_counter()
        answers = [(sql.strip(), confidence) for sql, confidence in job()]
        seconds = time.perf_counter() - start
        reply = {"answers": answers, "seconds": seconds, "peak": _peak_memory()}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
