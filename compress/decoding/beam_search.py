"""Beam search, with the results of transformers' `generate(num_beams=…)` under its defaults."""

import heapq
from collections.abc import Callable, Sequence
from math import inf
from operator import itemgetter
from typing import NamedTuple

from compress.decoding.kv_tree import TokenPath

NextTokens = Callable[[Sequence[TokenPath]], list[dict[int, float]]]
"""For each answer so far, the log-probabilities of its likeliest next tokens: at least twice as
many as there are beams, unless the others are ruled out."""

_ROUNDING = 1e-5


class _Finished(NamedTuple):
    mean_log_prob: float
    answer: TokenPath


def beam_search(next_tokens: NextTokens, width: int, end: int, limit: int) -> list[TokenPath]:
    """Returns up to `width` whole answers, by falling mean log-probability."""
    return [answer for _, answer in _search(next_tokens, width, end, limit, -inf)]


def best_beam(
    next_tokens: NextTokens, width: int, end: int, limit: int, greedy: TokenPath
) -> TokenPath:
    """The first of `beam_search`'s answers, found with less work by knowing the greedy one.

    A beam's summed log-probability only falls. So one that would lose to the greedy answer even if
    it ran on to the limit at no cost is dropped. Where the model is sure, that is all the others.
    """
    steps = next_tokens([greedy[:length] for length in range(len(greedy))])
    log_probs = [likely.get(token, -inf) for likely, token in zip(steps, greedy, strict=True)]
    to_beat = sum(log_probs) / len(greedy) - _ROUNDING
    finished = _search(next_tokens, width, end, limit, to_beat * limit)
    if finished and finished[0].mean_log_prob >= to_beat:
        return finished[0].answer
    # The greedy answer fell off the beam, so what it beat may win after all.
    return beam_search(next_tokens, width, end, limit)[0]


def _search(
    next_tokens: NextTokens, width: int, end: int, limit: int, floor: float
) -> list[_Finished]:
    """No beam is kept whose summed log-probability is under `floor`."""
    beams: list[tuple[float, TokenPath]] = [(0.0, ())]
    finished: list[_Finished] = []
    for length in range(1, limit + 1):
        steps = next_tokens([path for _, path in beams])
        extensions = [
            (score + log_prob, path, token)
            for (score, path), likely in zip(beams, steps, strict=True)
            for token, log_prob in likely.items()
            if score + log_prob >= floor
        ]
        beams = []
        # Twice the width, since each beam may end here.
        likeliest = heapq.nlargest(2 * width, extensions, key=itemgetter(0))
        for rank, (score, path, token) in enumerate(likeliest):
            if token != end and length < limit:
                beams.append((score, (*path, token)))
            elif rank < width:
                finished.append(_Finished(score / length, (*path, token)))
        finished, beams = sorted(finished, reverse=True)[:width], beams[:width]
        if not beams:
            break
        if len(finished) == width and beams[0][0] / length <= finished[-1].mean_log_prob:
            break
    return finished
