import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from compress.data import values
from compress.data.dataset import load_split
from compress.data.serialise import Serialiser
from compress.db.database import Database
from compress.db.index_file import write_index
from compress.db.sqlite import connection, scanning
from compress.errors import CompressError, CompressWarning
from tests import tiny
from tests.data.test_serialise import database

TRIPS = """CREATE TABLE trip (origin, target, driver);
INSERT INTO trip VALUES ('Lisbon', 'São Paulo', 'O''Brien'), ('Łódź', 'Lisbon', '王伟')"""


@pytest.fixture
def trips(tmp_path):
    return database(tmp_path / "trips.sqlite", TRIPS)


def prompt(path, question, matching="exact"):
    return Serialiser(Database(path).schema(), path, tiny.vocabulary(), matching).prompt(question)


def test_fuzzy_matching_is_on_request(trips):
    assert not prompt(trips, "Trips to Lisbno").values
    for typed in ("Lisbno", "Lisbonn", "Lisbn", "Lisbun"):
        assert prompt(trips, f"Trips to {typed}", "fuzzy").values[0, 0] == ("Lisbon",)


def test_annotations_settle_a_shared_value(trips):
    assert set(prompt(trips, "Arrivals in Lisbon").values) == {(0, 0), (0, 1)}
    notes = {"trip.Origin": {"preferred": True}, "trip.target": {"means": ["arrival", "going to"]}}
    trips.with_suffix(".annotations.json").write_text(json.dumps(notes))
    assert set(prompt(trips, "Arrivals in Lisbon").values) == {(0, 1)}
    assert set(prompt(trips, "Lisbon trips").values) == {(0, 0)}
    trips.with_suffix(".annotations.json").write_text('{"trip.tagret": {}}')
    with pytest.raises(CompressError, match=r"trip\.tagret"):
        prompt(trips, "Why?")


def test_without_values_no_cell_is_read_and_with_them_only_once(trips, monkeypatch):
    read = []

    def watched(*arguments, opening=connection._open):
        opened = opening(*arguments)
        opened.set_authorizer(lambda action, table, *_: read.append(table) or sqlite3.SQLITE_OK)
        return opened

    monkeypatch.setattr(connection, "_open", watched)
    assert not prompt(trips, "From Lisbon", "none").values
    assert "trip" not in read
    serialiser = Serialiser(Database(trips).schema(), trips, tiny.vocabulary())
    trips.unlink()
    assert "trip" in read
    assert serialiser.prompt("From Lisbon").values


@pytest.mark.parametrize("matching", ["exact", "fuzzy"])
def test_a_stored_index_matches_as_a_scan_does_and_spares_it(
    tmp_path, monkeypatch, compress, matching
):
    database = Path(shutil.copy(tiny.FERRIES / "ferries.sqlite", tmp_path))
    database.chmod(0o640)
    schema = Database(database).schema()
    questions = [e.question for e in load_split(tiny.FERRIES, "all")] + ["From Stavnager"]
    scanned = list(map(values.ValueIndex(schema, database, matching).match, questions))
    status, printed = compress("index", "--db", database)
    assert (status, Path(printed.strip()).stat().st_mode) == (0, database.stat().st_mode)
    monkeypatch.delattr(scanning, "text_cells")
    with ThreadPoolExecutor(2) as pool:
        assert (
            list(pool.map(values.ValueIndex(schema, database, matching).match, questions))
            == scanned
        )
    assert bool(scanned[-1]) == (matching == "fuzzy")


def test_a_stored_index_is_never_stale_and_replaces_nothing_else(trips):
    path = write_index(Database(trips))
    with closing(sqlite3.connect(trips)) as writer, writer:
        writer.execute("UPDATE trip SET origin = 'Faro'")
    with pytest.warns(CompressWarning, match="out of date"):
        assert prompt(trips, "From Faro").values == {(0, 0): ("Faro",)}
    shutil.copy(trips, path)
    with pytest.raises(CompressError, match="no index of ours"):
        write_index(Database(trips))
    assert path.read_bytes() == trips.read_bytes()
