"""The built-in demo data set is consistent with its databases."""

from pathlib import Path

import pytest

import compress
from compress.data.dataset import load_split
from compress.data.sampling import held_out
from compress.db.database import Database
from compress.db.sqlite.connection import connect

DATA = Path(compress.__file__).parent / "demo" / "data"


@pytest.mark.parametrize(("split", "size"), [("dev", 150), ("train", 72)])
def test_every_gold_query_returns_rows(split: str, size: int) -> None:
    examples = load_split(DATA, split)
    assert len(examples) == size
    for example in examples:
        with connect(example.database) as connection:
            rows = connection.execute(example.query).fetchall()
        assert rows, example.query
        # An aggregate over nothing still returns a row.
        assert None not in rows[0] and rows != [(0,)], example.query


@pytest.mark.parametrize("split", ["dev", "train"])
def test_tables_json_describes_each_database(split: str) -> None:
    schemas = {example.database: example.schema for example in load_split(DATA, split)}
    for path, schema in schemas.items():
        assert Database(path).schema() == schema


def test_each_database_belongs_to_exactly_one_split() -> None:
    train = {example.database for example in load_split(DATA, "train")}
    dev = {example.database for example in load_split(DATA, "dev")}
    assert not train & dev
    assert train | dev == set(DATA.glob("database/*/*.sqlite"))


def test_the_demos_own_data_can_support_a_two_point_budget() -> None:
    dev, train = (load_split(compress.DEMO_DATA, split) for split in ("dev", "train"))
    assert len({e.group for e, out in zip(dev, held_out(dev), strict=True) if out}) > 200
    assert not {e.database for e in dev} & {e.database for e in train}
    assert all(Database(e.database).run(e.query).rows for e in dev + train)
