"""Writes out the conversions that SQLite makes silently, and that other databases refuse."""

import re
from datetime import datetime

from sqlglot import exp

from compress.db.source import Dialect
from compress.db.sql.binding import branches
from compress.db.sql.names import template
from compress.db.sql.types import ARITHMETIC, NUMBERS, Kind, as_text, kind_of

_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE)
_TEXT_FUNCTIONS = (exp.Length, exp.Lower, exp.Upper, exp.Substring, exp.Trim, exp.GroupConcat)
_NUMBER = r"-?[0-9]*[.]?[0-9]+"
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_TRUTHS = dict.fromkeys(("1", "t", "true", "y", "yes"), True) | dict.fromkeys(
    ("0", "f", "false", "n", "no"), False
)
_WHOLE_NUMBER = {
    "postgres": f"CAST(CASE WHEN x !~ '^ *{_NUMBER} *$' THEN 'NaN' ELSE x END AS NUMERIC)",
    "duckdb": "CASE WHEN x IS NOT NULL THEN COALESCE(TRY_CAST(x AS DOUBLE), 'NaN') END",
}
"""A text as a number. One that is none becomes NaN, which is above every number, as such a text is
in SQLite. MySQL needs no such conversion."""
_LEADING_NUMBER = {
    "postgres": f"CAST(SUBSTRING(x FROM '^ *({_NUMBER})') AS NUMERIC)",
    "duckdb": f"TRY_CAST(REGEXP_EXTRACT(x, '^ *{_NUMBER}') AS DOUBLE)",
}


def coerce(query: exp.Expr, dialect: Dialect) -> None:
    for node in reversed(list(query.bfs())):  # An operand comes before its operator.
        if isinstance(node, _COMPARISONS):
            _compare(node.left, [node.right], dialect)
        elif isinstance(node, exp.Between):
            _compare(node.this, [node.args["low"], node.args["high"]], dialect)
        elif isinstance(node, exp.In):
            subquery = node.args.get("query")
            results = [s.expressions[0].unalias() for s in branches(subquery)] if subquery else []
            _compare(node.this, results or node.expressions, dialect)
        elif isinstance(node, exp.SetOperation):
            _unify_results(node)
        elif isinstance(node, exp.Like):
            _like(node, dialect)
        elif isinstance(node, exp.Sum | exp.Avg | exp.Abs | exp.Round):
            _calculate(node, dialect)
        elif isinstance(node, ARITHMETIC):
            _to_number(node.left, dialect)
            _to_number(node.right, dialect)
            if isinstance(node, exp.Div):
                _divide(node, dialect)
        elif isinstance(node, exp.Cast):
            _cast(node, dialect)
        elif isinstance(node, _TEXT_FUNCTIONS):
            _to_text(_argument(node))
        elif isinstance(node, exp.Count) and not node.this:
            node.set("this", exp.Star())
        elif isinstance(node, exp.Column) and _is_condition(node) and kind_of(node) != "boolean":
            _to_number(node.replace(node.neq(0)).this, dialect)


def _compare(subject: exp.Expr, others: list[exp.Expr], dialect: Dialect) -> None:
    """Gives the sides of a comparison one type. As in SQLite, a constant takes the other's."""
    if len(others) == 1 and _constant(subject) is not None:
        subject, others = others[0], [subject]
    kind = kind_of(subject)
    if kind == "unknown":
        return
    if all(_constant(other) is not None for other in others):
        constants = [_constant_as(kind, other) for other in others]
        if None in constants:
            _to_text(subject)
            constants = [_constant_as("text", other) for other in others]
        for other, constant in zip(list(others), constants, strict=True):
            other.replace(constant)
        return
    sides = [subject, *others]
    kinds = {kind_of(side) for side in sides} - {"unknown"}
    if len(kinds) == 1 or kinds <= set(NUMBERS):
        return
    for side in sides:
        if not kinds <= {"text", *NUMBERS}:
            _to_text(side)
        elif kind_of(side) == "text" and dialect != "mysql":
            _replace(side, template(_WHOLE_NUMBER[dialect], dialect, x=side), "real")


def _constant(node: exp.Expr) -> str | None:
    if node.is_number:
        return node.sql()
    return node.name if node.is_string else None


def _constant_as(kind: Kind, node: exp.Expr) -> exp.Expr | None:
    """None where the database would refuse it as a value of that kind."""
    text = _constant(node) or ""
    if kind == "text" or (kind == "date" and _is_instant(text)):
        return exp.Literal.string(text)
    if kind in NUMBERS and node.is_number:
        return node.copy()
    if kind in NUMBERS and re.fullmatch(_NUMBER, text.strip()):
        return exp.Literal.number(text.strip())
    if kind == "boolean" and text.lower() in _TRUTHS:
        return exp.Boolean(this=_TRUTHS[text.lower()])
    return None


def _is_instant(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return bool(_ISO_DAY.match(text))


def _unify_results(compound: exp.SetOperation) -> None:
    for items in zip(*(select.expressions for select in branches(compound)), strict=False):
        kinds = {kind_of(item) for item in items} - {"unknown"}
        if len(kinds) > 1 and not kinds <= set(NUMBERS):
            for item in items:
                _to_text(item.unalias())


def _like(like: exp.Like, dialect: Dialect) -> None:
    """SQLite's ignores case, and has no escape character unless it is given one."""
    _to_text(like.this)
    pattern = like.expression
    if (text := _constant(pattern)) is None:
        _to_text(pattern)
    elif dialect == "duckdb" or isinstance(like.parent, exp.Escape):
        pattern.replace(exp.Literal.string(text))
    else:
        pattern.replace(exp.Literal.string(text.replace("\\", "\\\\")))
    if dialect == "mysql":  # It has no ILIKE, and a column's collation may heed case.
        like.set("this", exp.Lower(this=like.this))
        like.set("expression", exp.Lower(this=like.expression))
    else:
        like.replace(exp.ILike(**like.args))


def _calculate(call: exp.Expr, dialect: Dialect) -> None:
    _to_number(_argument(call), dialect)
    if isinstance(call, exp.Round) and dialect == "postgres":  # It rounds no float to places.
        call.set("this", exp.cast(call.this, "decimal"))
    elif isinstance(call, exp.Avg) and dialect == "mysql" and kind_of(call.this) == "integer":
        # Its mean of integers has only four decimal places.
        _argument(call).replace(exp.cast(_argument(call), "double"))


def _divide(division: exp.Div, dialect: Dialect) -> None:
    """Two integers give an integer, and a zero divisor gives NULL."""
    left, right = division.left, division.right
    is_whole = kind_of(division) == "integer"
    if dialect != "mysql" and not (right.is_number and float(right.sql())):
        right = exp.Nullif(this=right, expression=exp.Literal.number(0))
    if is_whole:
        division.replace(exp.IntDiv(this=left, expression=right))
    else:
        division.replace(exp.Div(this=left, expression=right, typed=dialect == "postgres"))


def _cast(cast: exp.Cast, dialect: Dialect) -> None:
    """SQLite's REAL has double precision, and its INTEGER cuts off where others round."""
    if kind_of(cast) not in NUMBERS:
        return
    _to_number(cast.this, dialect)
    if kind_of(cast) == "real":
        cast.set("to", exp.DataType.build("double"))
    elif kind_of(cast.this) == "real":
        truncate = "TRUNCATE(x, 0)" if dialect == "mysql" else "TRUNC(x)"
        cast.set("this", template(truncate, dialect, x=cast.this))


def _is_condition(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.Where | exp.Having | exp.Connector | exp.Not | exp.Join)


def _argument(call: exp.Expr) -> exp.Expr:
    return call.this.expressions[0] if isinstance(call.this, exp.Distinct) else call.this


def _to_text(node: exp.Expr) -> None:
    if kind_of(node) not in ("text", "unknown"):
        node.replace(as_text(node))


def _to_number(node: exp.Expr, dialect: Dialect) -> None:
    """A text counts as the number that it begins with, or else as 0."""
    kind = kind_of(node)
    if kind == "boolean":
        node.replace(exp.cast(node, "int"))
    elif kind in ("text", "label", "date") and dialect != "mysql":  # It does so by itself.
        text = node if kind == "text" else as_text(node)
        sql = f"CASE WHEN x IS NOT NULL THEN COALESCE({_LEADING_NUMBER[dialect]}, 0) END"
        _replace(node, template(sql, dialect, x=text), "real")


def _replace(node: exp.Expr, new: exp.Expr, kind: Kind) -> None:
    new.meta["kind"] = kind
    node.replace(new)
