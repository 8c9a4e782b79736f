"""The draft head as a drafter's language model, for one question."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compress.data.prompt import Prompt
from compress.data.tokens import Vocabulary
from compress.decoding.speculative import head
from compress.decoding.speculative.trie import Hypothesis, Spelling, Trie
from compress.linking.blas import one_blas_thread
from compress.records.draft_head import DraftHead

_MIN_OPTION_PROB = 0.003
_TERM = 0
"""The one symbol of this model. Which term was spelled is told by `Spelling.name`."""


class Encoded(NamedTuple):
    """The encoder's last states, for those of the prompt's tokens that reach them."""

    states: np.ndarray
    tokens: np.ndarray


class _Context:
    """The head after some terms."""

    __slots__ = ("after", "hidden", "last", "probs", "trie")

    def __init__(self, hidden: np.ndarray, last: int, probs: np.ndarray, trie: Trie) -> None:
        self.hidden, self.last, self.probs, self.trie = hidden, last, probs, trie
        self.after: dict[int, _Context] = {}


class HeadModel:
    def __init__(
        self,
        draft_head: DraftHead,
        prompt: Prompt,
        encoded: Encoded,
        strings: Sequence[str],
        numbers: Sequence[str],
        vocabulary: Vocabulary,
    ) -> None:
        self._weights = weights = draft_head.weights
        slots = head.slots(prompt, strings, numbers, vocabulary)
        self._spellings = [
            *draft_head.terms,
            *(tokens for slot in slots for tokens in vocabulary.spellings(slot.text)),
        ]
        pool = head.pooling(slots, len(prompt.ids))[:, encoded.tokens]
        with one_blas_thread():
            memory = head.project(weights, head.normalised(encoded.states))
            self._reading = head.read(np, weights, memory, pool, [slot.kind for slot in slots])
        zeros = np.zeros((1, self._reading.inputs.shape[1]), np.float32)
        self.start = self._step(zeros, head.START)

    def begin(self, weight: float, context: _Context) -> list[Hypothesis]:
        return [(weight, context, _TERM, context.trie)]

    def after(self, context: _Context, symbol: int, name: int) -> _Context:
        if name == context.last == head.UNKNOWN:  # A run of unknown tokens is one term.
            return context
        if name not in context.after:
            context.after[name] = self._step(context.hidden, name)
        return context.after[name]

    def recover(self, context: _Context, token: int) -> list[Hypothesis]:
        spellings = [
            Spelling(tokens, float(context.probs[option]) + 1e-9, option)
            for option, tokens in enumerate(self._spellings)
            if tokens and tokens[0] == token
        ]
        return [(1.0, context, _TERM, Trie(spellings or [Spelling([token], 1, head.UNKNOWN)]))]

    def _step(self, hidden: np.ndarray, option: int) -> _Context:
        written = self._reading.inputs[option : option + 1]
        hidden = head.recur(np, self._weights, hidden, written)
        (logits,) = head.option_logits(np, self._weights, self._reading, hidden)
        probs = np.exp(logits - logits.max())
        probs /= probs.sum()
        spellings = [
            Spelling(self._spellings[likely], probs.item(likely), likely)
            for likely in (probs > _MIN_OPTION_PROB).nonzero()[0].tolist()
            if self._spellings[likely]
        ]
        return _Context(hidden, option, probs, Trie(spellings, total=1.0))
