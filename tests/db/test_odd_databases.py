import sqlite3
from contextlib import closing

import pytest

from compress import CompressError, Translator
from compress.data.dataset import fingerprint
from compress.data.example import Example
from compress.data.values import ValueIndex
from compress.db.database import Database
from compress.db.sqlite import scanning
from tests import tiny


@pytest.fixture
def odd(tmp_path):
    with closing(sqlite3.connect(tmp_path / "odd.db")) as connection:
        connection.create_collation("LOCAL", lambda a, b: (a < b) - (a > b))
        connection.create_function("shout", 1, str.upper, deterministic=True)
        connection.executescript(
            """CREATE TABLE shop (name TEXT COLLATE LOCAL UNIQUE, city, loud AS (shout(city)));
            CREATE TABLE tag (label TEXT COLLATE LOCAL PRIMARY KEY) WITHOUT ROWID;
            CREATE VIRTUAL TABLE area USING rtree(id, west, east);
            CREATE VIRTUAL TABLE note USING fts5(body, content='');
            CREATE VIRTUAL TABLE memo USING fts4(body, content='');
            INSERT INTO shop VALUES ('Corner', 'Oslo'); INSERT INTO tag VALUES ('Sale');
            INSERT INTO area VALUES (1, 2, 3); INSERT INTO note VALUES ('hello')"""
        )
    return Database(tmp_path / "odd.db")


def test_what_can_be_read_is_read_and_shadow_tables_are_left_out(odd):
    schema = odd.schema()
    assert [table.name for table in schema.tables] == ["shop", "tag", "area", "note", "memo"]
    assert ValueIndex(schema, odd.source.file).match("Corner in Oslo, on Sale") == {
        (0, 0): ("Corner",),
        (0, 1): ("Oslo",),
        (1, 0): ("Sale",),
    }
    for table in ("shop", "tag", "area"):
        assert odd.run(f"select count(*) from {table}").rows == [(1,)]
    assert odd.run("select id from area where west > 1").rows == [(1,)]
    assert odd.run("select name from shop where city = 'Oslo'").rows == [("Corner",)]


def test_a_collation_that_we_lack_is_named_and_never_guessed(odd):
    with pytest.raises(CompressError, match="collation LOCAL"):
        odd.run("select city from shop where name = 'corner'")


def test_the_schema_that_stored_runs_were_fingerprinted_with_can_still_be_read(odd):
    schemas = [odd.schema(shadow_tables=shadow) for shadow in (False, True)]
    assert "area_node" in [table.name for table in schemas[1].tables]
    assert len({fingerprint([Example("", "", schema, odd.source.file)]) for schema in schemas}) == 2


def test_a_table_past_the_limit_is_refused_before_any_scan(bundle, tmp_path, monkeypatch):
    columns = ", ".join(f"reading_{n}" for n in range(1000))
    path = tiny.database(tmp_path / "wide.db", f"CREATE TABLE t ({columns})")
    monkeypatch.delattr(scanning, "text_cells")
    with pytest.raises(CompressError, match="limit is 4,096"):
        Translator(bundle).answer("How many readings?", path)


def test_many_cells_with_the_same_words_take_linear_time(bundle, tmp_path):
    path = tiny.database(tmp_path / "same.db", "CREATE TABLE shop (name, city)")
    cells = ["Oslo" + f"{n:016b}".replace("0", ".").replace("1", "!") for n in range(40_000)]
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executemany("INSERT INTO shop VALUES ('Corner', ?)", zip([*cells, "Oslo"]))
    path.with_suffix(".annotations.json").write_text('{"shop.city": {"preferred": true}}')
    assert Translator(bundle).answer("Which shops are in Oslo?", path).sql.endswith("= 'Oslo'")


def test_a_sort_that_grows_without_end_is_stopped_by_its_memory(database, monkeypatch):
    monkeypatch.setattr("compress.db.sqlite.queries._MAX_MEMORY_GROWTH", 50 << 20)
    with pytest.raises(CompressError, match="too much memory"):
        Database(database).run("SELECT zeroblob(1e4) FROM number a, number b ORDER BY random()")
