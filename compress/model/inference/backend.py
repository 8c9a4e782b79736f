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
from compress.model.inference.generation import Generation, generate_with_states
from compress.model.inference.kv_cache import TorchTreeDecoder
from compress.model.t5 import T5
from compress.records.manifest import DraftModel


class TorchBackend:
    """Runs the decoding pipeline's model calls on a checkpoint, in fp32."""

    batch = 260
    min_draft_prob = 1.0
    """No draft is this likely, so there is no speculative decoding."""

    def __init__(self, model: T5) -> None:
        self._model, self.start, self.end = model, model.start, model.end

    def decode(self, states: Sequence[DecodeState]) -> list[OpenKVTree]:
        """Decodes greedily, all states in batches."""
        prompts = [state.prompt for state in states]
        for index, generation in generate_with_states(self._model, prompts):
            state = states[index]
            answer = self._replay(state, generation)
            if not state.done:
                self._finish(state, answer)
        return [self.open_kv_tree(state) for state in states]

    def open_kv_tree(self, state: DecodeState) -> OpenKVTree:
        return lambda: nullcontext(KVTree(TorchTreeDecoder(self._model, state.prompt)))

    @torch.inference_mode()
    def logits(self, finals: np.ndarray) -> np.ndarray:
        return forward.logits(self._model, torch.as_tensor(finals)).cpu().numpy()

    @torch.inference_mode()
    def shortlist_logits(self, finals: np.ndarray, tokens: Sequence[int]) -> np.ndarray:
        rows = self._model.unembedding[list(tokens)]
        return forward.logits(self._model, torch.as_tensor(finals), rows).cpu().numpy()

    def embeddings(self, tokens: Sequence[int]) -> np.ndarray:
        return self._model.embeddings(tokens)

    def _replay(self, state: DecodeState, generation: Generation) -> list[int]:
        """Advances the state through the greedy answer, until a constraint picks another token.

        Returns the tokens that the state took.
        """
        answer: list[int] = []
        for token, final in zip(generation.ids, generation.finals.cpu().numpy(), strict=True):
            state.advance([token], final[None], self.logits)
            answer += state.tree.tokens
            if state.done or answer[-1] != token:
                break
        return answer

    def _finish(self, state: DecodeState, answer: list[int]) -> None:
        """Decodes the rest of an answer that left the greedy path, alone and token by token."""
        kv_tree = KVTree(TorchTreeDecoder(self._model, state.prompt))
        while not state.done:
            finals = kv_tree.finals([tuple(answer)])
            state.advance([int(self.logits(finals).argmax())], finals, self.logits)
            answer += state.tree.tokens


def checkpoint_pipeline(checkpoint: Checkpoint, options: EngineOptions) -> Pipeline:
    """Builds a pipeline over a checkpoint. By default it is unaided, as in published figures."""
    unaided = Settings(literals=bool(options.constrained), shortlist=False, drafts=False)
    backend = TorchBackend(checkpoint.model)
    return Pipeline(
        backend,
        checkpoint.vocabulary,
        DraftModel(tokens=sorted(common_tokens(checkpoint.vocabulary))),
        options.applied_to(unaided),
    )
