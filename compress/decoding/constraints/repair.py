"""The search for an answer that SQLite accepts, where the model's own was refused.

A *walk* is greedy decoding from some beginning, until the guard objects. The tokens that it passed
over begin later walks, in the order of their *regret*: the nats by which they were less likely.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from compress.data.tokens import Vocabulary
from compress.decoding.constraints.guard import Guard, Objection
from compress.decoding.kv_tree import KVTree, TokenPath
from compress.decoding.literals.hold import StringHold
from compress.decoding.speculative.drafter import Drafter, Reading, echo

_MAX_TOKENS = 80
"""That the walks may write in all, beyond the refused answer."""
_RIVALS = 4
_MAX_REGRET = 14.0
_DOUBT = 10.0
"""The regret of overruling the guard."""
_BLAMELESS = 3.0
"""Added where a token has no clear part in what the guard objected to."""
_DRAFTED = 8

Start = tuple[float, TokenPath, frozenset[int | str]]
"""Its regret, its tokens, and the doubts that it overrules."""


class Repair:
    def __init__(
        self,
        branches: KVTree,
        guard: Guard,
        vocabulary: Vocabulary,
        failed: TokenPath,
        limit: int,
        drafter: Drafter | None,
        hold: StringHold | None,
    ) -> None:
        self._branches, self._guard, self._vocabulary = branches, guard, vocabulary
        self._failed, self._limit, self._drafter = failed, limit, drafter
        self._hold = hold
        self._readings: dict[TokenPath, list[Reading]] = {}
        self._lead = vocabulary.lead_length(failed)
        self._choices: dict[TokenPath, list[tuple[int, float]]] = {}
        self._starts: list[Start] = [(0.0, failed[: self._lead], frozenset())]
        self._left = _MAX_TOKENS

    def search(self) -> TokenPath | None:
        while self._starts and self._left > 0:
            if found := self._walk(*heapq.heappop(self._starts)):
                return found
        return None

    def _walk(
        self, regret: float, answer: TokenPath, overruled: frozenset[int | str]
    ) -> TokenPath | None:
        first = len(answer)
        while not (objection := self._objection(answer, overruled)):
            if answer[-1:] == (self._vocabulary.end,):
                return answer
            if len(answer) >= self._limit or self._left <= 0:
                objection = Objection(0, "", final=True)
                break
            self._left -= answer != self._failed[: len(answer)]
            answer += (self._next(answer)[0][0],)
        if not objection.final:
            self._push(regret + _DOUBT, answer, overruled | {_key(objection)})
        blamed = set(self._blamed(answer, objection))
        for place in range(first, len(answer)):
            for token, own in self._choices[answer[:place]][1:]:
                cost = regret + own + _BLAMELESS * (place not in blamed)
                self._push(cost, (*answer[:place], token), overruled)
        return None

    def _push(self, regret: float, answer: TokenPath, overruled: frozenset[int | str]) -> None:
        if regret < _MAX_REGRET:
            heapq.heappush(self._starts, (regret, answer, overruled))

    def _objection(self, answer: TokenPath, overruled: frozenset[int | str]) -> Objection | None:
        found = self._guard.objections(answer[self._lead :]) if answer[self._lead :] else ()
        return next((own for own in found if own.final or _key(own) not in overruled), None)

    def _next(self, answer: TokenPath) -> list[tuple[int, float]]:
        """The likeliest tokens, each with its regret."""
        if answer not in self._choices:
            if answer not in self._branches:
                self._branches.feed([own for own in self._draft(answer) if len(own) < self._limit])
            quote = reduce(self._vocabulary.open_quote, answer, "")
            tokens, (logits,) = self._branches.logits([answer], listed=not quote)
            if quote:  # No shortlist will do there, and no other letter would mend the query.
                token = int(logits.argmax())
                if self._hold:
                    token = self._hold.next_token(answer, quote, token, lambda: logits)
                self._choices[answer] = [(token, 0.0)]
            else:
                best = np.argpartition(-logits, _RIVALS)[:_RIVALS]
                ranked = sorted([(float(logits[n]), tokens[n]) for n in best], reverse=True)
                self._choices[answer] = [(token, ranked[0][0] - logit) for logit, token in ranked]
        return self._choices[answer]

    def _draft(self, answer: TokenPath) -> list[TokenPath]:
        """It, and guesses at how it goes on, which is often as the refused answer did."""
        written = [*self._failed, *answer]
        if self._drafter is None:
            again = echo(written)[0][:_DRAFTED]
            return [(*answer, *again[:length]) for length in range(len(again) + 1)]
        tree, nodes = (
            self._drafter.draft(written, self._read(self._drafter, answer), _DRAFTED),
            [answer],
        )
        for token, parent in zip(tree.tokens[1:], tree.parents[1:], strict=True):
            nodes.append((*nodes[parent], token))
        self._readings.update(zip(nodes, tree.readings, strict=True))
        return nodes

    def _read(self, drafter: Drafter, answer: TokenPath) -> list[Reading]:
        if len(answer) <= self._lead:
            return drafter.begin()
        if answer not in self._readings:
            self._readings[answer] = drafter.advance(self._read(drafter, answer[:-1]), answer[-1])
        return self._readings[answer]

    def _blamed(self, answer: TokenPath, objection: Objection) -> Iterator[int]:
        """The tokens of the words at fault, of the tables, and around the place of the
        objection."""
        faulty, before = set(re.findall(r"\w+", objection.words.lower())), ""
        for word, places in _words([self._vocabulary.piece(token) for token in answer]):
            if before in ("from", "join") or objection.words.lower() in word or word in faulty:
                yield from places
            before = word
        yield from range(max(len(answer) - 3, 0), len(answer))


def _key(objection: Objection) -> int | str:
    return objection.words if objection.place < 0 else objection.place


def _words(pieces: Sequence[str]) -> Iterator[tuple[str, range]]:
    starts = [n for n, piece in enumerate(pieces) if n == 0 or piece.startswith(("▁", " "))]
    for start, end in zip(starts, [*starts[1:], len(pieces)], strict=True):
        yield "".join(pieces[start:end]).strip("▁ ").lower(), range(start, end)
