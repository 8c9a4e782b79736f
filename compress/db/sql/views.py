"""Whether a view can show what the annotations hide. In doubt, it can."""

import re

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from compress.db.catalog import Catalog, Relation

_QUOTES = re.compile(r"""["'`\[\]]""")
_EVERY_COLUMN = re.compile(r"(select|distinct|all|[,./])\s*\*|\bnatural\b|\bcolumns\s*\(")


def reads_hidden(view: Relation, whole: Catalog, visible: Catalog) -> bool:
    """By the words of its definition, since a database can hold more than a parser reads."""
    if view.definition is None:
        return False
    text = _plain(view.definition)

    def mentions(name: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(_plain(name))}(?!\w)", text))

    for key, relation in whole.relations.items():
        shown = visible.relations.get(key)
        hidden_columns = relation.types.keys() - (shown.types.keys() if shown else set())
        is_itself = (relation.namespace, relation.name) == (view.namespace, view.name)
        if is_itself or not hidden_columns or not mentions(relation.name):
            continue
        if not shown or any(map(mentions, hidden_columns)) or _EVERY_COLUMN.search(text):
            return True
        if whole.dialect == "duckdb" and _selects_whole_rows(view.definition):
            return True
    return not text


def _plain(text: str) -> str:
    return " ".join(_QUOTES.sub(" ", text.lower()).split())


def _selects_whole_rows(definition: str) -> bool:
    """In DuckDB, a table's name alone stands for all of its columns."""
    try:
        tree = sqlglot.parse_one(definition, "duckdb")
    except SqlglotError:
        return True
    tables = {table.alias_or_name.lower() for table in tree.find_all(exp.Table)}
    return any(column.name.lower() in tables for column in tree.find_all(exp.Column))
