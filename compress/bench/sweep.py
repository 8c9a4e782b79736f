"""Times our head-by-head ablation beside one hooked transformers pass for each head.

python -m compress.bench.sweep [DATA]
"""

import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from compress import DEMO_DATA, DEMO_MODEL
from compress.data.dataset import load_split
from compress.data.prompt import Prompt
from compress.data.sampling import sample
from compress.data.serialise import serialise
from compress.data.terms import Target, target
from compress.interventions.teacher_forcing import probabilities
from compress.model.batches import batches
from compress.model.checkpoints.loading import Checkpoint, load
from compress.records.cuts import Cut, Module

_QUESTIONS = 6
_OUTPUT_PROJECTIONS: dict[Module, str] = {
    "encoder.self": "encoder.block.{}.layer.0.SelfAttention.o",
    "decoder.self": "decoder.block.{}.layer.0.SelfAttention.o",
    "decoder.cross": "decoder.block.{}.layer.1.EncDecAttention.o",
}


class _Head(NamedTuple):
    module: Module
    layer: int
    number: int


@torch.inference_mode()
def main(data: Path) -> None:
    checkpoint = load(DEMO_MODEL)
    shape = checkpoint.model.shape
    split = load_split(data)
    examples = [split[index] for index in sample(split, _QUESTIONS)]
    prompts = serialise(examples, checkpoint.vocabulary)
    targets = [target(example.query, example.schema, checkpoint.vocabulary) for example in examples]
    heads = [
        _Head(module, layer, number)
        for module in _OUTPUT_PROJECTIONS
        for layer in range(shape.layers(module))
        for number in range(shape.heads)
    ]

    ours = hooked = 0.0
    for batch in batches(prompts):
        batch_prompts = [prompts[index] for index in batch]
        batch_targets = [targets[index] for index in batch]
        start = time.perf_counter()
        _ablate_with_cuts(checkpoint, heads, batch_prompts, batch_targets)
        middle = time.perf_counter()
        _ablate_with_hooks(checkpoint, heads, batch_prompts, batch_targets)
        ours += middle - start
        hooked += time.perf_counter() - middle
    print(f"{len(heads)} heads, {len(prompts)} questions: {ours:.1f} s, against {hooked:.1f} s")
    print(f"with hooks on transformers: {hooked / ours:.1f} times as fast.")


def _ablate_with_cuts(
    checkpoint: Checkpoint, heads: list[_Head], prompts: list[Prompt], targets: list[Target]
) -> None:
    cuts = [(Cut.removing(head.module, [head.layer], [head.number]),) for head in heads]
    probabilities(checkpoint.model, prompts, targets, cuts)


def _ablate_with_hooks(
    checkpoint: Checkpoint, heads: list[_Head], prompts: list[Prompt], targets: list[Target]
) -> None:
    num_heads = checkpoint.model.shape.heads

    def zero_head(number: int, _: object, inputs: tuple[Tensor]) -> None:
        inputs[0].unflatten(-1, (num_heads, -1))[..., number, :] = 0

    ids = _padded([prompt.ids for prompt in prompts])
    labels = _padded([gold.ids for gold in targets])
    for head in heads:
        name = _OUTPUT_PROJECTIONS[head.module].format(head.layer)
        projection = checkpoint.original.get_submodule(name)
        with projection.register_forward_pre_hook(partial(zero_head, head.number)):
            checkpoint.original(ids, attention_mask=ids > 0, labels=labels, use_cache=False)


def _padded(rows: list[list[int]]) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DEMO_DATA)
