"""The model's input: question | db_id | table : column , column ( value , value ) | ..."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from compress.data.example import Example
from compress.data.schema_cache import ABSENT, CachedSchema
from compress.data.tokens import Vocabulary
from compress.data.values import Matches, ValueIndex
from compress.db.schema import Schema, Table
from compress.errors import CompressError
from compress.records.cuts import Matching

TRAINED_INPUT_TOKENS = 512
"""The longest input that Spider models are trained on."""
MAX_TOKENS = 4096
"""Attention's time and memory grow with the square of the input, so longer inputs are refused."""

_MAX_QUESTION_CHARACTERS = 4000
_LEADS = {"picard": "", "unifiedskg": " ; structured knowledge:"}
"""What stands between the question and the schema."""

Shown = Mapping[int, Sequence[int]]
"""The part of a schema that filtering keeps: column positions by table position."""
_NodeName = tuple[str, str | None]
"""A table, and one of its columns or None."""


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
    """The first `text_length` tokens are the question, section T. The rest, through `</s>`, are the
    schema, section S."""
    values: Matches
    """The cell values that the question mentions, which are shown beside their columns."""
    focused: bool = False
    """Whether schema filtering narrowed its schema for this question."""
    lead: str = ""
    """The input format's text between the question and the schema."""
    node: tuple[int, ...] = ()
    """In a study, the positions of the self-node's tokens."""
    cached: CachedSchema | None = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        pieces = _pieces(self.lead, self.schema, self.values)
        return self.question + "".join(piece.text for piece in pieces)


class _Piece(NamedTuple):
    text: str
    node: _NodeName | None
    """The node that it spells, if any."""
    place: tuple[str, ...] | None
    """What it is known by in any part of the same schema. Matched values have no place."""


class _Located(NamedTuple):
    """A schema's tokens without values, and where the piece of each place is among them."""

    ids: tuple[int, ...]
    spans: dict[tuple[str, ...] | None, range]


def _pieces(lead: str, schema: Schema, values: Matches) -> Iterator[_Piece]:
    """The text after the question, in pieces."""
    yield _Piece(f"{lead} | {schema.db_id}", None, ())
    for table_index, table in enumerate(schema.tables):
        name = table.name
        yield _Piece(" |", None, ("before table", name))
        yield _Piece(f" {name.lower()}", (name, None), ("table", name))
        for column_index, column in enumerate(table.columns):
            if column_index:
                yield _Piece(" ,", None, ("before column", name, column))
            else:
                yield _Piece(" :", None, ("after table", name))
            yield _Piece(f" {column.lower()}", (name, column), ("column", name, column))
            if (table_index, column_index) in values:
                yield _Piece(f" ( {' , '.join(values[table_index, column_index])} )", None, None)


def nodes(prompt: Prompt, vocabulary: Vocabulary) -> list[Node]:
    """Every table and column of the prompt, in order, with the positions of its tokens."""
    schema_nodes, start = [], prompt.text_length
    for text, name, _ in _pieces(prompt.lead, prompt.schema, prompt.values):
        end = start + len(vocabulary.encode(text))
        if name:
            table, column = name
            schema_nodes.append(Node(table, column, range(start, end)))
        start = end
    return schema_nodes


def narrowed(schema: Schema, values: Matches, shown: Shown) -> tuple[Schema, Matches]:
    """The schema with only the shown tables and columns, and its values renumbered to match."""
    tables = []
    for table_index, column_indices in shown.items():
        table = schema.tables[table_index]
        tables.append(Table(table.name, tuple([table.columns[index] for index in column_indices])))
    new_table_index = {old: new for new, old in enumerate(shown)}
    kept_values = {
        (new_table_index[table_index], shown[table_index].index(column_index)): cells
        for (table_index, column_index), cells in values.items()
        if column_index in shown.get(table_index, ())
    }
    return Schema(schema.db_id, tuple(tables), views=schema.views), kept_values


def checked_question(question: object) -> str:
    """Strips the question, and refuses one that is not text, is empty or is too long."""
    if not isinstance(question, str):
        raise CompressError(f"A question must be text, not {type(question).__name__}.")
    question = question.strip()
    if not question:
        raise CompressError("The question is empty.")
    if len(question) > _MAX_QUESTION_CHARACTERS:
        raise CompressError(
            f"The question has {len(question):,} characters; "
            f"the limit is {_MAX_QUESTION_CHARACTERS:,}."
        )
    try:
        question.encode()
    except UnicodeEncodeError as error:
        raise CompressError("The question is not valid UTF-8 text.") from error
    return question


class Serialiser:
    """Builds prompts for one database. Its schema is tokenised once, piece by piece."""

    def __init__(
        self,
        schema: Schema,
        database: Path | None,
        vocabulary: Vocabulary,
        matching: Matching = "exact",
        max_tokens: int = MAX_TOKENS,
    ) -> None:
        """`max_tokens` may exceed `MAX_TOKENS` if each prompt is then narrowed."""
        self.schema, self._max_tokens = schema, max_tokens
        self._vocabulary, self._lead = vocabulary, _LEADS[vocabulary.input_format]
        # T5 tokenises word by word, so pieces cut at spaces join up to the whole text's tokens.
        self._piece_ids = {
            piece.text: vocabulary.encode(piece.text) for piece in _pieces(self._lead, schema, {})
        }
        self._schema_ids = self._encode(schema, {})
        self._whole = self._locate(schema)
        self._check_length(len(self._schema_ids), max_tokens)
        if max_tokens > MAX_TOKENS:
            # No narrowing splits a table, so fail before the scan for values, which can be long.
            widest = max(schema.tables, key=lambda table: len(table.columns))
            self._check_length(len(self._encode(Schema(schema.db_id, (widest,)), {})), MAX_TOKENS)
        self.index = ValueIndex(schema, database, matching)

    def prompt(self, question: str, values: Matches | None = None) -> Prompt:
        """Builds a question's prompt. `values`, if given, replace the database's matches."""
        if values is None:
            question = checked_question(question)
            values = self.index.match(question)
        question = question.strip()
        question_ids = self._vocabulary.encode(question)
        if not question_ids:
            raise CompressError("The question is empty.")
        ids = question_ids + (self._encode(self.schema, values) if values else self._schema_ids)
        self._check_length(len(ids), self._max_tokens)
        cached = self._cached(self.schema, values)
        return Prompt(
            question, self.schema, ids, len(question_ids), values, lead=self._lead, cached=cached
        )

    def narrow(self, prompt: Prompt, shown: Shown) -> Prompt:
        """The prompt with only the shown tables and columns."""
        schema, values = narrowed(prompt.schema, prompt.values, shown)
        ids = prompt.ids[: prompt.text_length] + self._encode(schema, values)
        cached = self._cached(schema, values)
        return replace(prompt, schema=schema, ids=ids, values=values, focused=True, cached=cached)

    def fit(self, prompt: Prompt, shown: Shown, ranking: Sequence[int], room: int) -> Prompt:
        """Narrows the prompt to `shown`, and drops tables until it has at most `room` tokens.

        The tables that come last in `ranking` go first, and one table always stays.
        """
        fitted = self.narrow(prompt, shown)
        if len(fitted.ids) > room:
            ranked = [table for table in ranking if table in shown]

            def with_top(count: int) -> Prompt:
                top = sorted(ranked[:count])
                return self.narrow(prompt, {table: shown[table] for table in top})

            extra_tables = bisect_right(
                range(2, len(ranked) + 1), room, key=lambda count: len(with_top(count).ids)
            )
            fitted = with_top(1 + extra_tables)
        self._check_length(len(fitted.ids), MAX_TOKENS)
        return fitted

    def _encode_piece(self, text: str) -> list[int]:
        return self._piece_ids.get(text) or self._vocabulary.encode(text)

    def _encode(self, schema: Schema, values: Matches) -> list[int]:
        """The tokens of section S, through `</s>`."""
        ids = [
            token
            for piece in _pieces(self._lead, schema, values)
            for token in self._encode_piece(piece.text)
        ]
        return [*ids, self._vocabulary.end]

    def _locate(self, schema: Schema) -> _Located:
        ids: list[int] = []
        spans = {}
        for text, _, place in _pieces(self._lead, schema, {}):
            start = len(ids)
            ids += self._encode_piece(text)
            spans[place] = range(start, len(ids))
        return _Located((*ids, self._vocabulary.end), spans)

    def _cached(self, shown: Schema, values: Matches) -> CachedSchema:
        """Finds the shown schema's tokens in the whole one.

        A whole schema that is longer than the model was trained on would mislead it, so the shown
        one then takes its place.
        """
        too_long = len(self._schema_ids) > TRAINED_INPUT_TOKENS and shown is not self.schema
        ids, spans = self._locate(shown) if too_long else self._whole
        sources: list[int] = []
        for text, _, place in _pieces(self._lead, shown, values):
            sources += spans.get(place) or [ABSENT] * len(self._encode_piece(text))
        return CachedSchema(ids, [*sources, len(ids) - 1])

    def _check_length(self, length: int, limit: int) -> None:
        if length > limit:
            raise CompressError(
                f"The question and the schema of {self.schema.db_id} take {length:,} tokens; "
                f"the limit is {limit:,}."
            )


def serialise(
    examples: Sequence[Example], vocabulary: Vocabulary, matching: Matching = "exact"
) -> list[Prompt]:
    """Builds each example's prompt, scanning each database once and holding one index at a time."""
    prompts: dict[int, Prompt] = {}
    schemas = {example.database: example.schema for example in examples}
    for database, schema in schemas.items():
        serialiser = Serialiser(schema, database, vocabulary, matching)
        for index, example in enumerate(examples):
            if example.database == database:
                prompts[index] = serialiser.prompt(example.question)
    return [prompts[index] for index in range(len(examples))]
