"""A softmax over some of the vocabulary. The whole output layer costs as much as the decoder."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from compress.model import forward
from compress.model.t5 import T5


@dataclass(frozen=True)
class VocabularySubset:
    tokens: Tensor
    """Sorted, and each once."""

    @classmethod
    def of(cls, *token_ids: Tensor) -> Self:
        return cls(torch.cat([ids.flatten() for ids in token_ids]).unique())

    def logits(self, model: T5, states: Tensor) -> Tensor:
        """[N, subset], from the decoder's last states."""
        return forward.logits(model, states, model.unembedding[self.tokens])

    def positions(self, token_ids: Tensor) -> Tensor:
        """Where each is in the subset, which must hold it."""
        return torch.searchsorted(self.tokens, token_ids)


def likeliest_anywhere(log_probs: Tensor, count: int) -> Tensor:
    """The tokens whose highest probability, at any of the positions, is among the highest."""
    return log_probs.amax(0).topk(min(count, log_probs.shape[1])).indices
