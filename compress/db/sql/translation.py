"""The model's SQL, which is SQLite's, as another database must have it to give the same rows."""

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from compress.db.catalog import Catalog
from compress.db.results import QueryError
from compress.db.sql.binding import Binder
from compress.db.sql.coercion import coerce
from compress.db.sql.grouping import aggregates, complete_grouping
from compress.db.sql.names import sources


def translate(sql: str, catalog: Catalog) -> str:
    """For a query that SQLite compiles. It is a `QueryError` if the dialect cannot say the same."""
    dialect, binder = catalog.dialect, Binder(catalog)
    try:
        query = sqlglot.parse_one(sql, "sqlite")
        if function := query.find(exp.Anonymous):
            raise QueryError(f"only SQLite has the function {function.name}")
        binder.bind(query)
        for subquery in list(query.find_all(exp.Subquery)):
            _keep_first_row(subquery)
        coerce(query, dialect)
        for select in reversed(list(query.find_all(exp.Select))):
            _move_early_conditions(select)
            complete_grouping(select, binder, dialect)
        if dialect == "mysql":
            _wrap_limited_lists(query)
        return query.sql(dialect, unsupported_level=ErrorLevel.RAISE)
    except (QueryError, SqlglotError, RecursionError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise QueryError(f"The SQL cannot be put in the {dialect} dialect: {reason}.") from error


def _keep_first_row(subquery: exp.Subquery) -> None:
    """Where one value is wanted, SQLite takes the first of many, and others refuse them."""
    query = subquery.this
    wants_rows = subquery.arg_key == "query" or isinstance(
        subquery.parent,
        exp.From | exp.Join | exp.Exists | exp.Subquery | exp.CTE | exp.SetOperation,
    )
    if wants_rows or not isinstance(query, exp.Select | exp.SetOperation):
        return
    has_one_row = (
        isinstance(query, exp.Select) and aggregates(query) and not query.args.get("group")
    )
    if not has_one_row:
        query.limit(1, copy=False)


def _move_early_conditions(select: exp.Select) -> None:
    """SQLite lets an ON clause use a table that is joined later. In WHERE, it means the same."""
    numbers = [source.meta["source"] for source in sources(select)]
    for position, join in enumerate(select.args.get("joins") or [], 2):
        condition = join.args.get("on")
        columns = condition.find_all(exp.Column) if condition else []
        if not join.side and any(c.meta["source"] in numbers[position:] for c in columns):
            select.where(condition, copy=False)
            join.set("on", exp.true())


def _wrap_limited_lists(query: exp.Expr) -> None:
    """MySQL takes no LIMIT in the subquery of an IN, but does in a subquery of that."""
    for test in list(query.find_all(exp.In)):
        subquery = test.args.get("query")
        if subquery and subquery.this.args.get("limit"):
            subquery.set("this", exp.select("*").from_(subquery.this.subquery("limited")))
