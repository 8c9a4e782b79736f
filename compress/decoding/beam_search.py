"""Beam search, with the results of transformers' `generate(num_beams=…)` under its defaults."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from compress.decoding.kv_tree import KVTree, TokenPath

ForcedToken = Callable[[TokenPath, np.ndarray], int | None]
"""Given an answer so far and its logits, the only token that may follow, if there is one."""


class _Finished(NamedTuple):
    mean_log_prob: float
    answer: TokenPath


def beam_search(
    kv_tree: KVTree, width: int, end: int, limit: int, forced: ForcedToken | None = None
) -> list[TokenPath]:
    """Returns up to `width` whole answers, by falling mean log-probability."""
    beams: list[TokenPath] = [()]
    beam_scores = np.zeros(1, np.float32)
    finished: list[_Finished] = []
    for length in range(1, limit + 1):
        tokens, logits = kv_tree.logits(beams, listed=False)
        if forced:
            _force_tokens(forced, beams, logits)
        scores = _extension_scores(logits, beam_scores)
        next_beams: list[TokenPath] = []
        next_indices: list[int] = []
        # Twice the width, since each beam may end here.
        for rank, index in enumerate(_top_k(scores, 2 * width)):
            if scores[index] == -np.inf:
                break
            beam, column = divmod(index, len(tokens))
            answer = (*beams[beam], tokens[column])
            if answer[-1] != end and length < limit:
                next_beams.append(answer)
                next_indices.append(index)
            elif rank < width:
                finished.append(_Finished(scores[index] / length, answer))
        finished = sorted(finished, reverse=True)[:width]
        beams, beam_scores = next_beams[:width], scores[next_indices[:width]]
        if not beams:
            break
        if len(finished) == width and beam_scores[0] / length <= finished[-1].mean_log_prob:
            break
    return [answer for _, answer in finished]


def _force_tokens(forced: ForcedToken, beams: list[TokenPath], logits: np.ndarray) -> None:
    """Masks, in place, every other token of a beam whose next token is forced."""
    for beam, row in zip(beams, logits, strict=True):
        token = forced(beam, row)
        if token is not None:
            row[:] = -np.inf
            row[token] = 0


def _extension_scores(logits: np.ndarray, beam_scores: np.ndarray) -> np.ndarray:
    """[beam × token]: the log-probability of each beam with each token added."""
    shifted = logits - logits.max(1, keepdims=True)
    log_normaliser = np.log(np.exp(shifted).sum(1))
    return (shifted + (beam_scores - log_normaliser)[:, None]).ravel()


def _top_k(scores: np.ndarray, k: int) -> list[int]:
    """The indices of the `k` highest scores, the highest first."""
    best = np.argpartition(-scores, k)[:k]
    return best[np.argsort(-scores[best])].tolist()
