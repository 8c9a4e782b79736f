"""PICARD's three checks on an unfinished answer: lexing, parsing and schema guards.

SQLite itself is the parser, and only its objections are final. A search may overrule the others,
since valid SQL can use a name long before it defines it.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from compress.data.tokens import Vocabulary
from compress.db.dialect import KEYWORDS, STRING, functions
from compress.db.schema import Schema
from compress.decoding.postprocess import unaided_sql
from compress.decoding.sql_tokens import awkward_names

_NAME = re.compile(
    r"(?<![\w.])(?:(?P<keyword>as|with|from|join) )?(?P<word>[^\W\d]\w*)(?:\. ?(?P<member>\w*))?"
)
"""A word or `word.member`, with the keyword before it if that tells what the word is."""
_DEFINED_NAME = re.compile(r"\bas (\w+)|(\w+) as ?\(|\b([^\W\d]\w*)\.")
"""An alias, a common table expression, or a qualifier whose definition may come later."""
_SHORT_ALIAS = re.compile(r"[a-z]\d*")
_TABLE_AND_ALIAS = re.compile(r"(?:from|join) (\w+) (?:as )?(\w+)")
_BRACKET_OR_SELECT = re.compile(r"[()]|\bselect\b")
_END_OF_FROM = re.compile(r" (?:where|group|having|order|limit|union|intersect|except)$")
# How SQLite's messages begin.
_SYNTAX_ERRORS = ("near ", "unrecognized token")
_NAME_ERRORS = ("no such", "ambiguous")
_NO_POSITION = -1


class Objection(NamedTuple):
    position: int
    words: str
    """They name what is at fault."""
    final: bool = False

    @property
    def key(self) -> int | str:
        """What identifies it when a longer answer meets it again."""
        return self.words if self.position == _NO_POSITION else self.position


class _WordSet:
    def __init__(self, words: Sequence[str]) -> None:
        self._sorted = sorted(words)

    def allows(self, word: str, complete: bool) -> bool:
        """Whether it has the word or, if that is not `complete`, one that begins with it."""
        index = bisect_left(self._sorted, word)
        nearest = self._sorted[index] if index < len(self._sorted) else ""
        return nearest == word if complete else nearest.startswith(word)


class _KnownWords(NamedTuple):
    columns_by_table: dict[str, _WordSet]
    tables: _WordSet
    columns: _WordSet
    anything: _WordSet
    """Tables, columns, keywords and functions."""


class _Scope(NamedTuple):
    """A SELECT, by offsets in the SQL."""

    start: int
    subqueries: list[range]
    """Those inside it that have been closed."""


class Guard:
    def __init__(
        self,
        compile_error: Callable[[str], str | None],
        schema: Schema,
        vocabulary: Vocabulary,
        failed: Sequence[int],
    ) -> None:
        """`compile_error` gives SQLite's message for a query that it refuses. The names that the
        `failed` answer defines are taken as known."""
        self._compile_error, self._schema, self._vocabulary = compile_error, schema, vocabulary
        self._known = _known_words(schema)
        self._awkward_names = awkward_names(schema, vocabulary)
        self._defined_in_failed = _defined_names(vocabulary.decode(list(failed)).lower())

    def objections(self, answer: Sequence[int]) -> Iterator[Objection]:
        """Yields the objections to a prefix of an answer.

        It looks mostly at the last words, so each shorter prefix must have been checked before.
        """
        ids, vocabulary = list(answer), self._vocabulary
        if ids[-1] == vocabulary.end:
            error = self._compile_error(unaided_sql(ids, self._schema, vocabulary))
            if error:
                yield Objection(len(ids), _subject(error) or error, final=True)
            return
        code = self._masked(vocabulary.decode(ids).lower())
        if code is None:
            return
        piece = vocabulary.piece(ids[-1])
        if piece == "▁":  # Decoding drops this space, which completes the last word.
            code += " "
        yield from self._check_names(code)
        begins_word = piece.startswith(("▁", " "))
        if begins_word and not reduce(vocabulary.open_quote, ids[:-1], ""):
            yield from self._check_with_sqlite(unaided_sql(ids[:-1], self._schema, vocabulary))

    def _masked(self, sql: str) -> str | None:
        """Masks the strings and the names that need quotes. None if the SQL may end inside one."""
        code = STRING.sub(_as_zeros, sql)
        if "'" in code or '"' in code:
            return None
        for name in self._awkward_names:
            if any(code.endswith(name[:n].rstrip()) for n in range(1, len(name) + 1)):
                return None
            code = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", _as_zeros, code)
        return code

    def _check_names(self, code: str) -> Iterator[Objection]:
        """Checks that each word is known, and that an alias's table has the columns asked of it."""
        scope = _open_scope(code)
        tables = {alias: table for table, alias in _TABLE_AND_ALIAS.findall(code, scope.start)}
        matches = list(_NAME.finditer(code, scope.start))
        latest = matches[-2:]
        # The earlier words have passed, unless an alias of theirs has just got its table.
        binds_alias = any(match["word"] in tables and match["member"] is None for match in latest)
        for match in matches if binds_alias else latest:
            defines_name = match["keyword"] in ("as", "with")
            in_subquery = any(match.start() in subquery for subquery in scope.subqueries)
            if not (defines_name or in_subquery or self._is_known(match, code, tables)):
                start = match.start("word")
                yield Objection(start, code[start : match.end()])

    def _is_known(self, match: re.Match[str], code: str, table_of_alias: dict[str, str]) -> bool:
        """Whether a match of `_NAME` is a name that may stand there, or can still become one."""
        keyword, word, member = match.groups()
        known, complete = self._known, match.end() < len(code)
        if member is not None:
            table = table_of_alias.get(word, word)
            if table in known.columns_by_table:
                return known.columns_by_table[table].allows(member, complete)
            name, expected = member, known.columns
        elif keyword:
            name, expected = word, known.tables
        elif _SHORT_ALIAS.fullmatch(word):
            return True
        else:
            name, expected = word, known.anything
        if expected.allows(name, complete):
            return True
        return _WordSet([*self._defined_in_failed, *_defined_names(code)]).allows(name, complete)

    def _check_with_sqlite(self, sql: str) -> Iterator[Objection]:
        """Checks that the SQL parses so far and, when its FROM clause ends, that names resolve."""
        if not sql:
            return
        error = self._compile_error(sql) or ""
        if error.startswith(_SYNTAX_ERRORS):
            yield Objection(len(sql), error, final=True)
            return
        next_clause = _END_OF_FROM.search(sql)
        if next_clause:
            code = STRING.sub("", sql)
            closing_brackets = ")" * (code.count("(") - code.count(")"))
            error = self._compile_error(sql[: next_clause.start()] + closing_brackets) or ""
            if error.startswith(_NAME_ERRORS):
                yield Objection(_NO_POSITION, _subject(error))


def _open_scope(code: str) -> _Scope:
    """Finds the innermost SELECT that is still open."""
    scope = _Scope(0, [])
    open_brackets: list[tuple[int, _Scope]] = []  # Each one's offset, and the scope around it.
    for match in _BRACKET_OR_SELECT.finditer(code):
        if match[0] == "(":
            open_brackets.append((match.start(), scope))
        elif match[0] == "select":
            scope = _Scope(match.start(), [])
        elif open_brackets:
            opened_at, outer = open_brackets.pop()
            if scope is not outer:
                outer.subqueries.append(range(opened_at, match.end()))
            scope = outer
    return scope


def _subject(error: str) -> str:
    """The `x` of a message such as "no such column: x"."""
    return error.partition(": ")[2]


def _as_zeros(match: re.Match[str]) -> str:
    """A number of the same length, which keeps the offsets and is no name."""
    return "0" * len(match[0])


def _defined_names(code: str) -> list[str]:
    return ["".join(groups) for groups in _DEFINED_NAME.findall(code)]


@lru_cache(32)
def _known_words(schema: Schema) -> _KnownWords:
    by_table = {
        table.name.lower(): [*map(str.lower, table.columns), "rowid"] for table in schema.tables
    }
    all_columns = [column for columns in by_table.values() for column in columns]
    return _KnownWords(
        columns_by_table={table: _WordSet(columns) for table, columns in by_table.items()},
        tables=_WordSet([*by_table]),
        columns=_WordSet(all_columns),
        anything=_WordSet([*by_table, *all_columns, *KEYWORDS, *functions()]),
    )
