"""Tiny models exported, and run token by token."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from compress.decoding.greedy import GreedyDecoder
from compress.export.bundle.writer import export
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.records.cuts import Plan
from compress.records.manifest import DraftModel, Origin
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.cpu import CpuBackend, Decoder
from compress.runtime.engine import load_backend
from tests import tiny

ANSWER = [5, 9, 33, 7, 7, 60, 12] * 4 + [1]
CALIBRATION = [teacher_forced_batch([tiny.prompt(30, 8, seed)], [ANSWER], 0) for seed in range(4)]


def torch_logits(model, prompt, answer=ANSWER):
    with torch.no_grad():
        return forward.logits(
            model, forward.force(model, *teacher_forced_batch([prompt], [answer], 0))
        ).numpy()


def graphs_of(model, folder, precision="fp32", target="cpu", device="cpu"):
    """Exports the model under `folder`, and loads the bundle's backend."""
    plan = Plan(cuts=(), precision=precision, target=target)
    origin = Origin(model="", fingerprint="")
    no_tokenizer = SimpleNamespace(definition="{}", input_format="picard", names_database=False)
    folder = Path(folder) / "bundle"
    export(model, plan, origin, no_tokenizer, DraftModel(), CALIBRATION, folder)
    return load_backend(BundleFiles(folder), 1, device)


def greedy_decoder(prompt, limit):
    return GreedyDecoder(prompt, tiny.vocabulary(), (0, 1), limit)


def stepper(graphs, prompt):
    """Returns a function that runs a tree, keeps a path of it, and gives that path's logits."""
    if isinstance(graphs, CpuBackend):
        decoder = Decoder(graphs, graphs.encode(prompt)[0], None)

        def step(tokens, parents, path):
            decoder.step(tokens, parents)
            decoder.accept(path)
            return graphs.logits(decoder.final[path])

        return step
    bucket, table = graphs.bucket([prompt]), graphs.contents.unembedding.rows(range(tiny.TOKENS))
    bucket.encode([prompt])

    def step(tokens, parents, path):
        bucket.place(0, tokens, parents)
        bucket.step()
        bucket.accept(0, path)
        return bucket.buffers["final"].numpy()[path] @ table.T

    return step


def onnx_logits(graphs, prompt):
    """Decodes ANSWER in steps of several sizes, so that the key-value cache is used."""
    step, tokens, found = stepper(graphs, prompt), [0, *ANSWER[:-1]], []
    for start, end in ((0, 1), (1, 5), (5, 6), (6, len(tokens))):
        found.append(step(tokens[start:end], [*range(-1, end - start - 1)], [*range(end - start)]))
    return np.concatenate(found)
