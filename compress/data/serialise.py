"""The model's input: question | db_id | table : column , column ( value , value ) | ..."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compress.data.example import Example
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
"""Some of a schema's tables, each with some of its columns."""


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
    question: str
    schema: Schema
    ids: list[int]
    text_length: int
    """The first `text_length` tokens are the section T. The rest, through `</s>`, are S."""
    values: Matches
    focused: bool = False
    """Its schema was narrowed for this question."""
    lead: str = ""
    node: tuple[int, ...] = ()
    """In a study, the places of the self-node's tokens."""

    @property
    def text(self) -> str:
        return self.question + "".join(
            text for text, _ in _pieces(self.lead, self.schema, self.values)
        )


def _pieces(
    lead: str, schema: Schema, values: Matches
) -> Iterator[tuple[str, tuple[str, str | None] | None]]:
    yield f"{lead} | {schema.db_id}", None
    for t, table in enumerate(schema.tables):
        yield " |", None
        yield f" {table.name.lower()}", (table.name, None)
        for c, column in enumerate(table.columns):
            yield " ," if c else " :", None
            yield f" {column.lower()}", (table.name, column)
            if (t, c) in values:
                yield f" ( {' , '.join(values[t, c])} )", None


def nodes(prompt: Prompt, vocabulary: Vocabulary) -> list[Node]:
    found, start = [], prompt.text_length
    for text, name in _pieces(prompt.lead, prompt.schema, prompt.values):
        end = start + len(vocabulary.encode(text))
        if name:
            found.append(Node(*name, range(start, end)))
        start = end
    return found


def narrowed(schema: Schema, values: Matches, shown: Shown) -> tuple[Schema, Matches]:
    tables = tuple(
        Table(schema.tables[t].name, tuple([schema.tables[t].columns[c] for c in columns]))
        for t, columns in shown.items()
    )
    places = {table: place for place, table in enumerate(shown)}
    kept = {
        (places[t], shown[t].index(c)): own
        for (t, c), own in values.items()
        if c in shown.get(t, ())
    }
    return Schema(schema.db_id, tables, views=schema.views), kept


def checked_question(question: object) -> str:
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
    """Prompts for one database. Its schema is tokenised once, piece by piece."""

    def __init__(
        self,
        schema: Schema,
        database: Path | None,
        vocabulary: Vocabulary,
        matching: Matching = "exact",
        most: int = MAX_TOKENS,
    ) -> None:
        """`most` may be more than the model can read, if each prompt is then narrowed."""
        self.schema, self._most = schema, most
        self._vocabulary, self._lead = vocabulary, _LEADS[vocabulary.input_format]
        # T5 tokenises word by word, so pieces cut at spaces join up to the whole text's tokens.
        self._tokens = {
            text: vocabulary.encode(text) for text, _ in _pieces(self._lead, schema, {})
        }
        self._plain = self._encode(schema, {})
        self._check_length(len(self._plain), most)
        if most > MAX_TOKENS:  # No narrowing splits a table, and the scan can take minutes.
            widest = max(schema.tables, key=lambda table: len(table.columns))
            self._check_length(len(self._encode(Schema(schema.db_id, (widest,)), {})), MAX_TOKENS)
        self.index = ValueIndex(schema, database, matching)

    def prompt(self, question: str, values: Matches | None = None) -> Prompt:
        """`values` stand in for those that the database would match."""
        if values is None:
            values = self.index.match(question := checked_question(question))
        question = question.strip()
        text = self._vocabulary.encode(question)
        if not text:
            raise CompressError("The question is empty.")
        ids = text + (self._encode(self.schema, values) if values else self._plain)
        self._check_length(len(ids), self._most)
        return Prompt(question, self.schema, ids, len(text), values, lead=self._lead)

    def narrow(self, prompt: Prompt, shown: Shown) -> Prompt:
        schema, values = narrowed(prompt.schema, prompt.values, shown)
        ids = prompt.ids[: prompt.text_length] + self._encode(schema, values)
        return replace(prompt, schema=schema, ids=ids, values=values, focused=True)

    def fit(self, prompt: Prompt, shown: Shown, ranking: Sequence[int], room: int) -> Prompt:
        """Narrowed, and then without the tables that rank last, until it fits or one is left."""
        narrow = self.narrow(prompt, shown)
        if len(narrow.ids) > room:
            order = [table for table in ranking if table in shown]

            def first(count: int) -> Prompt:
                return self.narrow(prompt, {table: shown[table] for table in sorted(order[:count])})

            counts = range(2, len(order) + 1)
            narrow = first(1 + bisect_right(counts, room, key=lambda count: len(first(count).ids)))
        self._check_length(len(narrow.ids), MAX_TOKENS)
        return narrow

    def _piece(self, text: str) -> list[int]:
        return self._tokens.get(text) or self._vocabulary.encode(text)

    def _encode(self, schema: Schema, values: Matches) -> list[int]:
        ids = [
            token for text, _ in _pieces(self._lead, schema, values) for token in self._piece(text)
        ]
        return [*ids, self._vocabulary.end]

    def _check_length(self, length: int, most: int) -> None:
        if length > most:
            raise CompressError(
                f"The question and the schema of {self.schema.db_id} take {length:,} tokens; "
                f"the limit is {most:,}."
            )


def serialise(
    examples: Sequence[Example], vocabulary: Vocabulary, matching: Matching = "exact"
) -> list[Prompt]:
    """Each database is scanned once, and only one index is held at a time."""
    prompts: dict[int, Prompt] = {}
    for database, schema in {example.database: example.schema for example in examples}.items():
        serialiser = Serialiser(schema, database, vocabulary, matching)
        for index, example in enumerate(examples):
            if example.database == database:
                prompts[index] = serialiser.prompt(example.question)
    return [prompts[index] for index in range(len(examples))]
