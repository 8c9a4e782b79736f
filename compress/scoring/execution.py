"""Execution match: whether a prediction returns the gold query's rows."""

from collections import Counter
from collections.abc import Sequence, Set
from pathlib import Path

from sqlglot.tokens import TokenType

from compress.db.database import Database
from compress.db.dialect import Edit, apply_edits, sql_tokens
from compress.db.results import QueryError, Row, Rows
from compress.db.sql.translation import translate

_GOLD_SECONDS = 60.0
_MAX_GOLD_ROWS = 1_000_000
_PREDICTION_SECONDS = 30.0
_FREE_STEPS = 100_000_000
_STEPS_PER_GOLD_STEP = 20

_MYSQL_YEAR = ["year", "(", "curdate", "(", ")", ")"]
_EMPTY_AGGREGATES = {None, 0}


def as_executed(sql: str, keep_distinct: bool = False) -> str:
    """Rewrites SQL as the official scorer does before it runs it.

    That keeps only the first statement, drops DISTINCT, closes up `> =`, and sets MySQL's current
    year to 2020.
    """
    tokens, edits = sql_tokens(sql), list[Edit]()
    for position, token in enumerate(tokens):
        kind = token.token_type
        is_last = position + 1 == len(tokens)
        next_kind = None if is_last else tokens[position + 1].token_type
        if kind == TokenType.SEMICOLON:
            edits.append((token.start, len(sql), ""))
        elif kind == TokenType.DISTINCT and next_kind != TokenType.FROM and not keep_distinct:
            edits.append((token.start, token.end + 1, ""))
        elif kind in (TokenType.LT, TokenType.GT, TokenType.NOT) and next_kind == TokenType.EQ:
            edits.append((token.end + 1, tokens[position + 1].start, ""))
        elif token.text.lower() == "year":
            call = tokens[position : position + len(_MYSQL_YEAR)]
            if [part.text.lower() for part in call] == _MYSQL_YEAR:
                edits.append((token.start, call[-1].end + 1, "2020"))
    return apply_edits(sql, edits)


class GoldResult:
    """A gold query's rows on one database, which predictions are compared with."""

    def __init__(self, database: Path, query: str, keep_distinct: bool = False) -> None:
        self._database, self._keep_distinct = Database(database), keep_distinct
        self._query = as_executed(query, keep_distinct)
        self._ordered = "order by" in " ".join(query.lower().split())
        self._result: Rows | None = None
        self.error: str | None = None
        try:
            result = self._run_gold()
        except QueryError as error:
            self.error = str(error)
        else:
            if result.truncated:
                self.error = f"The query returns over {_MAX_GOLD_ROWS:,} rows."
            else:
                self._result = result

    @property
    def finds_nothing(self) -> bool:
        """Whether it has no rows, or is an aggregate of none, as many a wrong query also is."""
        rows = self._result.rows if self._result else []
        return len(rows) <= 1 and all(cell in _EMPTY_AGGREGATES for row in rows for cell in row)

    def matches(self, sql: str) -> bool | None:
        """Whether the prediction returns the same rows. None when the gold query itself fails."""
        if self._result is None:
            return None
        sql, gold = as_executed(sql, self._keep_distinct), self._result
        if sql == self._query:
            return True
        # One row too many already is a miss, so most cross joins end here at once. The rest are
        # stopped by their work, which gives the same verdict on a busy machine as on an idle one.
        max_steps = _FREE_STEPS + _STEPS_PER_GOLD_STEP * gold.steps
        try:
            result = self._database.run(
                self._in_dialect(sql), len(gold.rows), _PREDICTION_SECONDS, max_steps
            )
        except QueryError:
            return False
        return not result.truncated and same_rows(gold.rows, result.rows, self._ordered)

    def _run_gold(self) -> Rows:
        """In the database's dialect or, failing that, in SQLite's, as Spider's queries are."""
        try:
            return self._database.run(self._query, _MAX_GOLD_ROWS, _GOLD_SECONDS)
        except QueryError:
            translated = self._in_dialect(self._query)
            if translated == self._query:
                raise
        return self._database.run(translated, _MAX_GOLD_ROWS, _GOLD_SECONDS)

    def _in_dialect(self, sql: str) -> str:
        """The model writes SQLite's SQL. What is not that may be in the database's own already."""
        if self._database.source.dialect == "sqlite":
            return sql
        try:
            self._database.check(sql)
            return translate(sql, self._database.catalog())
        except QueryError:
            return sql


def literals_of(sql: str, names: Set[str]) -> set[str]:
    """The query's strings and numbers. Text in double quotes is a string unless among `names`."""
    return {
        token.text
        for token in sql_tokens(sql)
        if token.token_type in (TokenType.STRING, TokenType.NUMBER)
        or (token.token_type == TokenType.IDENTIFIER and token.text.lower() not in names)
    }


def same_rows(gold: Sequence[Row], predicted: Sequence[Row], ordered: bool) -> bool:
    """Whether some order of the predicted columns gives the gold rows."""
    if len(gold) != len(predicted):
        return False
    gold_columns = list(zip(*gold, strict=True))
    predicted_columns = Counter(zip(*predicted, strict=True))
    if len(gold_columns) != predicted_columns.total():
        return False
    if Counter(gold_columns) == predicted_columns:
        return True
    return not ordered and _can_complete(gold_columns, [], predicted_columns)


def _can_complete(gold_columns: list[Row], placed: list[Row], remaining: Counter[Row]) -> bool:
    """Whether the `remaining` columns can follow those `placed` so as to give the gold rows.

    It places one column at a time, and backtracks as soon as the rows so far differ as multisets.
    """
    if not remaining:
        return True
    gold_rows = Counter(zip(*gold_columns[: len(placed) + 1], strict=True))
    return any(
        Counter(zip(*placed, column, strict=True)) == gold_rows
        and _can_complete(gold_columns, [*placed, column], remaining - Counter([column]))
        for column in remaining
    )
