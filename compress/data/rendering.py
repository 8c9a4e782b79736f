"""A schema written out by an input template, and the tokens of each piece of that text."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from compress.data.tokens import Vocabulary
from compress.data.values import Matches
from compress.db.schema import ColumnName, Schema
from compress.records.templates import InputTemplate, parts

NodeName = tuple[str, str | None]
"""A table, and one of its columns or None."""
Key = tuple[object, ...]
"""What a piece is known by, in any part of the same schema."""


class Piece(NamedTuple):
    text: str
    key: Key | None
    """Matched values have none."""
    node: NodeName | None = None
    """The node that it spells, if any."""


class _Item(NamedTuple):
    """What fills a pattern: text for its placeholders, and items for its lists."""

    key: Key | None
    fields: Mapping[str, "str | list[_Item]"]
    node: NodeName | None = None


class Renderer:
    """Writes a schema, or any part of it, as the section S."""

    def __init__(self, template: InputTemplate, whole: Schema) -> None:
        self._template, self._whole = template, whole

    def pieces(self, schema: Schema, values: Matches) -> list[Piece]:
        keys = self._foreign_keys(schema) if self._template.foreign_keys else {}
        fields: dict[str, str | list[_Item]] = {
            "database": schema.db_id,
            "tables": [self._table(schema, n, values, keys) for n in range(len(schema.tables))],
            "foreign_keys": [item for items in keys.values() for item in items],
        }
        pieces: list[Piece] = []
        self._fill(self._template.sections.schema, _Item((), fields), pieces)
        return pieces

    def _fill(self, pattern: str, item: _Item, pieces: list[Piece]) -> None:
        key, fields, node = item
        node_field = node and ("table" if node[1] is None else "column")
        for number, (text, field) in enumerate(parts(pattern)):
            if text:
                pieces.append(Piece(text, _within(key, number, "text")))
            content = fields[field] if field else ""
            if isinstance(content, str):
                spelled_node = node if field == node_field else None
                pieces.append(Piece(content, _within(key, number), spelled_node))
            elif content and field:
                self._fill_list(field, content, _within(key, number), pieces)

    def _fill_list(self, name: str, items: list[_Item], key: Key | None, out: list[Piece]) -> None:
        template = getattr(self._template, name)
        if items[0].key is None:
            key = None
        out.append(Piece(template.before, _within(key, "before")))
        for number, item in enumerate(items):
            if number:
                out.append(Piece(template.between, _within(item.key, "between")))
            self._fill(template.each, item, out)
        out.append(Piece(template.after, _within(key, "after")))

    def _table(
        self, schema: Schema, index: int, values: Matches, keys: Mapping[str, list[_Item]]
    ) -> _Item:
        table = schema.tables[index]
        foreign_keys = keys.get(table.name, [])
        written_as_keys = {item.node for item in foreign_keys}
        columns, primary_keys = [], []
        for position, column in enumerate(table.columns):
            name = (table.name, column)
            fields = self._column_fields(name)
            cells = [_Item(None, {"value": cell}) for cell in values.get((index, position), ())]
            if name not in written_as_keys:
                columns.append(_Item(("column", name), {**fields, "values": cells}, name))
            if self._template.primary_keys and _lower(name) in self._primary_keys:
                primary_keys.append(_Item(("primary key", name), fields))
        lists = {"columns": columns, "primary_keys": primary_keys, "foreign_keys": foreign_keys}
        spelled = self._template.spelled(table.name)
        return _Item(("table", table.name), {"table": spelled, **lists}, (table.name, None))

    def _column_fields(self, name: ColumnName) -> dict[str, str]:
        table, column = map(self._template.spelled, name)
        return {"table": table, "column": column, "type": self._types.get(name, self._text_type)}

    def _foreign_keys(self, schema: Schema) -> dict[str, list[_Item]]:
        """By table, the foreign keys that have both their columns in this part of the schema."""
        assert self._template.foreign_keys
        replace_columns = self._template.foreign_keys.replace_columns
        shown = {_lower((t.name, c)): (t.name, c) for t in schema.tables for c in t.columns}
        by_table, nodes = defaultdict[str, list[_Item]](list), set()
        for own, other in dict.fromkeys(self._whole.foreign_keys):
            source, target = shown.get(_lower(own)), shown.get(_lower(other))
            if source and target:
                other_table, other_column = map(self._template.spelled, target)
                fields = self._column_fields(source)
                fields |= {"other_table": other_table, "other_column": other_column}
                node = source if replace_columns and source not in nodes else None
                nodes.add(source)
                by_table[source[0]].append(_Item(("foreign key", source, target), fields, node))
        return by_table

    @cached_property
    def _types(self) -> dict[ColumnName, str]:
        names = dict(self._template.types)
        return {column: names.get(kind, names["others"]) for column, kind in self._whole.types}

    @cached_property
    def _text_type(self) -> str:
        return self._template.types.text

    @cached_property
    def _primary_keys(self) -> set[ColumnName]:
        return set(map(_lower, self._whole.primary_keys))


def tokenise(pieces: Iterable[Piece], vocabulary: Vocabulary) -> list[tuple[Piece, list[int]]]:
    """Each piece with its tokens, which join up to those of the whole text.

    No token crosses a space, so each run of pieces that touch one another is tokenised alone.
    """
    kept: list[Piece] = []
    tokens: list[list[int]] = []
    run: list[str] = []
    space = ""
    for piece in pieces:
        text = space + piece.text
        stripped = text.rstrip()
        space = text[len(stripped) :]
        if not stripped and not piece.node:
            continue
        if run and stripped[:1].isspace():
            tokens += vocabulary.encode_run(tuple(run))
            run = []
        run.append(stripped)
        kept.append(piece)
    tokens += vocabulary.encode_run(tuple(run))
    return list(zip(kept, tokens, strict=True))


def _within(key: Key | None, *place: object) -> Key | None:
    return None if key is None else (key, place)


def _lower(name: ColumnName) -> ColumnName:
    return name[0].lower(), name[1].lower()
