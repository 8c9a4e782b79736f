"""The kinds of value that a strict database tells apart, and the kind of an expression."""

from functools import lru_cache
from typing import Literal

from sqlglot import exp
from sqlglot.errors import SqlglotError

from compress.db.source import Dialect

Kind = Literal["text", "label", "integer", "real", "date", "boolean", "other", "unknown"]
"""A label, such as an enum's, reads as text but has a type of its own."""

NUMBERS = ("integer", "real")
ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.IntDiv)
_INTEGERS = (exp.Count, exp.Length, exp.StrPosition, exp.IntDiv)
_TEXTS = (exp.DPipe, exp.Lower, exp.Upper, exp.Substring, exp.Trim, exp.TimeToStr, exp.GroupConcat)
_AS_FIRST_ARGUMENT = (exp.Alias, exp.Paren, exp.Neg, exp.Abs, exp.Min, exp.Max, exp.Sum)


@lru_cache(1024)
def kind_of_type(declared: str, dialect: Dialect) -> Kind:
    name = declared.upper()
    if name.startswith(("ENUM", "CITEXT")) and not name.endswith("]"):
        return "label"
    try:
        return _kind_of_data_type(exp.DataType.build(name, dialect=dialect))
    except (SqlglotError, ValueError):  # A type of the user's own, or none.
        return "other" if declared else "unknown"


def kind_of(node: exp.Expr) -> Kind:
    """Columns have theirs from `binding`."""
    if kind := node.meta.get("kind"):
        return kind
    if isinstance(node, exp.Literal):
        return "text" if node.is_string else "integer" if node.is_int else "real"
    if isinstance(node, exp.Cast):
        return _kind_of_data_type(node.to)
    if isinstance(node, exp.Query):
        return kind_of(node.selects[0])
    if isinstance(node, exp.Distinct):
        return kind_of(node.expressions[0])
    if isinstance(node, _INTEGERS):
        return "integer"
    if isinstance(node, _TEXTS):
        return "text"
    if isinstance(node, exp.Avg | exp.Round):
        return "real"
    if isinstance(node, exp.Date | exp.CurrentDate | exp.CurrentTimestamp):
        return "date"
    if isinstance(node, (*_AS_FIRST_ARGUMENT, exp.Coalesce, exp.Nullif)):
        return kind_of(node.this)
    if isinstance(node, ARITHMETIC):
        return "integer" if kind_of(node.left) == kind_of(node.right) == "integer" else "real"
    return "unknown"


def as_text(node: exp.Expr) -> exp.Expr:
    return exp.Cast(this=node.copy(), to=exp.DataType.build("text"))


def _kind_of_data_type(parsed: exp.DataType) -> Kind:
    if parsed.is_type(*exp.DataType.TEXT_TYPES, "mediumtext", "longtext", "tinytext", "bpchar"):
        return "text"
    if parsed.is_type("bit"):
        return "other"
    if parsed.is_type(*exp.DataType.INTEGER_TYPES, "serial", "bigserial", "smallserial", "year"):
        return "integer"
    if parsed.is_type(*exp.DataType.REAL_TYPES):
        return "real"
    if parsed.is_type(*exp.DataType.TEMPORAL_TYPES):
        return "date"
    return "boolean" if parsed.is_type("boolean") else "other"
