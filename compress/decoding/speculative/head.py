"""The draft head: a small pointer network that writes SQL from the encoder's states.

It writes a term at a time. A term is a piece of syntax, or a *slot*: one of the prompt's names or
of the question's values. So one of its steps drafts a whole name, on a schema that it never saw.

The network uses only what numpy and torch share, so that serving and training both run it. `xp` is
the one or the other. L counts the input's tokens, S the slots, and T the terms of an answer.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from compress.data.prompt import Prompt, nodes, question_offsets
from compress.data.tokens import Vocabulary

ATTENTION_HEADS = 4
UNKNOWN, START = 0, 1
"""The first two options. `START` is the end token, which also stands before the first term."""

Weights = Mapping[str, Any]


class SlotKind(IntEnum):
    TABLE = 0
    COLUMN = 1
    STRING = 2
    NUMBER = 3


class Slot(NamedTuple):
    kind: SlotKind
    text: str
    span: range
    """The prompt's tokens that stand for it."""
    table: str = ""


class Reading(NamedTuple):
    """What the head has worked out once for a question.

    The *options* are the syntax terms, and then each slot twice: after a space, and bare.
    """

    keys: Any  # [heads, head width, L]
    values: Any  # [heads, L, head width]
    inputs: Any  # [options, width]: what is fed back once an option has been written
    outputs: Any  # [width, options]


def slots(
    prompt: Prompt, strings: Sequence[str], numbers: Sequence[str], vocabulary: Vocabulary
) -> list[Slot]:
    """The prompt's names, and the strings and numbers that its answer may hold."""
    found = []
    for node in nodes(prompt):
        kind = SlotKind.TABLE if node.column is None else SlotKind.COLUMN
        name = vocabulary.template.spelled(node.table if node.column is None else node.column)
        found.append(Slot(kind, name, node.span, node.table.lower()))
    offsets = question_offsets(prompt, vocabulary) if strings or numbers else []
    for kind, texts in ((SlotKind.STRING, strings), (SlotKind.NUMBER, numbers)):
        for text in dict.fromkeys(texts):
            found.append(Slot(kind, text, _span_in_question(text, prompt.question, offsets)))
    return found


def _span_in_question(text: str, question: str, offsets: list[tuple[int, int]]) -> range:
    """The tokens that spell the text or, where none do, the whole question's."""
    first = question.lower().find(text.lower())
    inside = [
        token
        for token, (start, end) in enumerate(offsets)
        if first >= 0 and end > first and start < first + len(text)
    ]
    return range(inside[0], inside[-1] + 1) if inside else range(len(offsets))


def pooling(found: Sequence[Slot], length: int) -> np.ndarray:
    """[S, L]: takes the mean over each slot's tokens."""
    matrix = np.zeros((len(found), length), np.float32)
    for row, (_, _, span, _) in enumerate(found):
        matrix[row, span.start : span.stop] = 1 / max(len(span), 1)
    return matrix


def normalised(states: np.ndarray) -> np.ndarray:
    """RMS norm without a gain, so the head does not depend on how an export scales the stream."""
    return states / np.sqrt(np.vecdot(states, states) / states.shape[-1] + 1e-12)[:, None]


def project(weights: Weights, states: Any) -> Any:
    """Narrows the encoder's normalised states to the head's own memory."""
    memory = states @ weights["memory"] + weights["memory bias"]
    return memory * (memory > 0)


def read(xp: Any, weights: Weights, memory: Any, pool: Any, kinds: Any) -> Reading:
    terms, batch = weights["terms"], memory.shape[:-2]
    slot_options = ((pool @ memory) @ weights["slots"])[..., None, :] + weights["kinds"][kinds]
    options = xp.concatenate(
        [
            xp.broadcast_to(terms, (*batch, *terms.shape)),
            slot_options.reshape(*batch, -1, terms.shape[1]),
        ],
        axis=-2,
    )
    width = terms.shape[1] // 2
    return Reading(
        keys=_by_head(memory @ weights["keys"]).swapaxes(-1, -2),
        values=_by_head(memory @ weights["values"]),
        inputs=options[..., :width],
        outputs=options[..., width:].swapaxes(-1, -2),
    )


def recur(xp: Any, weights: Weights, hidden: Any, written: Any) -> Any:
    """One step of a recurrent layer with one gate, over the terms that have been written."""
    joined, width = xp.concatenate([hidden, written], axis=-1), hidden.shape[-1]
    squashed = xp.tanh(joined @ weights["gates"] + weights["gate bias"])
    return hidden + (0.5 + 0.5 * squashed[..., width:]) * (squashed[..., :width] - hidden)


def option_logits(xp: Any, weights: Weights, reading: Reading, hidden: Any, mask: Any = 1) -> Any:
    """[T, options] from the recurrent states [T, width]. `mask` is 0 at the input's padding."""
    logits = _by_head(hidden @ weights["query"]) @ reading.keys
    attention = xp.exp(logits.clip(-30, 30)) * mask
    by_head = (attention @ reading.values) / attention.sum(-1)[..., None]
    context = by_head.swapaxes(-2, -3).reshape(hidden.shape)
    mixed = xp.concatenate([hidden, context], axis=-1) @ weights["mix"] + weights["mix bias"]
    return (hidden + xp.tanh(mixed)) @ reading.outputs


def _by_head(states: Any) -> Any:
    """[tokens, width] as [heads, tokens, head width]."""
    return states.reshape(*states.shape[:-1], ATTENTION_HEADS, -1).swapaxes(-2, -3)
