"""Says what SQLite leaves unsaid about groups: which row a bare column is from, and how ties go."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from compress.db.results import QueryError
from compress.db.source import Dialect
from compress.db.sql.binding import Binder
from compress.db.sql.names import order_terms, sources, template
from compress.db.sql.types import NUMBERS, kind_of

_ANY_ROW = {"postgres": "(ARRAY_AGG(x))[1]", "duckdb": "FIRST(x)", "mysql": "MIN(x)"}
_EXTREME_ROW = {
    "postgres": "(ARRAY_AGG(x ORDER BY y {direction} NULLS LAST))[1]",
    "duckdb": "FIRST(x ORDER BY y {direction} NULLS LAST)",
    "mysql": "SUBSTRING_INDEX(GROUP_CONCAT(x ORDER BY y IS NULL, y {direction} "
    "SEPARATOR '\x1f'), '\x1f', 1)",
}

_ColumnKey = tuple[int, str]
"""The number of a source, and the name of a column."""


def complete_grouping(select: exp.Select, binder: Binder, dialect: Dialect) -> None:
    _order_distinct_rows(select, binder)
    keys = _group_keys(select)
    if not keys and not aggregates(select):
        _break_ties_by_primary_key(select, binder, dialect)
        return
    if select.is_star:
        binder.expand_stars(select)
    _break_ties_by_group(select, keys, binder)
    determined = _determined_columns(select, keys, binder)
    extremes = [call for call in aggregates(select) if isinstance(call, exp.Min | exp.Max)]
    extreme = extremes[-1].copy() if extremes else None
    for column in list(_bare_columns(select, keys)):
        if _key(column) not in determined:
            _take_from_one_row(column, extreme, dialect)
        elif not _is_among(column, _group_keys(select)):
            select.group_by(column.copy(), copy=False)


def aggregates(select: exp.Select) -> list[exp.Expr]:
    return [
        node
        for part in _parts_after_grouping(select)
        for node in part.walk(prune=lambda node: isinstance(node, exp.Query))
        if _is_aggregate(node)
    ]


def _is_aggregate(node: exp.Expr) -> bool:
    is_scalar = isinstance(node, exp.Min | exp.Max) and bool(node.expressions)
    return isinstance(node, exp.AggFunc) and not (is_scalar or isinstance(node.parent, exp.Window))


def _parts_after_grouping(select: exp.Select) -> list[exp.Expr]:
    return [*select.expressions, *filter(None, map(select.args.get, ("having", "order")))]


def _group_keys(select: exp.Select) -> list[exp.Expr]:
    group = select.args.get("group")
    return list(group.expressions) if group else []


def _key(column: exp.Expr) -> _ColumnKey:
    return column.meta["source"], column.name


def _is_among(node: exp.Expr, others: Sequence[exp.Expr]) -> bool:
    """`t1.name` is `name`, where both mean one column."""
    if isinstance(node, exp.Column) and not node.is_star:
        return _key(node) in [_key(other) for other in others if isinstance(other, exp.Column)]
    return node in others


def _bare_columns(select: exp.Select, keys: list[exp.Expr]) -> Iterator[exp.Column]:
    """Its own that are neither in an aggregate nor in a group key."""
    own = {source.meta["source"] for source in sources(select)}

    def is_settled(node: exp.Expr) -> bool:
        return _is_aggregate(node) or isinstance(node, exp.Filter) or _is_among(node, keys)

    for part in _parts_after_grouping(select):
        for node in part.walk(prune=is_settled):
            if isinstance(node, exp.Column) and node.meta["source"] in own and not is_settled(node):
                yield node


def _determined_columns(
    select: exp.Select, keys: list[exp.Expr], binder: Binder
) -> set[_ColumnKey]:
    """Those with one value in each group, by the primary keys and the joins' equalities."""
    implications = [({one}, {other}) for one, other in _equal_columns(select)]
    for source in sources(select):
        if primary_key := binder.primary_key(source):
            implications.append(
                (set(map(_key, primary_key)), set(map(_key, binder.columns(source))))
            )
    determined = {_key(key) for key in keys if isinstance(key, exp.Column)}
    for _ in implications:
        for given, implied in implications:
            if given <= determined:
                determined |= implied
    return determined


def _equal_columns(select: exp.Select) -> Iterator[tuple[_ColumnKey, _ColumnKey]]:
    """Both ways round."""
    where = select.args.get("where")
    conditions = [join.args.get("on") for join in select.args.get("joins") or [] if not join.side]
    for condition in filter(None, [*conditions, where and where.this]):
        for term in condition.flatten() if isinstance(condition, exp.And) else [condition]:
            if isinstance(term, exp.EQ):
                left, right = term.left, term.right
                if isinstance(left, exp.Column) and isinstance(right, exp.Column):
                    yield from [(_key(left), _key(right)), (_key(right), _key(left))]


def _take_from_one_row(column: exp.Column, extreme: exp.Expr | None, dialect: Dialect) -> None:
    """Beside a MIN or a MAX, SQLite takes the row that has it, and otherwise any of the group's."""
    if extreme is None or isinstance(extreme.this, exp.Distinct):
        value = template(_ANY_ROW[dialect], dialect, x=column)
    else:
        sql = _EXTREME_ROW[dialect].format(direction="DESC" if isinstance(extreme, exp.Max) else "")
        if dialect == "mysql" and kind_of(column) in NUMBERS:
            sql = f"({sql} + 0)"
        value = template(sql, dialect, x=column, y=extreme.this)
    if isinstance(column.parent, exp.Select):
        value = exp.Alias(this=value, alias=column.this.copy())
    column.replace(value)


def _order_distinct_rows(select: exp.Select, binder: Binder) -> None:
    """Only SQLite orders DISTINCT rows by what they do not show. Groups can be ordered so."""
    terms = order_terms(select)
    if not select.args.get("distinct") or not terms:
        return
    binder.expand_stars(select)
    results = [item.unalias() for item in select.expressions]
    limit = select.args.get("limit")
    if limit and limit.expression.name == "1" and not select.args.get("offset"):
        select.set("distinct", None)
    elif not all(_is_among(term.this, results) for term in terms):
        if _group_keys(select) or aggregates(select):
            raise QueryError("it orders distinct groups by what they do not show")
        select.set("distinct", None)
        select.group_by(*(result.copy() for result in results), copy=False)


def _break_ties_by_group(select: exp.Select, keys: list[exp.Expr], binder: Binder) -> None:
    """SQLite meets groups in the order of their keys, and keeps it among equals. Given as many keys
    as ORDER BY has terms, it sorts each in its term's direction, unless they are indexed."""
    terms = order_terms(select)
    if select.args.get("distinct") or not keys or not (terms or select.args.get("limit")):
        return
    descending = [bool(term.args.get("desc")) for term in terms]
    indexed = [column for source in sources(select) for column in binder.primary_key(source)[:1]]
    if len(keys) != len(terms) or _is_among(keys[0], indexed):
        descending = [False] * len(keys)
    for key, desc in zip(keys, descending, strict=True):
        _add_term(select, key, desc, nulls_first=not desc)


def _break_ties_by_primary_key(select: exp.Select, binder: Binder, dialect: Dialect) -> None:
    """SQLite keeps equals in the order of their rows, which is mostly that of their keys."""
    if select.args.get("distinct") or not order_terms(select):
        return
    for source in sources(select):
        for column in binder.primary_key(source, qualified=len(sources(select)) > 1):
            # A key has no NULL, so the dialect's own place for them will do.
            _add_term(select, column, desc=False, nulls_first=dialect == "mysql")


def _add_term(select: exp.Select, key: exp.Expr, desc: bool, nulls_first: bool) -> None:
    if not _is_among(key, [term.this for term in order_terms(select)]):
        term = exp.Ordered(this=key.copy(), desc=desc or None, nulls_first=nulls_first)
        select.order_by(term, copy=False)
