"""The head-by-head sweep beside one hooked transformers pass for each head.

python -m compress.bench.sweep [DATA]
"""

import sys
import time
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from compress import DEMO_DATA, DEMO_MODEL
from compress.data.dataset import load_split
from compress.data.sampling import sample
from compress.data.serialise import serialise
from compress.data.terms import target
from compress.interventions.teacher_forcing import probabilities
from compress.model.batches import batches
from compress.model.checkpoints.loading import load
from compress.records.cuts import Cut, Module

_QUESTIONS = 6
_ATTENTIONS: dict[Module, str] = {
    "encoder.self": "encoder.block.{}.layer.0.SelfAttention.o",
    "decoder.self": "decoder.block.{}.layer.0.SelfAttention.o",
    "decoder.cross": "decoder.block.{}.layer.1.EncDecAttention.o",
}


@torch.inference_mode()
def main(data: Path) -> None:
    checkpoint, every = load(DEMO_MODEL), load_split(data)
    examples, shape = [every[i] for i in sample(every, _QUESTIONS)], checkpoint.model.shape
    prompts = serialise(examples, checkpoint.vocabulary)
    targets = [target(e.query, e.schema, checkpoint.vocabulary) for e in examples]
    heads = [
        (module, layer, head)
        for module in _ATTENTIONS
        for layer in range(shape.layers(module))
        for head in range(shape.heads)
    ]

    def silence(head: int, _: object, inputs: tuple[Tensor]) -> None:
        inputs[0].unflatten(-1, (shape.heads, -1))[..., head, :] = 0

    def padded(rows: list[list[int]]) -> Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True)

    ours = hooked = 0.0
    for batch in batches(prompts):
        own, gold = [prompts[i] for i in batch], [targets[i] for i in batch]
        start = time.perf_counter()
        cuts = [(Cut.removing(module, [layer], [head]),) for module, layer, head in heads]
        probabilities(checkpoint.model, own, gold, cuts)
        ours += (middle := time.perf_counter()) - start
        ids, labels = padded([p.ids for p in own]), padded([t.ids for t in gold])
        for module, layer, head in heads:
            output = checkpoint.original.get_submodule(_ATTENTIONS[module].format(layer))
            with output.register_forward_pre_hook(partial(silence, head)):
                checkpoint.original(ids, attention_mask=ids > 0, labels=labels, use_cache=False)
        hooked += time.perf_counter() - middle
    print(f"{len(heads)} heads, {len(prompts)} questions: {ours:.1f} s, against {hooked:.1f} s")
    print(f"with hooks on transformers: {hooked / ours:.1f} times as fast.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DEMO_DATA)
