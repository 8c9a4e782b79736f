"""Beam search, with the results of transformers' `generate(num_beams=…)` under its defaults."""

from collections.abc import Callable

import numpy as np

from compress.decoding.kv_tree import KVTree, TokenPath

Forced = Callable[[TokenPath, np.ndarray], int | None]
"""Given an answer so far and its logits, the only token that may follow, if there is one."""


def beam_search(
    branches: KVTree, width: int, end: int, limit: int, forced: Forced | None = None
) -> list[TokenPath]:
    """Whole answers, by falling mean log-probability."""
    beams: list[TokenPath] = [()]
    totals, finished = np.zeros(1, np.float32), list[tuple[float, TokenPath]]()
    for length in range(1, limit + 1):
        tokens, logits = branches.logits(beams, listed=False)
        for beam, row in zip(beams, logits, strict=True):
            if forced and (token := forced(beam, row)) is not None:
                row[:], row[token] = -np.inf, 0
        logits = logits - logits.max(1, keepdims=True)
        scores = (logits + (totals - np.log(np.exp(logits).sum(1)))[:, None]).ravel()
        # Twice the width, since each beam may end here.
        best = np.argpartition(-scores, 2 * width)[: 2 * width]
        going_on = []
        for rank, place in enumerate(best[np.argsort(-scores[best])].tolist()):
            if scores[place] == -np.inf:
                break
            answer = (*beams[place // len(tokens)], tokens[place % len(tokens)])
            if answer[-1] != end and length < limit:
                going_on.append((place, answer))
            elif rank < width:
                finished.append((scores[place] / length, answer))
        finished = sorted(finished, reverse=True)[:width]
        beams = [answer for _, answer in going_on[:width]]
        totals = scores[[place for place, _ in going_on[:width]]]
        if not beams or (len(finished) == width and totals[0] / length <= finished[-1][0]):
            break
    return [answer for _, answer in finished]
