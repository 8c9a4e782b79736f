"""Holds a query to the visible tables and columns.

A read-only transaction still lets a query read the system's catalog or a file, or call a function
that runs SQL of its own. So the query is checked, and what runs is written from its tree.
"""

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError
from sqlglot.tokens import TokenType

from compress.db.catalog import Catalog, Relation
from compress.db.results import QueryError
from compress.db.source import Dialect
from compress.db.sql.names import cte_named_by, identifier, table_node, template

MAX_CHARACTERS = 100_000

_QUERY_STARTS = (
    TokenType.SELECT,
    TokenType.WITH,
    TokenType.VALUES,
    TokenType.FROM,
    TokenType.L_PAREN,
)
_WRITING = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock, exp.NextValueFor)
_BEYOND_TABLES = (
    exp.Describe,
    exp.Show,
    exp.Summarize,
    exp.Hint,
    exp.Operator,
    exp.Parameter,
    exp.SessionParameter,
    exp.ReadCSV,
    exp.ReadParquet,
    exp.Dot,  # `schema.f(x)`, and `(x).f`, which PostgreSQL reads as `f(x)`.
)
_PURE_FUNCTIONS = frozenset(
    "age array_to_json cardinality date_part every field find_in_set format isfinite "
    "json_array_length json_build_array json_build_object json_length json_typeof json_unquote "
    "jsonb_agg jsonb_array_length jsonb_build_array jsonb_build_object jsonb_typeof make_date "
    "make_interval makedate mid now octet_length regexp_match row row_to_json std strcmp "
    "time_to_sec timediff to_json to_jsonb unix_timestamp weekday yearweek".split()
)
"""Beside those that sqlglot knows, which are the ones that databases have in common."""
_SQLITE_TABLE_FUNCTIONS = ("json_each", "json_tree")


def guarded(sql: str, catalog: Catalog, max_rows: int) -> str:
    """The query, with a subquery in place of each table that has hidden columns."""
    dialect = catalog.dialect
    try:
        if len(sql) > MAX_CHARACTERS:
            raise QueryError(f"it is over the limit of {MAX_CHARACTERS:,} characters")
        query = _checked(sql, dialect)
        _restrict_tables(query, catalog)
        _limit_rows(query, max_rows)
        if dialect == "mysql":
            _spell_regexps_for_both(query)
        written = query.sql(dialect, comments=False, unsupported_level=ErrorLevel.IGNORE)
        # A string that sqlglot wrote out bare, as it does a unit of time, could say anything.
        if _table_names(_checked(written, dialect)) != _table_names(query):
            raise QueryError("it cannot be checked")
    except ParseError as error:
        near = f" near {error.errors[0]['highlight']!r}" if error.errors else ""
        raise QueryError(f"The query failed: it is not {dialect} SQL{near}.") from error
    except (SqlglotError, RecursionError, UnicodeError) as error:
        raise QueryError(f"The query failed: it cannot be read as {dialect} SQL.") from error
    except QueryError as error:
        raise QueryError(f"The query failed: {error}.") from None
    return written


def _checked(sql: str, dialect: Dialect) -> exp.Expr:
    if b"\0" in sql.encode():
        raise QueryError("it holds a null character")
    reader = sqlglot.Dialect.get_or_raise(dialect)
    tokens = reader.tokenize(sql)
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise QueryError("it selects nothing")
    if any(token.token_type == TokenType.SEMICOLON for token in tokens):
        raise QueryError("only one statement can run at a time")
    if tokens[0].token_type not in _QUERY_STARTS:
        raise QueryError("only reading is allowed")
    (query,) = reader.parser().parse(tokens, sql)
    if not isinstance(query, exp.Query | exp.Values) or query.find(*_WRITING):
        raise QueryError("only reading is allowed")
    for node in query.walk():
        if not _is_allowed(node, dialect):
            is_call = isinstance(node, exp.Anonymous | exp.AnonymousAggFunc)
            what = f"the function {node.name}" if is_call else node.sql(dialect)[:60]
            raise QueryError(f"{what} is not allowed, since it may read more than the tables")
    return query


def _is_allowed(node: exp.Expr, dialect: Dialect) -> bool:
    if isinstance(node, exp.Table) and not isinstance(node.this, exp.Identifier):
        return dialect == "sqlite" and node.this.name.lower() in _SQLITE_TABLE_FUNCTIONS
    if isinstance(node, exp.From | exp.Join | exp.Lateral):
        return isinstance(node.this, exp.Table | exp.Subquery | exp.Values | exp.Lateral)
    if isinstance(node, exp.In):  # SQLite's `x IN table`.
        return not node.args.get("field")
    if isinstance(node, exp.Anonymous | exp.AnonymousAggFunc):
        return dialect == "sqlite" or node.name.lower() in _PURE_FUNCTIONS
    return not isinstance(node, _BEYOND_TABLES)


def _named_tables(query: exp.Expr) -> list[exp.Table]:
    return [table for table in query.find_all(exp.Table) if isinstance(table.this, exp.Identifier)]


def _table_names(query: exp.Expr) -> list[tuple[str, str]]:
    return sorted((table.db, table.name) for table in _named_tables(query))


def _restrict_tables(query: exp.Expr, catalog: Catalog) -> None:
    """Each table gets its namespace, and each common table expression a name that no table has.
    So if the database resolves a name otherwise than this does, the query only fails."""
    dialect = catalog.dialect
    tables = [(table, cte_named_by(table)) for table in _named_tables(query)]
    for number, cte in enumerate(query.find_all(exp.CTE), 1):
        cte.args["alias"].set("this", identifier(f"compress_cte_{number}", dialect))
    for table, meant in tables:
        alias = table.args.get("alias") or exp.TableAlias(this=table.this.copy())
        if meant:
            table.set("this", identifier(meant.alias, dialect))
            table.set("alias", alias)
            continue
        relation = _relation(table, catalog)
        real = table_node(relation, dialect)
        if relation.narrowed:
            columns = [exp.Column(this=identifier(name, dialect)) for name in relation.types]
            visible = exp.select(*columns).from_(real)
            table.replace(exp.Subquery(this=visible, alias=alias, joins=table.args.get("joins")))
            for column in query.find_all(exp.Column):
                if column.table == table.name:  # A subquery is in no namespace.
                    column.set("db", None)
        else:
            table.set("this", real.this)
            table.set("db", real.args["db"])


def _relation(table: exp.Table, catalog: Catalog) -> Relation:
    """Of those with its name in any case, the one that the database would take."""
    namespace, name = table.db.lower(), table.name
    if catalog.dialect == "postgres" and not table.this.quoted:
        name = name.lower()
    candidates = [
        relation
        for relation in catalog.relations.values()
        if relation.name.lower() == name.lower() and namespace in ("", relation.namespace.lower())
    ]
    if table.catalog or not candidates:
        raise QueryError(f"no such table: {'.'.join(part.name for part in table.parts)}")
    return min(candidates, key=lambda r: (r.namespace != catalog.default_namespace, r.name != name))


def _spell_regexps_for_both(query: exp.Expr) -> None:
    """sqlglot writes `x REGEXP y` as a call of REGEXP_LIKE, which MariaDB lacks."""
    for test in list(query.find_all(exp.RegexpLike)):
        if not test.args.get("flag"):
            test.replace(template("(REGEXP_INSTR(x, y) > 0)", "mysql", x=test.left, y=test.right))


def _limit_rows(query: exp.Expr, max_rows: int) -> None:
    """So that the database does not work out the rows that will not be read."""
    if not isinstance(query, exp.Select | exp.SetOperation):
        return
    limit = query.args.get("limit")
    count = limit.expression if isinstance(limit, exp.Limit) else None
    is_plain = limit and not limit.args.get("limit_options")
    if not limit or (is_plain and count and count.is_int and count.to_py() > max_rows):
        query.limit(max_rows, copy=False)
