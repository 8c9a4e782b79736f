"""Building prompts from questions and a schema, as the checkpoint's template lays them out."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from compress.data.example import Example
from compress.data.prompt import Prompt, TokenisedPieces
from compress.data.rendering import Key, Piece, Renderer, tokenise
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

Shown = Mapping[int, Sequence[int]]
"""The part of a schema that filtering keeps: column positions by table position."""


class _Located(NamedTuple):
    """A schema's tokens without values, and where each piece's start among them."""

    ids: tuple[int, ...]
    pieces: dict[Key | None, tuple[int, list[int]]]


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
    return schema.restricted_to(tuple(tables)), kept_values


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
        self._vocabulary, self._template = vocabulary, vocabulary.template
        self._renderer = Renderer(vocabulary.template, schema)
        self._whole_pieces = self._tokenise(schema, {})
        self._whole = _locate(self._whole_pieces)
        self._check_length(len(self._whole.ids), max_tokens)
        if max_tokens > MAX_TOKENS:
            # No narrowing splits a table, so fail before the scan for values, which can be long.
            widest = max(schema.tables, key=lambda table: len(table.columns))
            alone = self._tokenise(Schema(schema.db_id, (widest,)), {})
            self._check_length(len(_locate(alone).ids), MAX_TOKENS)
        self.index = ValueIndex(schema, database, matching, vocabulary.shows_near_values)

    def prompt(self, question: str, values: Matches | None = None) -> Prompt:
        """Builds a question's prompt. `values`, if given, replace the database's matches."""
        if values is None:
            question = checked_question(question)
            values = self.index.match(question)
        question = question.strip()
        prompt = self._prompt(question, self._encode_question(question), self.schema, values)
        self._check_length(len(prompt.ids), self._max_tokens)
        return prompt

    def narrow(self, prompt: Prompt, shown: Shown) -> Prompt:
        """The prompt with only the shown tables and columns."""
        schema, values = narrowed(prompt.schema, prompt.values, shown)
        question_ids = prompt.ids[: prompt.text_length]
        return replace(self._prompt(prompt.question, question_ids, schema, values), focused=True)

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

    def _encode_question(self, question: str) -> list[int]:
        """The tokens of the section T."""
        vocabulary = self._vocabulary
        if not vocabulary.encode(question):
            raise CompressError("The question is empty.")
        before, after = self._template.around_question(self.schema.db_id)
        ids = vocabulary.encode_as_is(before + question + after)
        if self._template.sections.question_last:
            return [*ids, vocabulary.end]
        return [*vocabulary.begin, *ids]

    def _tokenise(self, schema: Schema, values: Matches) -> TokenisedPieces:
        """The section S, with the special tokens at its end of the input."""
        pieces = tokenise(self._renderer.pieces(schema, values), self._vocabulary)
        special = Piece("", ("special",))
        if self._template.sections.question_last:
            return [(special, self._vocabulary.begin), *pieces]
        return [*pieces, (special, [self._vocabulary.end])]

    def _prompt(
        self, question: str, question_ids: list[int], schema: Schema, values: Matches
    ) -> Prompt:
        is_whole = schema is self.schema and not values
        pieces = self._whole_pieces if is_whole else self._tokenise(schema, values)
        return Prompt(
            question,
            schema,
            question_ids + [token for _, ids in pieces for token in ids],
            len(question_ids),
            values,
            template=self._template,
            pieces=pieces,
            cached=self._cached(schema, pieces),
        )

    def _cached(self, shown: Schema, pieces: TokenisedPieces) -> CachedSchema:
        """Finds the shown schema's tokens in the whole one.

        A whole schema that is longer than the model was trained on would mislead it, so the shown
        one then takes its place.
        """
        whole = self._whole
        if len(whole.ids) > TRAINED_INPUT_TOKENS and shown is not self.schema:
            whole = _locate(self._tokenise(shown, {}))
        sources: list[int] = []
        for piece, ids in pieces:
            # A piece can have other tokens once its neighbour is gone.
            start, whole_ids = whole.pieces.get(piece.key, (0, None))
            sources += range(start, start + len(ids)) if ids == whole_ids else [ABSENT] * len(ids)
        return CachedSchema(whole.ids, sources)

    def _check_length(self, length: int, limit: int) -> None:
        if length > limit:
            raise CompressError(
                f"The question and the schema of {self.schema.db_id} take {length:,} tokens; "
                f"the limit is {limit:,}."
            )


def _locate(pieces: TokenisedPieces) -> _Located:
    all_ids: list[int] = []
    located = {}
    for piece, ids in pieces:
        located[piece.key] = (len(all_ids), ids)
        all_ids += ids
    return _Located(tuple(all_ids), located)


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
