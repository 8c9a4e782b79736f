"""The model's input for one question: its tokens, their sections and the names that they spell."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from compress.data.rendering import Piece, Renderer
from compress.data.schema_cache import CachedSchema, token_positions
from compress.data.tokens import Vocabulary
from compress.data.values import Matches
from compress.db.schema import Schema
from compress.records.templates import InputTemplate, template_of

TokenisedPieces = Sequence[tuple[Piece, list[int]]]


@dataclass(frozen=True)
class Node:
    """The tokens that spell a table's or a column's name."""

    table: str
    column: str | None
    span: range

    @property
    def name(self) -> str:
        return (self.table if self.column is None else self.column).lower()


@dataclass(frozen=True)
class Prompt:
    """One question with its schema, as the encoder reads them."""

    question: str
    schema: Schema
    ids: list[int]
    text_length: int
    """The first `text_length` tokens are the question's section, T, and the rest the schema's, S.

    That is so even where the model reads the question last. Attention knows the order of tokens
    only by their `positions`.
    """
    values: Matches
    """The cell values that the question mentions, which are shown beside their columns."""
    focused: bool = False
    """Whether schema filtering narrowed its schema for this question."""
    template: InputTemplate = field(default_factory=lambda: template_of("picard"), repr=False)
    pieces: TokenisedPieces = field(default=(), repr=False, compare=False)
    """Of the section S, with their tokens."""
    node: tuple[int, ...] = ()
    """In a study, the positions of the self-node's tokens."""
    cached: CachedSchema | None = field(default=None, repr=False, compare=False)

    @property
    def question_last(self) -> bool:
        return self.template.sections.question_last

    @property
    def positions(self) -> np.ndarray:
        return token_positions(len(self.ids), self.text_length, self.question_last)

    @property
    def input_ids(self) -> list[int]:
        """The tokens in the order in which they are read, as other libraries take them."""
        return [self.ids[index] for index in self.positions.argsort()]

    @property
    def text(self) -> str:
        before, after = self.template.around_question(self.schema.db_id)
        pieces = Renderer(self.template, self.schema).pieces(self.schema, self.values)
        sections = [before + self.question + after, "".join(piece.text for piece in pieces)]
        return "".join(reversed(sections) if self.question_last else sections)


def nodes(prompt: Prompt) -> list[Node]:
    """Every table and column of the prompt, in order, with the indices of its tokens."""
    schema_nodes, start = [], prompt.text_length
    for piece, ids in prompt.pieces:
        if piece.node:
            schema_nodes.append(Node(*piece.node, range(start, start + len(ids))))
        start += len(ids)
    return schema_nodes


def question_offsets(prompt: Prompt, vocabulary: Vocabulary) -> list[tuple[int, int]]:
    """For the prompt's first tokens, their starts and ends, counted from the question's start."""
    before, after = prompt.template.around_question(prompt.schema.db_id)
    _, offsets = vocabulary.encode_with_offsets(before + prompt.question + after)
    special = [] if prompt.question_last else [(0, 0)] * len(vocabulary.begin)
    return special + [(start - len(before), end - len(before)) for start, end in offsets]
