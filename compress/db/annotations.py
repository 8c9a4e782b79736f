"""A user's notes on tables and columns: what is hidden, what is not read, and what words mean."""

import json
from collections import Counter
from collections.abc import Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from compress.db.catalog import Catalog
from compress.db.schema import Place, Schema, Table
from compress.errors import CompressError
from compress.records.base import Record, parse_json, read_text


class Annotation(Record):
    means: tuple[str, ...] = ()
    """Words or phrases by which a question points to this column as the holder of a value."""
    preferred: bool = False
    """It takes a shared value when the question points to none of the columns."""
    aliases: tuple[str, ...] = ()
    """Other names by which a question may call it."""
    hidden: bool | None = None
    """False keeps a view that would be hidden for what it reads."""
    no_values: bool = False
    """Its cells are never matched with a question."""


class Annotations:
    """The entries of one file, by `table` or `table.column`. An absent file has none."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._entries: dict[str, Annotation] = {}
        if path and path.exists():
            text = read_text(path)
            entries = parse_json(text, dict[str, Annotation], path)
            # A later entry would silently undo an earlier one, which may hide something.
            json.loads(text, object_pairs_hook=self._refuse_repeats)
            self._entries = {_key(name): entry for name, entry in entries.items()}

    @property
    def exist(self) -> bool:
        return bool(self._entries)

    @property
    def hide_something(self) -> bool:
        return any(entry.hidden for entry in self._entries.values())

    @property
    def unread(self) -> list[str]:
        """The names whose cells must be in no index."""
        return sorted(name for name, e in self._entries.items() if e.hidden or e.no_values)

    def by_place(self, schema: Schema) -> dict[Place, Annotation]:
        """For a schema that already lacks what is hidden."""
        places = {_key_at(schema, place): place for place in schema.places}
        return {places[name]: entry for name, entry in self._entries.items() if name in places}

    def readable(self, schema: Schema) -> Schema:
        """The same tables, with only the columns whose cells may be read."""
        unread = set(self.unread)
        if not unread:
            return schema
        return replace(schema, tables=tuple(_without(table, unread) for table in schema.tables))

    def visible_catalog(self, catalog: Catalog) -> Catalog:
        """Without what is hidden, and without the views that read it."""
        self.check_names(catalog.schema)
        if not self.hide_something:
            return catalog
        from compress.db.sql.views import reads_hidden

        hidden = {name for name, entry in self._entries.items() if entry.hidden}
        kept = {name for name, entry in self._entries.items() if entry.hidden is False}
        while True:  # A view may read a view.
            visible = catalog.narrowed_to(_hide(catalog.schema, hidden))
            revealing = {
                name
                for name, relation in visible.relations.items()
                if name not in kept and reads_hidden(relation, catalog, visible)
            }
            if not revealing:
                return visible
            hidden |= revealing

    def check_names(self, schema: Schema) -> None:
        """Refuses an entry for a name that the whole schema lacks, as a typo would hide nothing."""
        if not self._entries:
            return
        known = {_key_at(schema, place) for place in schema.places}
        for name in self._entries:
            if name not in known:
                raise CompressError(
                    f"{self._path} names {name!r}, which is no table or table.column of the "
                    "database."
                )

    def _refuse_repeats(self, pairs: list[tuple[str, Any]]) -> None:
        for name, count in Counter(_key(name) for name, _ in pairs).items():
            if count > 1:
                raise CompressError(f"{self._path} has {name!r} twice. Make the two entries one.")


def _key(name: str) -> str:
    return name.strip().lower()


def _key_at(schema: Schema, place: Place) -> str:
    return _key(schema.name(*place) if place[1] < 0 else schema.full_name(place))


def _without(table: Table, keys: Set[str]) -> Table:
    if _key(table.name) in keys:
        return Table(table.name, ())
    columns = (column for column in table.columns if _key(f"{table.name}.{column}") not in keys)
    return Table(table.name, tuple(columns))


def _hide(schema: Schema, keys: Set[str]) -> Schema:
    narrowed = (_without(table, keys) for table in schema.tables)
    return schema.restricted_to(tuple(table for table in narrowed if table.columns))
