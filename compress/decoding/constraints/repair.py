"""Best-first search for an answer that SQLite accepts, where the greedy answer was refused.

A rollout decodes greedily from a prefix until the guard objects. Each token that it passed over
gives a new prefix, whose cost is the nats by which its tokens were less likely than the greedy
ones, plus penalties. The cheapest prefix is rolled out next.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from compress.data.tokens import Vocabulary
from compress.decoding.constraints.guard import Guard, Objection
from compress.decoding.kv_tree import KVTree, TokenPath
from compress.decoding.literals.hold import StringHold
from compress.decoding.lookahead import Lookahead
from compress.decoding.speculative.drafter import Drafter

_TOKEN_BUDGET = 70
"""The tokens that all rollouts together may write, beyond those of the refused answer."""
_TOP_K = 4
_MAX_REFUSED_TOKENS = 100
"""A longer answer that is refused is lost, and is the dearest to search from."""
_MAX_COST = 9.0
_OVERRULE_PENALTY = 7.0
"""For going on past an objection that is not final."""
_UNBLAMED_PENALTY = 3.0
"""For changing a token that has no clear part in what the guard objected to."""


class _Prefix(NamedTuple):
    """A node of the search, from which a rollout starts."""

    cost: float
    tokens: TokenPath
    overruled: frozenset[int | str]
    """The keys of the objections that it ignores."""


class _NextToken(NamedTuple):
    token: int
    cost: float
    """The nats by which it is less likely than the greedy token."""


class Repair:
    def __init__(
        self,
        kv_tree: KVTree,
        guard: Guard,
        vocabulary: Vocabulary,
        failed: TokenPath,
        limit: int,
        drafter: Drafter | None,
        hold: StringHold | None,
    ) -> None:
        """`failed` is the refused answer, and `limit` the most tokens that an answer may have."""
        self._kv_tree, self._guard, self._vocabulary = kv_tree, guard, vocabulary
        self._failed, self._limit = failed, limit
        self._lookahead, self._hold = Lookahead(kv_tree, drafter, failed, limit), hold
        self._sql_start = vocabulary.lead_length(failed)
        """The search leaves alone what a model writes first: the database's name, or a skeleton."""
        self._next_tokens: dict[TokenPath, list[_NextToken]] = {}
        self._frontier = [_Prefix(0.0, failed[: self._sql_start], frozenset())]
        self._budget = _TOKEN_BUDGET

    def search(self) -> TokenPath | None:
        """Returns the first whole answer that the guard lets pass, if the budget reaches one."""
        if len(self._failed) > _MAX_REFUSED_TOKENS:
            return None
        while self._frontier and self._budget > 0:
            prefix = heapq.heappop(self._frontier)
            answer, objection = self._roll_out(prefix)
            if objection is None:
                return answer
            self._expand(prefix, answer, objection)
        return None

    def _roll_out(self, prefix: _Prefix) -> tuple[TokenPath, Objection | None]:
        """Decodes greedily to the end of the answer, or to the first objection."""
        answer = prefix.tokens
        while True:
            objection = self._first_objection(answer, prefix.overruled)
            if objection or answer[-1:] == (self._vocabulary.end,):
                return answer, objection
            if len(answer) >= self._limit or self._budget <= 0:
                return answer, Objection(0, "", final=True)
            if answer != self._failed[: len(answer)]:
                self._budget -= 1
            answer += (self._top_tokens(answer)[0].token,)

    def _expand(self, prefix: _Prefix, answer: TokenPath, objection: Objection) -> None:
        """Adds the ways around an objection: to overrule it, or to change a rollout's token."""
        if not objection.final:
            overruled = prefix.overruled | {objection.key}
            self._push(_Prefix(prefix.cost + _OVERRULE_PENALTY, answer, overruled))
        blamed = set(self._blamed_positions(answer, objection))
        for position in range(len(prefix.tokens), len(answer)):
            before = answer[:position]
            for runner_up in self._next_tokens[before][1:]:
                cost = prefix.cost + runner_up.cost
                if position not in blamed:
                    cost += _UNBLAMED_PENALTY
                self._push(_Prefix(cost, (*before, runner_up.token), prefix.overruled))

    def _push(self, prefix: _Prefix) -> None:
        if prefix.cost < _MAX_COST:
            heapq.heappush(self._frontier, prefix)

    def _first_objection(
        self, answer: TokenPath, overruled: frozenset[int | str]
    ) -> Objection | None:
        sql_ids = answer[self._sql_start :]
        if not sql_ids:
            return None
        for objection in self._guard.objections(sql_ids):
            if objection.final or objection.key not in overruled:
                return objection
        return None

    def _top_tokens(self, answer: TokenPath) -> list[_NextToken]:
        """The likeliest tokens after `answer`, the greedy one first."""
        if answer not in self._next_tokens:
            self._lookahead.feed([answer])
            self._next_tokens[answer] = self._rank_tokens(answer)
        return self._next_tokens[answer]

    def _rank_tokens(self, answer: TokenPath) -> list[_NextToken]:
        quote = reduce(self._vocabulary.open_quote, answer, "")
        # A string can need any token of the vocabulary.
        tokens, (logits,) = self._kv_tree.logits([answer], listed=not quote)
        if quote:  # No other letter in a string would make the query valid.
            token = int(logits.argmax())
            if self._hold:
                token = self._hold.next_token(answer, quote, token, lambda: logits)
            return [_NextToken(token, 0.0)]
        top = np.argpartition(-logits, _TOP_K)[:_TOP_K]
        ranked = sorted([(float(logits[index]), tokens[index]) for index in top], reverse=True)
        best_logit, _ = ranked[0]
        return [_NextToken(token, best_logit - logit) for logit, token in ranked]

    def _blamed_positions(self, answer: TokenPath, objection: Objection) -> Iterator[int]:
        """Yields the positions of the words at fault, of the tables, and of the last tokens."""
        fault = objection.words.lower()
        faulty_words = set(re.findall(r"\w+", fault))
        previous = ""
        for word, positions in _words([self._vocabulary.piece(token) for token in answer]):
            if previous in ("from", "join") or fault in word or word in faulty_words:
                yield from positions
            previous = word
        yield from range(max(len(answer) - 3, 0), len(answer))


def _words(pieces: Sequence[str]) -> Iterator[tuple[str, range]]:
    """Joins subword pieces into lower-case words, each with the positions of its pieces."""
    starts = [n for n, piece in enumerate(pieces) if n == 0 or piece.startswith(("▁", " "))]
    for start, end in zip(starts, [*starts[1:], len(pieces)], strict=True):
        yield "".join(pieces[start:end]).strip("▁ ").lower(), range(start, end)
