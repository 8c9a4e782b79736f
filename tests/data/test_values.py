import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from compress.data import cells, values
from compress.data import database as opening
from compress.data.dataset import load_split
from compress.data.finishing import finish
from compress.data.schema import read_schema
from compress.data.serialise import Serialiser, serialise
from compress.errors import CompressError, CompressWarning
from compress.scoring.sandbox import run_query
from tests import tiny
from tests.data.test_serialise import database

TRIPS = """CREATE TABLE trip (origin, target, driver);
INSERT INTO trip VALUES ('Lisbon', 'São Paulo', 'O''Brien'), ('Łódź', 'Lisbon', '王伟')"""


@pytest.fixture
def trips(tmp_path):
    return database(tmp_path / "trips.sqlite", TRIPS)


def prompt(path, question, matching="exact"):
    return Serialiser(read_schema(path), path, tiny.vocabulary(), matching).prompt(question)


def finished(path, question, written, matching="exact"):
    vocabulary = tiny.vocabulary()
    return finish(vocabulary.encode(written), prompt(path, question, matching), vocabulary)


@pytest.mark.parametrize(
    ("asked", "written", "literal"),
    [
        ("São Paulo", "'São Paulo'", "'São Paulo'"),
        ("sao paulo", '"sao paulo"', "'São Paulo'"),
        ("“Łódź”", "“Łódź”", "'Łódź'"),
        ("O’Brien", "'O'Brien'", "'O''Brien'"),
        ("王伟", '"王伟"', "'王伟'"),
        ("Þórshöfn, which no cell has", "'%Þórshöfn%'", "'%Þórshöfn%'"),
        ("Lisbon or São Paulo", '"Lisbon"', '"Lisbon"'),
    ],
)
def test_a_value_is_spelled_as_the_database_has_it(trips, asked, written, literal):
    query = "select * from trip where origin = {} limit 1"
    assert finished(trips, f"Trips of {asked}?", query.format(written)) == query.format(literal)


def test_names_with_spaces_or_that_are_keywords_are_quoted(tmp_path):
    path = database(
        tmp_path / "x.db", 'CREATE TABLE "order" ("group", "Unit Price", größe, "a""b")'
    )
    written = (
        "x | select t1.group, max(unit price), größe, a\"b from order as t1 where group = 'order' "
        "group by group order by unit price"
    )
    sql = finished(path, "Why?", written)
    assert sql == (
        'select t1."group", max("Unit Price"), größe, "a""b" from "order" as t1 where "group" = '
        '\'order\' group by "group" order by "Unit Price"'
    )
    assert run_query(path, sql).rows == []


def test_the_reference_answers_need_no_finishing(spider_dir):
    lines = (spider_dir.parent / "models/t5-small-spider/dev-outputs.txt").read_text().splitlines()
    vocabulary = tiny.vocabulary()
    prompts = serialise(load_split(spider_dir), vocabulary)
    assert [
        finish(vocabulary.encode(sql), own, vocabulary)
        for sql, own in zip(lines, prompts, strict=True)
    ] == lines


def test_fuzzy_matching_is_on_request(trips):
    assert not prompt(trips, "Trips to Lisbno").values
    for typed in ("Lisbno", "Lisbonn", "Lisbn", "Lisbun"):
        assert prompt(trips, f"Trips to {typed}", "fuzzy").values[0, 0] == ("Lisbon",)
    assert finished(trips, "From Lisbno", "select 'Lisbno'", "fuzzy") == "select 'Lisbon'"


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

    def watched(path):
        connection = opening.connect(path)
        connection.set_authorizer(lambda action, table, *_: read.append(table) or sqlite3.SQLITE_OK)
        return connection

    monkeypatch.setattr(cells, "connect", watched)
    assert not prompt(trips, "From Lisbon", "none").values
    assert "trip" not in read
    serialiser = Serialiser(read_schema(trips), trips, tiny.vocabulary())
    trips.unlink()
    assert "trip" in read
    assert serialiser.prompt("From Lisbon").values


@pytest.mark.parametrize("matching", ["exact", "fuzzy"])
def test_a_stored_index_matches_as_a_scan_does_and_spares_it(
    tmp_path, monkeypatch, compress, matching
):
    database = Path(shutil.copy(tiny.FERRIES / "ferries.sqlite", tmp_path))
    database.chmod(0o640)
    schema = read_schema(database)
    questions = [e.question for e in load_split(tiny.FERRIES, "all")] + ["From Stavnager"]
    scanned = list(map(values.ValueIndex(schema, database, matching).match, questions))
    status, printed = compress("index", "--db", database)
    assert (status, Path(printed.strip()).stat().st_mode) == (0, database.stat().st_mode)
    monkeypatch.delattr(cells, "_scan")
    with ThreadPoolExecutor(2) as pool:
        assert (
            list(pool.map(values.ValueIndex(schema, database, matching).match, questions))
            == scanned
        )
    assert bool(scanned[-1]) == (matching == "fuzzy")


def test_a_stored_index_is_never_stale_and_replaces_nothing_else(trips):
    path = cells.store(trips)
    with closing(sqlite3.connect(trips)) as connection, connection:
        connection.execute("UPDATE trip SET origin = 'Faro'")
    with pytest.warns(CompressWarning, match="out of date"):
        assert prompt(trips, "From Faro").values == {(0, 0): ("Faro",)}
    shutil.copy(trips, path)
    with pytest.raises(CompressError, match="no index of ours"):
        cells.store(trips)
    assert path.read_bytes() == trips.read_bytes()
