"""Input layouts as data: how a model's input is written, and how SQL is taken from its output."""

import json
import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Literal, NamedTuple, Self, get_args

from pydantic import ValidationError, model_validator

from compress.errors import CompressError
from compress.records.base import Record, read_text

FormatName = Literal[
    "picard",
    "unifiedskg",
    "unifiedskg-multitask",
    "resdsql",
    "create-table",
    "juierror",
    "gaussalgo",
    "wikisql",
]
"""The shipped templates. Stored runs and bundles hold only the name, so none may ever change."""
FORMAT_NAMES: tuple[FormatName, ...] = get_args(FormatName)

TEMPLATE_FILE = "input_format.toml"
"""In a checkpoint's folder, its own template."""

_FOLDER = Path(__file__).with_name("input_formats")
_MAX_FILE_BYTES = 16_384
_NO_SPACE = "a space must stand between the schema and {question}"
_PLACEHOLDERS = {
    "input": ("question", "database", "tables", "foreign_keys"),
    "tables": ("table", "columns", "primary_keys", "foreign_keys"),
    "columns": ("column", "table", "type", "values"),
    "values": ("value",),
    "primary_keys": ("column", "table"),
    "foreign_keys": ("column", "table", "type", "other_table", "other_column"),
}
"""What each pattern may hold. It must hold the first, once."""


class _MistakeError(ValueError):
    """A mistake in a template, with the key that has it."""

    def __init__(self, key: tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.key = key


class ListTemplate(Record):
    """How a list is written. An empty one leaves nothing, not even `before` and `after`."""

    each: str
    before: str = ""
    between: str = ""
    after: str = ""


class ValuesTemplate(ListTemplate):
    near: bool = False
    """Whether the model is also shown the cells that a question nearly spells."""


class KeysTemplate(ListTemplate):
    replace_columns: bool = False
    """Whether a column that is a foreign key is written here alone, and not among the columns."""


class TypeNames(Record):
    """What is written for each of Spider's five types, into which declared types are sorted."""

    text: str = "text"
    number: str = "number"
    time: str = "time"
    boolean: str = "boolean"
    others: str = "others"


class OutputTemplate(Record):
    form: Literal["sql", "resdsql", "wikisql"] = "sql"
    """Plain SQL; `skeleton | SQL`; or one table's query with no brackets and no quotes."""
    capitals: tuple[Literal["keywords", "functions", "aliases"], ...] = ()


class Sections(NamedTuple):
    """A template's `input`, cut at the space between the question's section and the schema's."""

    before_question: str
    after_question: str
    schema: str
    question_last: bool


class InputTemplate(Record):
    input: str
    names: Literal["lower", "declared"] = "lower"
    tables: ListTemplate | None = None
    columns: ListTemplate | None = None
    values: ValuesTemplate | None = None
    primary_keys: ListTemplate | None = None
    foreign_keys: KeysTemplate | None = None
    types: TypeNames = TypeNames()
    output: OutputTemplate = OutputTemplate()

    @model_validator(mode="after")
    def _check(self) -> Self:
        used = set(self._used_lists("input", self.input))
        for name in _PLACEHOLDERS.keys() - {"input"}:
            if getattr(self, name) and name not in used:
                raise _MistakeError((name,), f"[{name}] is never used. Write {{{name}}} somewhere")
        self._check_sections()
        return self

    def _check_sections(self) -> None:
        _, _, schema, question_last = cut_in_sections(self.input)
        if question_last or not schema:
            return
        text, field = parts(schema)[0]
        while not text and field in _PLACEHOLDERS:
            inner = getattr(self, field)
            text, field = (inner.before, None) if inner.before else parts(inner.each)[0]
        if not text[:1].isspace():
            raise _MistakeError(("input",), _NO_SPACE)

    def _used_lists(self, name: str, pattern: str) -> Iterator[str]:
        """Checks a pattern and those of the lists in it, and yields the lists' names."""
        key = (name,) if name == "input" else (name, "each")
        try:
            fields = [field for _, field in parts(pattern) if field is not None]
        except ValueError as error:
            raise _MistakeError(key, f"{error}. Write {{{{ or }}}} for a brace itself") from error
        allowed = _PLACEHOLDERS[name]
        for field in fields:
            if field not in allowed:
                known = ", ".join(f"{{{each}}}" for each in allowed)
                raise _MistakeError(key, f"{{{field}}} is not known here. Choose from {known}")
            if field in _PLACEHOLDERS:
                if not (inner := getattr(self, field)):
                    raise _MistakeError(key, f"{{{field}}} needs a section [{field}]")
                yield field
                yield from self._used_lists(field, inner.each)
        if fields.count(allowed[0]) != 1:
            raise _MistakeError(key, f"it must hold {{{allowed[0]}}} once")

    @property
    def sections(self) -> Sections:
        return cut_in_sections(self.input)

    def around_question(self, database: str) -> tuple[str, str]:
        """The text of the section T before the question, and after it."""
        before, after, _, _ = self.sections
        return before.format(database=database), after.format(database=database)

    def spelled(self, name: str) -> str:
        """A table's or a column's name, as the model reads and writes it."""
        return name.lower() if self.names == "lower" else name


InputFormat = FormatName | InputTemplate
"""A user's own template is stored whole, so that nothing needs its file again."""


@cache
def parts(pattern: str) -> tuple[tuple[str, str | None], ...]:
    """Each run of plain text in a pattern, with the placeholder that follows it, if one does."""
    found = []
    for text, field, format_spec, conversion in Formatter().parse(pattern):
        if format_spec or conversion:
            raise ValueError("A placeholder holds a name and nothing else")
        found.append((text, field))
    return tuple(found)


@cache
def cut_in_sections(pattern: str) -> Sections:
    """All on the far side of the question from the schema belongs to the question's section, and so
    does whatever touches the question."""
    before, _, after = pattern.partition("{question}")
    lists_before, lists_after = (
        any(field in _PLACEHOLDERS for _, field in parts(side)) for side in (before, after)
    )
    if lists_before and lists_after:
        raise _MistakeError(("input",), "the schema must be all on one side of {question}")
    if not lists_before:
        touching = re.match(r"[^\s{]*", after)
        assert touching
        return Sections(before, touching[0], after[touching.end() :], question_last=False)
    touching = re.search(r"\s+[^\s}]*\Z", before)
    if not touching:
        raise _MistakeError(("input",), _NO_SPACE)
    return Sections(touching[0], after, before[: touching.start()], question_last=True)


def template_of(input_format: InputFormat) -> InputTemplate:
    return input_format if isinstance(input_format, InputTemplate) else _shipped(input_format)


def format_label(input_format: InputFormat) -> str:
    return repr(input_format.input) if isinstance(input_format, InputTemplate) else input_format


def find_format(name_or_file: str | Path | InputTemplate) -> InputFormat:
    """A shipped template's name, or the template in a file."""
    if isinstance(name_or_file, InputTemplate):
        return name_or_file
    for name in FORMAT_NAMES:
        if name == name_or_file:
            return name
    if not Path(name_or_file).is_file():
        raise CompressError(
            f"There is no input format {str(name_or_file)!r}. Name a template file, or one of "
            f"{', '.join(FORMAT_NAMES)}."
        )
    template = read_template(Path(name_or_file))
    return next((name for name in FORMAT_NAMES if _shipped(name) == template), template)


def read_template(path: Path) -> InputTemplate:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise CompressError(f"{path} is no template: the limit is {_MAX_FILE_BYTES:,} bytes.")
    text = read_text(path)
    try:
        return InputTemplate.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise CompressError(f"{path} is not valid TOML: {error}.") from error
    except ValidationError as error:
        # A mistyped key is also a missing one, and the first is the better thing to point at.
        first = min(error.errors(), key=lambda each: each["type"] == "missing")
        key = tuple(part for part in first["loc"] if isinstance(part, str))
        reason = "no such key is known" if first["type"] == "extra_forbidden" else first["msg"]
        if isinstance(mistake := first.get("ctx", {}).get("error"), _MistakeError):
            key, reason = mistake.key, str(mistake)
        place = f"line {_line_of(key, text)}, {'.'.join(key)}"
        raise CompressError(f"{path}, {place}: {reason}.") from error


def as_toml(template: InputTemplate) -> str:
    """The text of a file that `read_template` reads as this template."""

    def settings(values: dict[str, object]) -> str:
        # JSON's strings, lists and booleans are TOML's too.
        plain = {key: value for key, value in values.items() if not isinstance(value, dict)}
        return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in plain.items())

    stated = template.model_dump(mode="json", exclude_defaults=True)
    sections = {name: values for name, values in stated.items() if isinstance(values, dict)}
    return settings(stated) + "".join(f"\n[{n}]\n{settings(v)}" for n, v in sections.items())


@cache
def _shipped(name: FormatName) -> InputTemplate:
    return read_template(_FOLDER / f"{name}.toml")


def _line_of(key: tuple[str, ...], text: str) -> int:
    """The line that sets a key or, if none does, that opens its section. tomllib keeps no lines."""
    position = 0
    for name in key:
        setting = re.compile(rf"^[ \t]*(\[ *)?{re.escape(name)}[ \t]*[\]=.]", re.MULTILINE)
        if match := setting.search(text, position):
            position = match.start()
    return text.count("\n", 0, position) + 1
