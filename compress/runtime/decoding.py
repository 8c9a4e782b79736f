"""Beam search and constrained decoding, for a checkpoint and a bundle alike."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from compress.data.finishing import finish
from compress.data.schema import Schema
from compress.data.serialise import Prompt
from compress.data.tokens import MOST_NEW_TOKENS, Vocabulary
from compress.records.cuts import Decoding
from compress.runtime.beams import beam_search
from compress.runtime.branches import Branching
from compress.runtime.drafts import Drafter
from compress.runtime.guard import Guard
from compress.runtime.repair import Repair
from compress.scoring.sandbox import compiler


@dataclass(frozen=True)
class Question:
    prompt: Prompt
    database: Path
    schema: Schema
    """The whole of it, which the prompt may not show."""


def decode(
    decoding: Decoding,
    question: Question,
    vocabulary: Vocabulary,
    greedy: list[int],
    branching: Branching,
    limit: int = MOST_NEW_TOKENS,
    drafter: Drafter | None = None,
) -> list[int]:
    """Beam search needs no `greedy` answer. Where SQLite accepts none, the model's own stays."""
    prompt, end = question.prompt, vocabulary.end
    with ExitStack() as stack:
        branches = cache(lambda: stack.enter_context(branching()))
        width = decoding.beams
        answers = beam_search(branches(), width, end, limit) if width > 1 else [tuple(greedy)]
        if not decoding.constrained:
            return list(answers[0])
        fault = stack.enter_context(compiler(question.database))
        for answer in map(list, answers):
            if answer[-1] == end and not fault(finish(answer, prompt, vocabulary)):
                return answer
        guard = Guard(fault, question.schema, prompt, vocabulary, answers[0])
        return list(
            Repair(branches(), guard, vocabulary, answers[0], limit, drafter).search() or answers[0]
        )
