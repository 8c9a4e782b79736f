"""The places where a query compares a column with literals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from sqlglot.tokens import TokenType as T

from compress.db.schema import Place, Schema
from compress.decoding.sql_tokens import ARITHMETIC, COMPARISONS, Token

_IN_A_BARE_VALUE = frozenset((T.NUMBER, T.DASH, T.SLASH, T.COLON, T.DOT, T.MOD, T.VAR))


@dataclass(frozen=True)
class Operand:
    text: str
    quoted: bool
    start: int
    end: int


@dataclass(frozen=True)
class Condition:
    columns: tuple[Place, ...]
    """Those that its left side can mean. There are none where that is an expression."""
    name: Token
    """The last token of its left side."""
    operator: Token
    operands: tuple[Operand, ...]


def conditions(sql: str, tokens: Sequence[Token], schema: Schema) -> Iterator[Condition]:
    tables = tables_by_alias(tokens, schema)
    for position, operator in enumerate(tokens):
        if operator.kind in COMPARISONS or operator.kind == T.LIKE:
            operands = _operands(sql, tokens[position + 1 :], separator=None)
        elif operator.kind == T.BETWEEN:
            operands = _operands(sql, tokens[position + 1 :], T.AND)[:2]
        elif operator.kind == T.IN:
            operands = _operands(sql, tokens[position + 2 :], T.COMMA)
        else:
            continue
        if operands and position > 2:
            left = [
                token for token in tokens[max(position - 4, 0) : position] if token.kind != T.NOT
            ]
            yield Condition(
                columns_named(left, tables, schema), left[-1], operator, tuple(operands)
            )


def tables_by_alias(tokens: Sequence[Token], schema: Schema) -> dict[str, set[int]]:
    """Under their own names too, and all of them under "". Subqueries may reuse an alias."""
    numbers = {table.name.lower(): number for number, table in enumerate(schema.tables)}
    tables = defaultdict(set)
    for position, (before, token) in enumerate(pairwise(tokens), 1):
        if before.kind in (T.FROM, T.JOIN, T.COMMA) and token.text.lower() in numbers:
            aliases = [t.text for t in tokens[position + 1 : position + 3] if t.kind != T.ALIAS]
            for name in ("", token.text, *aliases[:1]):
                tables[name.lower()].add(numbers[token.text.lower()])
    return tables


def columns_named(
    tokens: Sequence[Token], tables: dict[str, set[int]], schema: Schema
) -> tuple[Place, ...]:
    """By the last of the tokens, with the alias before it if there is one."""
    if not tokens:
        return ()
    qualified = len(tokens) > 2 and tokens[-2].kind == T.DOT
    name, alias = tokens[-1].text.lower(), tokens[-3].text.lower() if qualified else ""
    return tuple(
        (table, column)
        for table in sorted(tables.get(alias, ()))
        for column, spelled in enumerate(schema.tables[table].columns)
        if spelled.lower() == name
    )


def _operands(sql: str, tokens: Sequence[Token], separator: T | None) -> list[Operand]:
    operands = []
    while count := _literal_length(tokens):
        if count < len(tokens) and tokens[count].kind in ARITHMETIC:
            break
        start, end = tokens[0].start, tokens[count - 1].end
        quoted = tokens[0].kind == T.STRING
        operands.append(Operand(tokens[0].text if quoted else sql[start:end], quoted, start, end))
        if count == len(tokens) or tokens[count].kind != separator:
            break
        tokens = tokens[count + 1 :]
    return operands


def _literal_length(tokens: Sequence[Token]) -> int:
    """In tokens. A model may leave a date, a code or an amount unquoted: `1997-01-01`, `$5`."""
    if not tokens or tokens[0].kind == T.STRING:
        return min(len(tokens), 1)
    if tokens[0].kind not in (T.NUMBER, T.DASH) and not tokens[0].text.startswith("$"):
        return 0
    count = 1
    for previous, token in pairwise(tokens):
        if token.start > previous.end or token.kind not in _IN_A_BARE_VALUE:
            break
        count += 1
    return count
