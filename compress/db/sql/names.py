"""Names in a syntax tree: how a dialect must spell them, and which are a query's own."""

import re
from collections.abc import Iterator
from functools import cache

import sqlglot
from sqlglot import exp

from compress.db.catalog import Relation
from compress.db.source import Dialect


def identifier(name: str, dialect: Dialect) -> exp.Identifier:
    """In quotes where the dialect would read another name, or a keyword, without them."""
    plain = r"[a-z_][a-z0-9_]*" if dialect == "postgres" else r"[A-Za-z][A-Za-z0-9_]*"
    quoted = not re.fullmatch(plain, name) or name.lower() in _keywords(dialect)
    return exp.Identifier(this=name, quoted=quoted)


def table_node(relation: Relation, dialect: Dialect) -> exp.Table:
    """With its namespace, if it has one."""
    namespace = identifier(relation.namespace, dialect) if relation.namespace else None
    return exp.Table(this=identifier(relation.name, dialect), db=namespace)


def cte_named_by(table: exp.Table) -> exp.CTE | None:
    """The common table expression that a name in FROM means, if it means one."""
    if table.db:
        return None
    path = list(ancestors(table))
    for node in path:
        if clause := node.args.get("with_"):
            for cte in clause.expressions:
                if not clause.recursive and any(cte is inner for inner in path):
                    break  # It sees only those before it.
                if cte.alias.lower() == table.name.lower():
                    return cte
    return None


def ancestors(node: exp.Expr) -> Iterator[exp.Expr]:
    """The nearest first."""
    while node.parent:
        node = node.parent
        yield node


def sources(select: exp.Select) -> list[exp.Expr]:
    """The tables and subqueries of its FROM clause."""
    clauses = [select.args.get("from_"), *(select.args.get("joins") or [])]
    return [clause.this for clause in clauses if clause]


def order_terms(query: exp.Expr) -> list[exp.Ordered]:
    order = query.args.get("order")
    return order.expressions if order else []


def template(sql: str, dialect: Dialect, **parts: exp.Expr) -> exp.Expr:
    """An expression in a dialect, with the `parts` in place of the columns of their names."""

    def filled(node: exp.Expr) -> exp.Expr:
        return parts[node.name].copy() if isinstance(node, exp.Column) else node

    return sqlglot.parse_one(sql, dialect).transform(filled)


@cache
def _keywords(dialect: Dialect) -> frozenset[str]:
    """A word too many costs only a pair of quotes. DuckDB's reserved words are PostgreSQL's."""
    reserving = sqlglot.Dialect.get_or_raise("mysql" if dialect == "mysql" else "duckdb")
    tokenizer = sqlglot.Dialect.get_or_raise(dialect).tokenizer_class
    words = {*reserving.generator_class.RESERVED_KEYWORDS, *tokenizer.KEYWORDS} - {"NAME"}
    return frozenset(word.lower() for word in words)
