"""PICARD's three checks on an unfinished answer: lexing, parsing and schema guards.

SQLite itself is the parser, and only its word is final. The other checks give doubts, which a
search may overrule, since valid SQL can use a name long before it defines it.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from compress.data.tokens import Vocabulary
from compress.db.dialect import KEYWORDS, functions
from compress.db.schema import Schema
from compress.decoding.postprocess import unaided_sql
from compress.decoding.sql_tokens import awkward_names

_STRING = re.compile(r"""'[^']*'|"[^"]*\"""")
_NAME = re.compile(r"(?<![\w.])(?:(as|with|from|join) )?([^\W\d]\w*)(?:\. ?(\w*))?")
_DEFINED = re.compile(r"\bas (\w+)|(\w+) as ?\(|\b([^\W\d]\w*)\.")
_ALIAS = re.compile(r"[a-z]\d*")
_BOUND = re.compile(r"(?:from|join) (\w+) (?:as )?(\w+)")
_BRACKET = re.compile(r"[()]|\bselect\b")
_AFTER_FROM = re.compile(r" (?:where|group|having|order|limit|union|intersect|except)$")
_UNPARSED = ("near ", "unrecognized token")


class Objection(NamedTuple):
    place: int
    """With the words, it tells one objection from another."""
    words: str
    """They name what is at fault."""
    final: bool = False


class _Words:
    def __init__(self, words: Sequence[str]) -> None:
        self._sorted = sorted(words)

    def has(self, word: str, whole: bool) -> bool:
        place = bisect_left(self._sorted, word)
        found = self._sorted[place] if place < len(self._sorted) else ""
        return found == word if whole else found.startswith(word)


class _Names(NamedTuple):
    by_table: dict[str, _Words]
    tables: _Words
    columns: _Words
    every: _Words


class Guard:
    def __init__(
        self,
        fault: Callable[[str], str | None],
        schema: Schema,
        vocabulary: Vocabulary,
        failed: Sequence[int],
    ) -> None:
        """`fault` is SQLite's. The names that the `failed` answer defines are taken as known."""
        self._fault, self._schema, self._vocabulary = fault, schema, vocabulary
        self._names, self._awkward = _names(schema), awkward_names(schema, vocabulary)
        self._defined = _defined(vocabulary.decode(list(failed)).lower())

    def objections(self, answer: Sequence[int]) -> Iterator[Objection]:
        """To an answer's beginning, whose shorter beginnings have been shown before."""
        ids, vocabulary = list(answer), self._vocabulary
        if ids[-1] == vocabulary.end:
            if fault := self._fault(unaided_sql(ids, self._schema, vocabulary)):
                yield Objection(len(ids), fault.partition(": ")[2] or fault, final=True)
            return
        code = _STRING.sub(_blank, vocabulary.decode(ids).lower())
        if "'" in code or '"' in code:
            return
        for name in self._awkward:
            if any(code.endswith(name[:n].rstrip()) for n in range(1, len(name) + 1)):
                return
            code = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", _blank, code)
        piece = vocabulary.piece(ids[-1])
        yield from self._lexing(code + " " * (piece == "▁"))
        if piece.startswith(("▁", " ")) and not reduce(vocabulary.open_quote, ids[:-1], ""):
            yield from self._parsing(unaided_sql(ids[:-1], self._schema, vocabulary))

    def _lexing(self, code: str) -> Iterator[Objection]:
        """Each word is known, and each alias's table has the columns that it is asked for."""
        names, scope = self._names, _scope(code)
        bound = {alias: table for table, alias in _BOUND.findall(code, scope.start)}
        matches = list(_NAME.finditer(code, scope.start))
        # The earlier words have passed, unless an alias of theirs has just got its table.
        binds = any(own[2] in bound and own[3] is None for own in matches[-2:])
        for match in matches if binds else matches[-2:]:
            before, word, member = match.groups()
            whole, name = match.end() < len(code), word if member is None else member
            if before in ("as", "with") or any(match.start() in inner for inner in scope.inner):
                continue
            table = None if member is None else names.by_table.get(bound.get(word) or word)
            usual = names.columns if member is not None else names.tables if before else names.every
            if (table or usual).has(name, whole) or (
                usual is names.every and _ALIAS.fullmatch(name)
            ):
                continue
            if table or not _Words([*self._defined, *_defined(code)]).has(name, whole):
                yield Objection(match.start(2), code[match.start(2) : match.end()])

    def _parsing(self, sql: str) -> Iterator[Objection]:
        """SQLite reads it so far and, once its FROM clause has ended, finds all that it names."""
        if sql and (fault := self._fault(sql) or "").startswith(_UNPARSED):
            yield Objection(len(sql), fault, final=True)
        elif ended := _AFTER_FROM.search(sql):
            code = _STRING.sub("", sql)
            brackets = ")" * (code.count("(") - code.count(")"))
            fault = self._fault(sql[: ended.start()] + brackets) or ""
            if fault.startswith(("no such", "ambiguous")):
                yield Objection(-1, fault.partition(": ")[2])


class _Scope(NamedTuple):
    """The last SELECT that is still open."""

    start: int
    inner: list[range]


def _scope(code: str) -> _Scope:
    stack = [(0, _Scope(0, []))]
    for match in _BRACKET.finditer(code):
        opened, scope = stack[-1]
        if match[0] == "(":
            stack.append((match.start(), scope))
        elif match[0] == "select":
            stack[-1] = opened, _Scope(match.start(), [])
        elif len(stack) > 1 and stack.pop()[1] is not stack[-1][1]:
            stack[-1][1].inner.append(range(opened, match.end()))
    return stack[-1][1]


def _blank(match: re.Match[str]) -> str:
    return "0" * len(match[0])


def _defined(code: str) -> list[str]:
    return ["".join(groups) for groups in _DEFINED.findall(code)]


@lru_cache(32)
def _names(schema: Schema) -> _Names:
    by_table = {t.name.lower(): [*map(str.lower, t.columns), "rowid"] for t in schema.tables}
    columns = [column for own in by_table.values() for column in own]
    return _Names(
        {table: _Words(own) for table, own in by_table.items()},
        _Words([*by_table]),
        _Words(columns),
        _Words([*by_table, *columns, *KEYWORDS, *functions()]),
    )
