"""A host program has the database open, and goes on writing to it."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from compress import Translator
from compress.data.dataset import fingerprint
from compress.data.example import Example
from compress.db import cells
from compress.db.database import Database
from compress.db.index_file import IndexFile, write_index
from compress.db.sqlite import scanning
from tests import tiny

CITIES = "CREATE TABLE shop (name, city); INSERT INTO shop VALUES ('Corner', 'Oslo')"


@pytest.fixture(scope="module")
def translator(bundle):
    return Translator(bundle)


def can_lock_elsewhere(path):
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).executescript(sys.argv[2])"
    statements = "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK"
    command = [sys.executable, "-c", script, path, statements]
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_the_host_keeps_its_locks(translator, tmp_path, mode):
    path = tiny.database(tmp_path / "a.db", f"PRAGMA journal_mode = {mode}; {CITIES}")
    with closing(sqlite3.connect(path)) as host:
        host.execute("INSERT INTO shop VALUES ('Pier', 'Bergen')")
        assert not can_lock_elsewhere(path)
        translator.run(translator.translate("How many shops are there?", path), path)
        write_index(Database(path))
        fingerprint([Example("Why?", "select 1", Database(path).schema(), path)])
        assert not can_lock_elsewhere(path)
        host.commit()
    assert can_lock_elsewhere(path)
    assert translator.run("select count(*) from shop", path).rows == [(2,)]


def test_nothing_is_held_or_left_between_questions(translator, tmp_path):
    path = tiny.database(tmp_path / "a.db", f"PRAGMA journal_mode = WAL; {CITIES}")
    before = path.read_bytes()
    translator.run(translator.translate("How many shops are there?", path), path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
    with closing(sqlite3.connect(path, timeout=0)) as host:
        assert host.execute("PRAGMA journal_mode = DELETE").fetchone() == ("delete",)


def test_a_query_sets_no_limit_on_the_hosts_connections():
    Database(tiny.LIBRARY).run("select * from book order by title")
    with closing(sqlite3.connect(":memory:")) as host:
        assert host.execute("PRAGMA hard_heap_limit").fetchone() == (0,)


@pytest.fixture
def scans(monkeypatch):
    """Counts whole scans, and takes each for a slow one."""
    made, read = [], scanning.text_cells

    def counted(connection, schema, bookmarks, new_only):
        made.extend([] if new_only else [1])
        return read(connection, schema, bookmarks, new_only)

    monkeypatch.setattr(scanning, "text_cells", counted)
    monkeypatch.setattr(cells, "_QUICK_SCAN_SECONDS", 0)
    monkeypatch.setattr(cells, "_REST_PER_SCAN", 1e9)
    return made


def test_a_busy_database_is_followed_without_a_scan_for_each_write(
    bundle, tmp_path, scans, monkeypatch
):
    path = tiny.database(tmp_path / "a.db", f"PRAGMA journal_mode = WAL; {CITIES}")
    translator = Translator(bundle)

    def knows(city):
        return f"'{city}'" in translator.answer(f"Which shops are in {city.lower()}?", path).sql

    with closing(sqlite3.connect(path, autocommit=True)) as host:
        assert knows("Oslo")
        for city in ("Bergen", "Tromsø", "Narvik"):
            host.execute("INSERT INTO shop VALUES ('Pier', ?)", [city])
            assert knows(city)
        assert len(scans) == 1
        host.execute("UPDATE shop SET city = 'Alta' WHERE city = 'Oslo'")
        assert knows("Alta")
        host.execute("UPDATE shop SET city = 'Molde' WHERE city = 'Alta'")
        translator.answer("How many shops are there?", path)
        assert len(scans) == 2
        monkeypatch.setattr(cells, "_REST_PER_SCAN", 0)
        assert knows("Molde")
    assert len(translator._engine(translator._threads).databases._entries) == 1


def test_readers_do_not_make_an_index_stale(tmp_path):
    database = Database(tiny.database(tmp_path / "a.db", f"PRAGMA journal_mode = WAL; {CITIES}"))
    with closing(sqlite3.connect(database.source.file, autocommit=True)) as host:
        host.execute("INSERT INTO shop VALUES ('Pier', 'Bergen')")
        write_index(database)
        database.run("select * from shop")
        assert IndexFile.open(database, database.schema()).find(["bergen"])
