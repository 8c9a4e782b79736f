"""The paper's error classes (Tables 21 and 23), assigned by rule. An answer can have several."""

import re
from collections import Counter
from difflib import get_close_matches

import sqlglot
from sqlglot import exp

from compress.data.example import Example
from compress.db.database import Database
from compress.db.sqlite.queries import QueryError
from compress.records.scores import ErrorClass
from compress.scoring.exact_match.parsing import is_readable

_KEYWORDS = [
    "select",
    "distinct",
    "from",
    "as",
    "join",
    "on",
    "where",
    "and",
    "or",
    "not",
    "in",
    "like",
    "between",
    "is",
    "null",
    "group",
    "by",
    "having",
    "order",
    "asc",
    "desc",
    "limit",
    "union",
    "all",
    "intersect",
    "except",
    "exists",
    "left",
    "inner",
    "count",
    "sum",
    "avg",
    "min",
    "max",
]
_CLAUSES = frozenset(("select", "from", "join", "on", "where", "group", "having", "order", "limit"))
_STRING = re.compile(r"""'[^']*'|"[^"]*\"""")
_WORD = re.compile(r"[^\W\d]\w*")
_ALIAS = re.compile(r"t\d+")
_ENDLESS = re.compile(r"(\S{2,}?)\1{5}|(\S)\2{11}")
_OPERATOR = r"(?:[<>!]=|[<>=]|\b(?:and|or|like|between)\b)"
_STRAY_OPERATOR = re.compile(rf"{_OPERATOR}\s+{_OPERATOR}|{_OPERATOR}\s*$")
_ALIKE = 0.75


def classify(example: Example, sql: str, right: bool) -> list[ErrorClass]:
    """`right` says whether the answer gives the gold rows."""
    try:
        Database(example.database).run(f"EXPLAIN {sql}", max_rows=0)
    except QueryError as error:
        return sorted(_invalid(example, sql, str(error)))
    if not is_readable(sql) or not is_readable(example.query):
        return ["C3" if right else "C2"]
    try:
        gold, own = (sqlglot.parse_one(query, read="sqlite") for query in (example.query, sql))
    except (sqlglot.errors.SqlglotError, RecursionError):
        return ["C3" if right else "C2"]
    if right:
        return ["J0" if _count(own, exp.Join) > _count(gold, exp.Join) else "C3"]
    return sorted(_mistaken(_names(example), gold, own)) or ["C2"]


def _invalid(example: Example, sql: str, message: str) -> set[ErrorClass]:
    bare, names = _STRING.sub("0", sql).lower(), _names(example)
    found = set[ErrorClass]()
    if bare.count("(") != bare.count(")") or re.search("['\"]", bare):
        found.add("A0")
    if _ENDLESS.search(bare):
        return found | {"A2"}
    if "ambiguous column" in message:
        return found | {"J1"}
    asked = set(_WORD.findall(f"{example.question} {_literals(example.query)}".lower()))
    if missing := re.search(r"no such (column|table): (?:(\S+)\.)?(\S+)\.$", message.lower()):
        kind, owner, name = missing.groups()
        if owner and not re.search(rf"\b(as|from|join) {re.escape(owner)}\b", bare):
            return found | {"B2"}
        if name in names:  # It exists, but not in that table.
            return found | {"N2"}
        if kind == "column" and re.search(rf"(=|like) {re.escape(name)}\b", bare) and name in asked:
            return found | {"C0"}
        return found | {"C1" if get_close_matches(name, names, 1, _ALIKE) else "N0"}
    known = {*_KEYWORDS, *names}
    strangers = [w for w in _WORD.findall(bare) if w not in known and not _ALIAS.fullmatch(w)]
    for word in strangers:
        if re.match(r"t\d", word):
            found.add("B2")
        elif word not in asked and get_close_matches(word, _KEYWORDS, 1, _ALIKE):
            found.add("A1")
        elif re.search(rf"(select|distinct|from|join|by|,|\(|\.) ?{re.escape(word)}\b", bare):
            found.add("C1" if get_close_matches(word, names, 1, _ALIKE) else "N0")
        elif "A0" not in found:
            found.add("C0")
    near = re.search(r'near "(.+)": syntax error', message)
    if _STRAY_OPERATOR.search(bare) or (near and not found and _between_operands(bare, near[1])):
        found.add("B3")
    return found or {"B0"}


def _between_operands(bare: str, token: str) -> bool:
    """Whether a condition has two operands with nothing between them."""
    operand = r"0" if token[0] in "'\"" else re.escape(token.lower())
    inside = re.search(rf"\b(where|having|on|and|or) (not )?\S+ {operand}(\s|$)", bare)
    return bool(inside) and token.lower() not in _CLAUSES


def _mistaken(names: set[str], gold: exp.Expr, own: exp.Expr) -> set[ErrorClass]:
    def kinds(tree: exp.Expr, *classes: type[exp.Expr]) -> Counter[object]:
        return Counter(
            (type(node), bool(node.args.get("desc")))
            for node in tree.find_all(*classes)
            if not node.find_ancestor(exp.Join)
        )

    def nodes(tree: exp.Expr) -> set[str]:
        found = tree.find_all(exp.Column, exp.Table)
        return {
            n.name.lower()
            for n in found
            if not n.find_ancestor(exp.Join) or isinstance(n, exp.Table)
        } & names

    def values(tree: exp.Expr) -> set[str]:
        # Spider writes strings in double quotes, which sqlglot reads as names.
        quoted = (n for n in tree.find_all(exp.Column) if n.name.lower() not in names)
        return {node.name for node in (*tree.find_all(exp.Literal), *quoted)}

    def stars(tree: exp.Expr) -> int:
        return sum(isinstance(star.parent, exp.Select) for star in tree.find_all(exp.Star))

    shaping = (
        exp.Predicate,
        exp.Connector,
        exp.Not,
        exp.Ordered,
        exp.Limit,
        exp.Group,
        exp.SetOperation,
    )
    conditions = kinds(gold, *shaping) != kinds(own, *shaping)
    rules: dict[ErrorClass, bool] = {
        "S0": kinds(gold, exp.AggFunc) != kinds(own, exp.AggFunc),
        "S1": conditions,
        "S2": not conditions and values(gold) != values(own),
        "N1": stars(own) > stars(gold),
        "N2": bool(nodes(own) - nodes(gold)),
    }
    return {name for name, applies in rules.items() if applies}


def _names(example: Example) -> set[str]:
    return {example.schema.name(*place).lower() for place in example.schema.places}


def _literals(query: str) -> str:
    return " ".join(_STRING.findall(query))


def _count(tree: exp.Expr, kind: type[exp.Expr]) -> int:
    return len(list(tree.find_all(kind)))
