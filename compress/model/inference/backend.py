"""A checkpoint behind the decoding pipeline, so that it can be given the same help as a bundle."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch

from compress.decoding.greedy import DecodeState
from compress.decoding.kv_tree import KVTree, OpenKVTree
from compress.decoding.pipeline import EngineOptions, Pipeline, Settings
from compress.decoding.speculative.shortlist import common_tokens
from compress.model import forward
from compress.model.checkpoints.loading import Checkpoint
from compress.model.inference.generation import generate_with_states
from compress.model.inference.kv_cache import TorchKVCache
from compress.model.t5 import T5
from compress.records.manifest import DraftModel


class TorchBackend:
    batch = 260
    min_draft_prob = 1.0
    """Nothing is drafted."""

    def __init__(self, model: T5) -> None:
        self._model, self.start, self.end = model, model.start, model.end

    def decode(self, states: Sequence[DecodeState]) -> list[OpenKVTree]:
        """In batches. An answer that is held to another token goes on from there alone."""
        for place, ids, finals in generate_with_states(self._model, [s.prompt for s in states]):
            state, answer = states[place], list[int]()
            for token, final in zip(ids, finals.cpu().numpy(), strict=True):
                state.advance([token], final[None], self.logits)
                answer += state.tree.tokens
                if state.done or answer[-1] != token:
                    break
            if not state.done:
                self._finish(state, answer)
        return [self.branching(state) for state in states]

    def branching(self, state: DecodeState) -> OpenKVTree:
        return lambda: nullcontext(KVTree(TorchKVCache(self._model, state.prompt)))

    @torch.inference_mode()
    def logits(self, finals: np.ndarray) -> np.ndarray:
        return forward.logits(self._model, torch.as_tensor(finals)).cpu().numpy()

    @torch.inference_mode()
    def listed_logits(self, finals: np.ndarray, tokens: Sequence[int]) -> np.ndarray:
        rows = self._model.unembedding[list(tokens)]
        return forward.logits(self._model, torch.as_tensor(finals), rows).cpu().numpy()

    def embeddings(self, tokens: Sequence[int]) -> np.ndarray:
        return self._model.embeddings(tokens)

    def _finish(self, state: DecodeState, answer: list[int]) -> None:
        branches = KVTree(TorchKVCache(self._model, state.prompt))
        while not state.done:
            finals = branches.finals([tuple(answer)])
            state.advance([int(self.logits(finals).argmax())], finals, self.logits)
            answer += state.tree.tokens


def checkpoint_pipeline(checkpoint: Checkpoint, levers: EngineOptions) -> Pipeline:
    """By default the model is unaided, as published figures score it."""
    unaided = Settings(literals=bool(levers.constrained), shortlist=False, drafts=False)
    backend = TorchBackend(checkpoint.model)
    return Pipeline(
        backend,
        checkpoint.vocabulary,
        DraftModel(tokens=sorted(common_tokens(checkpoint.vocabulary))),
        levers.applied_to(unaided),
    )
