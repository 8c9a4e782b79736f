"""The paper's error classes (Tables 21 and 23), assigned by rule. An answer can have several.

`compress.records.scores.ERROR_CLASSES` says what each code means.
"""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches

import sqlglot
from sqlglot import exp

from compress.data.example import Example
from compress.db.database import Database
from compress.db.dialect import CLAUSES, STRING
from compress.db.results import QueryError
from compress.records.scores import ErrorClass
from compress.scoring.exact_match.grammar import SPIDER_KEYWORDS
from compress.scoring.exact_match.names import lowercase_names
from compress.scoring.exact_match.parsing import is_readable

_COMMON_KEYWORDS = SPIDER_KEYWORDS | {"all", "exists", "inner", "left", "null"}
"""Those that a model may have meant by a word that resembles one. Among all of SQLite's, plain
words such as "other" and "value" would pass for misspelled keywords."""
_WORD = re.compile(r"[^\W\d]\w*")
_ALIAS = re.compile(r"t\d+")
_ENDLESS = re.compile(r"(\S{2,}?)\1{5}|(\S)\2{11}")
"""A fragment six times in a row, or a character twelve times."""
_OPERATOR = r"(?:[<>!]=|[<>=]|\b(?:and|or|like|between)\b)"
_STRAY_OPERATOR = re.compile(rf"{_OPERATOR}\s+{_OPERATOR}|{_OPERATOR}\s*$")
_MIN_SIMILARITY = 0.75
_CONDITIONS_AND_ORDER = (
    exp.Predicate,
    exp.Connector,
    exp.Not,
    exp.Ordered,
    exp.Limit,
    exp.Group,
    exp.SetOperation,
)


def classify(example: Example, sql: str, right: bool) -> list[ErrorClass]:
    """Assigns error classes to a prediction. `right` says whether it gives the gold rows."""
    try:
        Database(example.database).check(sql)
    except QueryError as error:
        return sorted(_classify_invalid(example, sql, str(error)))
    unexplained: list[ErrorClass] = ["C3" if right else "C2"]
    if not is_readable(sql) or not is_readable(example.query):
        return unexplained
    try:
        gold = sqlglot.parse_one(example.query, read="sqlite")
        predicted = sqlglot.parse_one(sql, read="sqlite")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return unexplained
    if right:
        return ["J0"] if _count_joins(predicted) > _count_joins(gold) else unexplained
    return sorted(_classify_wrong(gold, predicted, lowercase_names(example.schema))) or unexplained


def _classify_invalid(example: Example, sql: str, message: str) -> set[ErrorClass]:
    """Classifies SQL that SQLite refuses, from its text and SQLite's `message`."""
    # Each string becomes the operand 0, so that no rule looks inside one.
    masked = STRING.sub("0", sql).lower()
    names = lowercase_names(example.schema)
    classes = set[ErrorClass]()
    if masked.count("(") != masked.count(")") or re.search("['\"]", masked):
        classes.add("A0")
    if _ENDLESS.search(masked):
        return classes | {"A2"}
    if "ambiguous column" in message:
        return classes | {"J1"}

    gold_strings = " ".join(STRING.findall(example.query))
    question_words = set(_WORD.findall(f"{example.question} {gold_strings}".lower()))
    if missing := re.search(r"no such (column|table): (?:(\S+)\.)?(\S+)\.$", message.lower()):
        kind, qualifier, name = missing.groups()
        if qualifier and not re.search(rf"\b(as|from|join) {re.escape(qualifier)}\b", masked):
            return classes | {"B2"}
        if name in names:  # It exists, but not in that table.
            return classes | {"N2"}
        is_compared = re.search(rf"(=|like) {re.escape(name)}\b", masked)
        if kind == "column" and is_compared and name in question_words:
            return classes | {"C0"}
        return classes | {_classify_unknown_name(name, names)}

    for word in _WORD.findall(masked):
        if word in _COMMON_KEYWORDS or word in names or _ALIAS.fullmatch(word):
            continue
        if re.match(r"t\d", word):
            classes.add("B2")
        elif word not in question_words and _resembles(word, _COMMON_KEYWORDS):
            classes.add("A1")
        elif re.search(rf"(select|distinct|from|join|by|,|\(|\.) ?{re.escape(word)}\b", masked):
            classes.add(_classify_unknown_name(word, names))
        elif "A0" not in classes:
            classes.add("C0")
    near = re.search(r'near "(.+)": syntax error', message)
    lacks_operator = near and not classes and _follows_operand(masked, near[1])
    if lacks_operator or _STRAY_OPERATOR.search(masked):
        classes.add("B3")
    return classes or {"B0"}


def _classify_unknown_name(name: str, names: set[str]) -> ErrorClass:
    """Misspelled if it resembles a name in the schema, and otherwise invented."""
    return "C1" if _resembles(name, names) else "N0"


def _resembles(word: str, candidates: Iterable[str]) -> bool:
    return bool(get_close_matches(word, candidates, n=1, cutoff=_MIN_SIMILARITY))


def _follows_operand(masked: str, token: str) -> bool:
    """Whether the token is a condition's second operand, with no operator after the first."""
    operand = r"0" if token[0] in "'\"" else re.escape(token.lower())
    inside = re.search(rf"\b(where|having|on|and|or) (not )?\S+ {operand}(\s|$)", masked)
    return bool(inside) and token.lower() not in CLAUSES


def _classify_wrong(gold: exp.Expr, predicted: exp.Expr, names: set[str]) -> set[ErrorClass]:
    """Classifies valid SQL that gives the wrong rows, by how it differs from the gold query."""
    classes = set[ErrorClass]()
    if _count_nodes(gold, exp.AggFunc) != _count_nodes(predicted, exp.AggFunc):
        classes.add("S0")
    if _count_nodes(gold, *_CONDITIONS_AND_ORDER) != _count_nodes(
        predicted, *_CONDITIONS_AND_ORDER
    ):
        classes.add("S1")
    elif _values(gold, names) != _values(predicted, names):
        classes.add("S2")
    if _count_selected_stars(predicted) > _count_selected_stars(gold):
        classes.add("N1")
    if _used_names(predicted, names) - _used_names(gold, names):
        classes.add("N2")
    return classes


def _count_nodes(tree: exp.Expr, *types: type[exp.Expr]) -> Counter[object]:
    """Counts the nodes outside joins, by type and by whether they sort in descending order."""
    return Counter(
        (type(node), bool(node.args.get("desc")))
        for node in tree.find_all(*types)
        if not node.find_ancestor(exp.Join)
    )


def _used_names(tree: exp.Expr, names: set[str]) -> set[str]:
    """The schema's names that the query uses, apart from the columns of join conditions."""
    used = {
        node.name.lower()
        for node in tree.find_all(exp.Column, exp.Table)
        if isinstance(node, exp.Table) or not node.find_ancestor(exp.Join)
    }
    return used & names


def _values(tree: exp.Expr, names: set[str]) -> set[str]:
    # Spider writes strings in double quotes, which sqlglot reads as names.
    quoted = (node for node in tree.find_all(exp.Column) if node.name.lower() not in names)
    return {node.name for node in (*tree.find_all(exp.Literal), *quoted)}


def _count_selected_stars(tree: exp.Expr) -> int:
    return sum(isinstance(star.parent, exp.Select) for star in tree.find_all(exp.Star))


def _count_joins(tree: exp.Expr) -> int:
    return len(list(tree.find_all(exp.Join)))
