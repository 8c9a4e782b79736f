"""A script of DDL, such as a dump: a schema without values."""

import re
import warnings
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokens import Token, TokenType

from compress.db.catalog import Catalog, Reference, Relation, build_catalog
from compress.db.engines.typed import TypedEngine
from compress.db.results import QueryError, Version, file_version
from compress.db.schema import Schema
from compress.db.sql.types import Kind
from compress.errors import CompressError, CompressWarning
from compress.records.base import read_text

MAX_BYTES = 8 << 20

_NOT_SQL = re.compile(r"^COPY [^\n]* FROM stdin;\n.*?^\\\.$|^\\[a-z][^\n]*", re.M | re.S)
"""The rows and the psql commands of a PostgreSQL dump."""
_CREATE = re.compile(r"CREATE (?:OR REPLACE )?(?:UNLOGGED |FOREIGN |MATERIALIZED )?(TABLE|VIEW) ")
_CHANGE = re.compile(
    r"DROP (TABLE|VIEW) |ALTER TABLE .* (RENAME|DROP COLUMN|PRIMARY KEY|REFERENCES"
    r"|ADD(?! CONSTRAINT| GENERATED| UNIQUE| KEY| INDEX| FULLTEXT| CHECK)) "
)
_DEFAULT_NAMESPACES = {"postgres": "public", "duckdb": "main", "sqlite": "main"}
_DEPTH = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}

_Key = tuple[str, str]
"""A namespace and a name, in lower case."""


@dataclass
class _Draft:
    """A relation as the statements so far have left it."""

    namespace: str
    name: str
    types: dict[str, str] = field(default_factory=dict)
    primary_key: list[str] = field(default_factory=list)
    links: list[tuple[list[str], _Key, list[str]]] = field(default_factory=list)
    """Foreign keys: their columns, the table that they refer to, and any columns named there."""
    definition: str | None = None

    def spelled(self, columns: Sequence[str]) -> list[str]:
        """As they were declared. Those that are gone stay as they are."""
        declared = {name.lower(): name for name in self.types}
        return [declared.get(column.lower(), column) for column in columns]


class Script(TypedEngine):
    def version(self) -> Version:
        return file_version(self.source.file)

    def stream(self, sql: str, seconds: float, batch: int) -> Generator[Sequence[Any]]:
        raise QueryError(
            f"{self.source.label} is a schema without rows, so no query can run on it."
        )

    def tables(
        self, schema: Schema, kinds: Sequence[Kind]
    ) -> Iterator[tuple[int, Relation, dict[int, str]]]:
        return iter(())

    def reflect(self) -> Catalog:
        path, dialect = self.source.file, self.source.dialect
        if path.stat().st_size > MAX_BYTES:
            raise CompressError(
                f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a script. Dump the schema "
                "without the rows."
            )
        text = _NOT_SQL.sub(lambda match: "\n" * match[0].count("\n"), read_text(path))
        reader = _Reader(dialect)
        try:
            reader.read(text)
        except (ParseError, TokenError) as error:
            details = error.errors if isinstance(error, ParseError) else []
            where = f"line {details[0]['line']} of " if details else ""
            raise CompressError(
                f"Cannot read {where}{path} as {dialect} DDL. If it is in another dialect, name "
                "that with --dialect."
            ) from error
        return build_catalog(dialect, self.source.db_id, reader.relations(), reader.default)


class _Reader:
    """Follows the statements that make and change tables, and passes over the rest."""

    def __init__(self, dialect: str) -> None:
        self._dialect = Dialect.get_or_raise(dialect)
        self._folds_case = dialect == "postgres"
        self.default = _DEFAULT_NAMESPACES.get(dialect, "")
        self._drafts: dict[_Key, _Draft] = {}

    def read(self, text: str) -> None:
        for statement in _statements(self._dialect.tokenize(text)):
            words = "".join(f"{token.text.upper()} " for token in statement)
            if " PARTITION OF " in words:
                continue
            created = _CREATE.match(words)
            if created and created[1] == "TABLE":
                self._create(self._parse(_without_options(statement), text))
            elif created:
                try:
                    self._create(self._parse(statement, text))
                except ParseError:
                    message = f"The view at line {statement[0].line} of the script is left out."
                    warnings.warn(f"{message} It cannot be read.", CompressWarning, stacklevel=1)
            elif _CHANGE.match(words):
                self._change(self._parse(statement, text))

    def relations(self) -> Iterator[Relation]:
        for draft in self._drafts.values():
            references = []
            for columns, key, named in draft.links:
                if other := self._drafts.get(key):
                    targets = other.spelled(named or other.primary_key)
                    references += [
                        Reference(column, other.namespace, other.name, target)
                        for column, target in zip(draft.spelled(columns), targets, strict=False)
                        if column in draft.types and target in other.types
                    ]
            primary_key = tuple(draft.spelled(draft.primary_key))
            if not draft.name.lower().startswith("sqlite_"):
                yield Relation(
                    draft.namespace,
                    draft.name,
                    draft.types,
                    primary_key,
                    tuple(references),
                    draft.definition,
                )

    def _parse(self, statement: list[Token], text: str) -> exp.Expr:
        (tree,) = self._dialect.parser().parse(statement, text)
        if tree is None or isinstance(tree, exp.Command):
            raise ParseError.new("unsupported syntax", line=statement[0].line)
        for name in tree.find_all(exp.Identifier):
            if self._folds_case and not name.quoted:
                name.set("this", name.name.lower())
        return tree

    def _create(self, statement: exp.Expr) -> None:
        table = next(statement.this.find_all(exp.Table))
        if statement.args.get("exists") and self._key(table) in self._drafts:
            return
        draft = _Draft(table.db or self.default, table.name)
        if isinstance(statement.this, exp.Schema):
            for item in statement.this.expressions:
                self._add(draft, item)
        if isinstance(query := statement.expression, exp.Query):
            draft.types = draft.types or self._selected(query)
            if statement.args["kind"] == "VIEW":
                draft.definition = query.sql(self._dialect)
        self._drafts[self._key(table)] = draft

    def _selected(self, query: exp.Query) -> dict[str, str]:
        """The columns that a view or `CREATE TABLE AS` gets. Only those of a `*` have a type."""
        types: dict[str, str] = {}
        for item in query.selects:
            if not item.is_star:
                types |= {item.output_name: ""} if item.output_name else {}
                continue
            for table in query.find_all(exp.Table):
                is_meant = item.text("table").lower() in ("", table.alias_or_name.lower())
                if is_meant and (draft := self._drafts.get(self._key(table))):
                    types |= draft.types
        return types

    def _add(self, draft: _Draft, item: exp.Expr) -> None:
        """Adds a column or a constraint."""
        if isinstance(item, exp.Identifier | exp.Literal):
            draft.types[item.name] = ""
        elif isinstance(item, exp.ColumnDef):
            draft.types[item.name] = item.kind.sql(self._dialect) if item.kind else ""
            if item.find(exp.PrimaryKeyColumnConstraint):
                draft.primary_key = [item.name]
        elif key := item.find(exp.PrimaryKey):
            draft.primary_key = _names(key)
        elif (like := item.find(exp.LikeProperty)) and self._key(like.this) in self._drafts:
            draft.types |= self._drafts[self._key(like.this)].types
        for reference in item.find_all(exp.Reference):
            link = reference.find_ancestor(exp.ForeignKey)
            target = self._key(next(reference.find_all(exp.Table)))
            draft.links.append(
                (_names(link) if link else [item.name], target, _names(reference.this))
            )

    def _change(self, statement: exp.Expr) -> None:
        if isinstance(statement, exp.Drop):
            for table in statement.find_all(exp.Table):
                self._drafts.pop(self._key(table), None)
            return
        key = self._key(statement.this)
        if not (draft := self._drafts.get(key)):
            return
        for action in statement.args.get("actions") or []:
            if isinstance(action, exp.AlterRename):
                draft.name = action.this.name
                self._drafts[key[0], draft.name.lower()] = self._drafts.pop(key)
            elif isinstance(action, exp.RenameColumn):
                (old,), new = draft.spelled([action.this.name]), action.args["to"].name
                draft.types = {new if name == old else name: t for name, t in draft.types.items()}
            elif isinstance(action, exp.Drop):
                for name in draft.spelled([column.name for column in action.find_all(exp.Column)]):
                    draft.types.pop(name, None)
            else:
                self._add(draft, action)

    def _key(self, table: exp.Table) -> _Key:
        return (table.db or self.default).lower(), table.name.lower()


def _statements(tokens: list[Token]) -> list[list[Token]]:
    """A CREATE begins one even where the semicolon before it is missing."""
    statements: list[list[Token]] = [[]]
    for token in tokens:
        if token.token_type in (TokenType.SEMICOLON, TokenType.CREATE):
            statements.append([])
        if token.token_type != TokenType.SEMICOLON:
            statements[-1].append(token)
    return statements


def _names(node: exp.Expr) -> list[str]:
    """Of the columns that a key lists."""
    return [(item.find(exp.Identifier) or item).name for item in node.expressions]


def _without_options(statement: list[Token]) -> list[Token]:
    """A `CREATE TABLE` up to the end of its columns. What follows them differs by release."""
    depths = accumulate(_DEPTH.get(token.token_type, 0) for token in statement)
    for position, (token, depth) in enumerate(zip(statement, depths, strict=True)):
        if depth == 0 and token.token_type == TokenType.ALIAS:
            break
        if depth == 0 and token.token_type == TokenType.R_PAREN:
            return statement[: position + 1]
    return statement
