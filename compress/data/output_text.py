"""A query as a model of some layout writes it, and the way back from that text to SQL."""

import re

from compress.data.sql_text import model_style, without_database_name
from compress.db.dialect import KEYWORDS, STRING, as_name, functions, quote_text
from compress.db.schema import Schema
from compress.records.templates import InputTemplate

_STRING_OR_WORD = re.compile(rf"{STRING.pattern}|(?P<word>\w+)(?P<call>(?=\())?")
_RESDSQL_WORD = re.compile(rf"{STRING.pattern}|[\w.]+|[<>!]=|\S")
_ALIAS = re.compile(r"(\w+) as (t\d+)\b")
_SKELETON_STEPS = (
    (r" on _ = _( (and|or) _ = _)?", ""),
    (r"_( join _)+", "_"),
    (r"_( , _)+", "_"),
    (r"_ ([<>!]?=|[<>]) _", "_"),
    (r"where _( (and|or) _)+", "where _"),
)
_AGGREGATES = "count|max|min|sum|avg"
_WIKISQL = re.compile(
    rf"select (?:(?P<aggregate>{_AGGREGATES}) )?(?P<column>.+?) from table(?: where (?P<rest>.+))?",
    re.IGNORECASE,
)
_WIKISQL_CONDITION = re.compile(r"(.+?) ([<>=]) (.+?)(?: AND (?=.+? [<>=] )|$)")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def written_query(query: str, schema: Schema, template: InputTemplate) -> str:
    """A gold query in the model's own style. A skeleton is not part of it."""
    text = model_style(query)
    if template.output.form == "resdsql":
        text = _in_resdsql_style(text)
    elif template.output.form == "wikisql":
        text = re.sub(rf"^select ({_AGGREGATES}) ?\((.*?)\)", r"select \1 \2", text)
        text = re.sub(r" from \S+", " from table", text, count=1)
    text = _with_capitals(text, schema, template)
    if template.output.form == "wikisql":
        text = STRING.sub(lambda match: match[0][1:-1], text)
    return text


def skeleton(sql: str) -> str:
    """What RESDSQL writes first: the query without its joins, and with `_` for names and values."""
    syntax = KEYWORDS | set(_AGGREGATES.split("|"))
    words = []
    for word in _RESDSQL_WORD.findall(sql.lower()):
        is_sign = not re.match(r"[\w'\"*]", word)
        words.append(word if is_sign or word in syntax else "_")
    text = " ".join(words)
    for pattern, replacement in _SKELETON_STEPS:
        text = re.sub(pattern, replacement, text)
    return text


def sql_in_output(text: str, schema: Schema, template: InputTemplate) -> str:
    """The SQL in what the model wrote."""
    match template.output.form:
        case "resdsql":
            return text.split("|", 1)[-1].strip()
        case "wikisql":
            return _from_wikisql(text, schema)
        case "sql":
            return without_database_name(text)


def _with_capitals(text: str, schema: Schema, template: InputTemplate) -> str:
    capitals = template.output.capitals
    if not capitals and template.names == "lower":
        return text
    names = {schema.name(*place).lower(): schema.name(*place) for place in schema.places}

    def spell(match: re.Match[str]) -> str:
        word = match["word"]
        if not word:
            return match[0]
        is_function = word in functions() and (match["call"] is not None or word not in names)
        if word in names and not is_function:
            return template.spelled(names[word])
        kinds = {
            "keywords": word in KEYWORDS,
            "functions": is_function,
            "aliases": re.fullmatch(r"t\d+", word),
        }
        return word.upper() if any(kinds[kind] for kind in capitals) else word

    return _STRING_OR_WORD.sub(spell, text)


def _in_resdsql_style(text: str) -> str:
    """Spaces around every sign, single quotes, tables in place of aliases, and a stated order."""
    tables = {alias: table for table, alias in _ALIAS.findall(text)}
    words = []
    for word in _RESDSQL_WORD.findall(_ALIAS.sub(r"\1", text)):
        qualifier, dot, column = word.partition(".")
        if word[0] == '"' and "'" not in word:
            word = word.replace('"', "'")
        elif dot and qualifier in tables:
            word = f"{tables[qualifier]}.{column}"
        words.append(word)
    text = " ".join(words)
    if "asc" in words or "desc" in words:
        return text
    return re.sub(r"order by (\w+ \( \S+ \)|\S+)", r"\g<0> asc", text)


def _from_wikisql(text: str, schema: Schema) -> str:
    """Reads `SELECT COUNT Home team FROM table WHERE Venue = lake oval`.

    The table is the first of those that have most of these columns. Other text stays as it is.
    """
    query = _WIKISQL.fullmatch(text)
    if not query:
        return text
    conditions = _WIKISQL_CONDITION.findall(query["rest"] or "")
    if query["rest"] and not conditions:
        return text
    wanted = {_plain(name) for name in (query["column"], *(name for name, _, _ in conditions))}
    table = max(schema.tables, key=lambda each: len(wanted & set(map(_plain, each.columns))))
    columns = {_plain(column): column for column in table.columns}

    def column_named(name: str) -> str:
        return name if name == "*" else as_name(columns.get(_plain(name), name))

    selected = column_named(query["column"])
    if query["aggregate"]:
        selected = f"{query['aggregate'].lower()}({selected})"
    tests = [
        f"{column_named(name)} {sign} {value if _NUMBER.fullmatch(value) else quote_text(value)}"
        for name, sign, value in conditions
    ]
    sql = f"select {selected} from {as_name(table.name)}"
    return f"{sql} where {' and '.join(tests)}" if tests else sql


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
