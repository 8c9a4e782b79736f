"""Execution match: whether a prediction returns the gold query's rows."""

from collections import Counter
from collections.abc import Sequence, Set
from pathlib import Path

from sqlglot.tokens import TokenType as T

from compress.db.database import Database
from compress.db.dialect import Edit, apply_edits, sql_tokens
from compress.db.sqlite.queries import QueryError, Row, Rows

_GOLD_SECONDS = 60.0
_MAX_GOLD_ROWS = 1_000_000
_SECONDS = 30.0
_FREE_STEPS = 100_000_000
_STEPS_PER_GOLD_STEP = 20

_MYSQL_YEAR = ["year", "(", "curdate", "(", ")", ")"]
_NOTHING = {None, 0}


def as_executed(sql: str, keep_distinct: bool = False) -> str:
    """The first statement, without DISTINCT, with `> =` closed up and MySQL's year set to 2020."""
    tokens, edits = sql_tokens(sql), list[Edit]()
    for position, token in enumerate(tokens):
        following = tokens[position + 1 : position + 2]
        next_kind = following[0].token_type if following else None
        if token.token_type == T.SEMICOLON:
            edits.append((token.start, len(sql), ""))
        elif token.token_type == T.DISTINCT and next_kind != T.FROM and not keep_distinct:
            edits.append((token.start, token.end + 1, ""))
        elif token.token_type in (T.LT, T.GT, T.NOT) and next_kind == T.EQ:
            edits.append((token.end + 1, following[0].start, ""))
        elif token.text.lower() == "year":
            call = tokens[position : position + len(_MYSQL_YEAR)]
            if [part.text.lower() for part in call] == _MYSQL_YEAR:
                edits.append((token.start, call[-1].end + 1, "2020"))
    return apply_edits(sql, edits)


class GoldResult:
    """A gold query's rows on one database file, to hold predictions against."""

    def __init__(self, database: Path, query: str, keep_distinct: bool = False) -> None:
        self._database, self._keep_distinct = Database(database), keep_distinct
        self._query = as_executed(query, keep_distinct)
        self._ordered = "order by" in " ".join(query.lower().split())
        self._result: Rows | None = None
        self.error: str | None = None
        try:
            result = self._database.run(self._query, _MAX_GOLD_ROWS, _GOLD_SECONDS)
        except QueryError as error:
            self.error = str(error)
        else:
            if result.truncated:
                self.error = f"The query returns over {_MAX_GOLD_ROWS:,} rows."
            else:
                self._result = result

    @property
    def finds_nothing(self) -> bool:
        """It has no rows, or is an aggregate of none. Any other such query has the same result."""
        rows = self._result.rows if self._result else []
        return len(rows) <= 1 and all(cell in _NOTHING for row in rows for cell in row)

    def matches(self, sql: str) -> bool | None:
        """None when the gold query itself fails."""
        if self._result is None:
            return None
        sql, gold = as_executed(sql, self._keep_distinct), self._result
        if sql == self._query:
            return True
        # One row too many already is a miss, so most cross joins end here at once. The rest are
        # stopped by their work, which gives the same verdict on a busy machine as on an idle one.
        most_steps = _FREE_STEPS + _STEPS_PER_GOLD_STEP * gold.steps
        try:
            result = self._database.run(sql, len(gold.rows), _SECONDS, most_steps)
        except QueryError:
            return False
        return not result.truncated and same_rows(gold.rows, result.rows, self._ordered)


def literals_of(sql: str, names: Set[str]) -> set[str]:
    """Its strings and numbers. What is in double quotes is a string unless it is among `names`."""
    return {
        token.text
        for token in sql_tokens(sql)
        if token.token_type in (T.STRING, T.NUMBER)
        or (token.token_type == T.IDENTIFIER and token.text.lower() not in names)
    }


def same_rows(gold: Sequence[Row], predicted: Sequence[Row], ordered: bool) -> bool:
    """Whether some order of the predicted columns gives the gold rows."""
    if len(gold) != len(predicted):
        return False
    wanted, offered = list(zip(*gold, strict=True)), Counter(zip(*predicted, strict=True))
    if len(wanted) != offered.total():
        return False
    return Counter(wanted) == offered or (not ordered and _can_complete(wanted, [], offered))


def _can_complete(wanted: list[Row], chosen: list[Row], offered: Counter[Row]) -> bool:
    """Places one column at a time, and turns back as soon as the rows so far differ."""
    if not offered:
        return True
    rows = Counter(zip(*wanted[: len(chosen) + 1], strict=True))
    return any(
        Counter(zip(*chosen, column, strict=True)) == rows
        and _can_complete(wanted, [*chosen, column], offered - Counter([column]))
        for column in offered
    )
