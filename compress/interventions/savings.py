"""How much time cuts save, estimated from shapes alone. `prune` measures what they really save."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from compress.data.prompt import Prompt
from compress.data.schema_cache import ABSENT
from compress.model.t5 import T5, Sublayer
from compress.records.cuts import Device, Module

# On a CPU, time is counted in int8 multiplications of one weight by one token.
_DECODER_TOKENS = 140
"""A decoder step is bound by reading its weights. An answer's steps cost as this many tokens do."""
_ATTENTION = 5
"""What a multiplication costs inside attention, which is in fp32."""
_SUBLAYER = 6e7
"""What a sublayer costs however narrow it is: its norm, its addition and its calls."""
# On a GPU, time is counted in kernel launches.
_DECODER_STEPS = 7
_LAUNCHES: dict[Module, int] = {
    "encoder.self": 8,
    "encoder.ffn": 4,
    "decoder.self": 9 * _DECODER_STEPS,
    "decoder.cross": 5 * _DECODER_STEPS + 2,
    "decoder.ffn": 4 * _DECODER_STEPS,
}


@dataclass(frozen=True)
class Workload:
    """The mean number of tokens in an input, by sort."""

    question: float
    values: float
    schema: dict[int, float]
    """By token id, the values' included."""

    @classmethod
    def of(cls, prompts: Sequence[Prompt]) -> Self:
        schema = Counter(token for prompt in prompts for token in prompt.ids[prompt.text_length :])
        values = sum(prompt.cached.sources.count(ABSENT) for prompt in prompts if prompt.cached)
        return cls(
            question=sum(prompt.text_length for prompt in prompts) / len(prompts),
            values=values / len(prompts),
            schema={token: count / len(prompts) for token, count in schema.most_common()},
        )

    def time(self, model: T5, target: Device) -> float:
        """What the model's sublayers take for one question, in the target's own unit."""
        sublayers = [sub for sub in model.sublayers if sub.serves.any()]
        if target == "cuda":
            return sum(_LAUNCHES[sub.module] for sub in sublayers)
        return sum(
            _SUBLAYER + float((sub.serves * self.unit_times(model, sub)).sum()) for sub in sublayers
        )

    def saving(self, unpruned: T5, pruned: T5, target: Device) -> float:
        """The share of the unpruned sublayers' time that is saved."""
        return 1 - self.time(pruned, target) / self.time(unpruned, target)

    def unit_times(self, model: T5, sub: Sublayer) -> Tensor:
        """[section]: what one of its units takes on a CPU, for the question and for the schema."""
        parts, _, unit_width, width = sub.inputs.shape
        matrix = unit_width * width
        if sub.module == "decoder.cross":
            memory = self.question + self._schema_tokens(model, model.shape.encoder_layers)
            return torch.tensor([2.0 * matrix * (_DECODER_TOKENS + memory), 0])
        if sub.module.startswith("decoder"):
            return torch.tensor([(parts + 1.0) * matrix * _DECODER_TOKENS, 0])
        schema = self._schema_tokens(model, sub.layer)
        per_token = (parts + 1.0) * matrix
        if sub.attends:
            per_token += 2 * _ATTENTION * unit_width * (self.question + schema)
        if sub.layer < model.cached_layers:
            return per_token * torch.tensor([self.question + self.values, 0])
        return per_token * torch.tensor([self.question, schema])

    def _schema_tokens(self, model: T5, layer: int) -> float:
        dropped = sum(self.schema.get(token, 0) for token in model.dropped_by(layer))
        return sum(self.schema.values()) - dropped
