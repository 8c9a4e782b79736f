"""The built-in demo data set is consistent with its databases."""

from contextlib import closing
from pathlib import Path

import pytest

import compress
from compress.data.database import connect
from compress.data.dataset import load_split
from compress.data.schema import read_schema

DATA = Path(compress.__file__).parent / "demo" / "data"


@pytest.mark.parametrize(("split", "size"), [("dev", 150), ("train", 72)])
def test_every_gold_query_returns_rows(split: str, size: int) -> None:
    examples = load_split(DATA, split)
    assert len(examples) == size
    for example in examples:
        with closing(connect(example.database)) as connection:
            rows = connection.execute(example.query).fetchall()
        assert rows, example.query
        # An aggregate over nothing still returns a row.
        assert None not in rows[0] and rows != [(0,)], example.query


@pytest.mark.parametrize("split", ["dev", "train"])
def test_tables_json_describes_each_database(split: str) -> None:
    schemas = {example.database: example.schema for example in load_split(DATA, split)}
    for path, schema in schemas.items():
        assert read_schema(path) == schema


def test_each_database_belongs_to_exactly_one_split() -> None:
    train = {example.database for example in load_split(DATA, "train")}
    dev = {example.database for example in load_split(DATA, "dev")}
    assert not train & dev
    assert train | dev == set(DATA.glob("database/*/*.sqlite"))
