import sqlite3
from contextlib import closing

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from compress.data.dataset import load_split
from compress.data.prompt import nodes
from compress.data.serialise import Serialiser, serialise
from compress.data.terms import target
from compress.db.database import Database
from compress.db.schema import Schema, Table
from compress.errors import CompressError
from tests import tiny

SCHEMA = Schema("Shop", (Table("Item", ("Item_ID", "Name")), Table("Sale", ("Day",))))


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def test_spider_is_serialised_as_the_model_was_trained(spider_dir):
    lines = (spider_dir.parent / "models/t5-small-spider/dev-inputs.txt").read_text().splitlines()
    prompts = serialise(load_split(spider_dir), tiny.vocabulary())
    assert [prompt.text for prompt in prompts] == lines
    assert all(p.ids == [*tiny.vocabulary().encode(p.text), 1] for p in prompts)


@given(st.text(min_size=1, max_size=40))
@example("a | b | c : d")
@example("one\ntwo")
@example("the end </s> is <pad> not <extra_id_0> here")
def test_any_question_stays_text_in_its_own_section(question):
    vocabulary = tiny.vocabulary()
    assume(vocabulary.encode(question.strip()))
    serialiser = Serialiser(SCHEMA, None, vocabulary)
    prompt = serialiser.prompt(question)
    schema = vocabulary.decode(prompt.ids[prompt.text_length :])
    assert schema == "| Shop | item : item_id , name | sale : day"
    assert prompt.ids.index(vocabulary.end) == len(prompt.ids) - 1
    assert all(0 < token < 32000 or token >= 32100 for token in prompt.ids)
    names = [vocabulary.decode([prompt.ids[i] for i in n.span]) for n in nodes(prompt)]
    assert names == ["item", "item_id", "name", "sale", "day"]


def test_odd_cells_views_and_empty_tables_load(tmp_path):
    path = database(
        tmp_path / "odd.sqlite",
        """CREATE TABLE t (a, b); CREATE TABLE empty (c); CREATE VIEW v AS SELECT a FROM t;
        INSERT INTO t VALUES (NULL, x'00ff'), (CAST(x'4f736c6fff' AS TEXT), 3), ('Lima', 'the')""",
    )
    prompt = Serialiser(Database(path).schema(), path, tiny.vocabulary()).prompt(
        "the Oslo and Limas"
    )
    assert prompt.text.endswith("| odd | t : a ( Lima ) , b | empty : c | v : a")


def test_a_value_matches_however_its_accents_are_typed(tmp_path):
    path = database(
        tmp_path / "x.sqlite", "CREATE TABLE t (a); INSERT INTO t VALUES ('Malm\xf6 C')"
    )
    serialiser = Serialiser(Database(path).schema(), path, tiny.vocabulary())
    typed, clean = map(serialiser.prompt, ("At Malmo\u0308\xa0C?", "At Malm\xf6 C?"))
    assert typed.values
    assert typed.ids == clean.ids


def test_reading_a_wal_database_creates_no_file(tmp_path):
    path = database(tmp_path / "wal.sqlite", "PRAGMA journal_mode = WAL; CREATE TABLE t (a)")
    Serialiser(Database(path).schema(), path, tiny.vocabulary())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("question", "message"), [(" \n", "empty"), ("x" * 5000, "limit is 4,000")]
)
def test_a_question_past_the_limits_is_refused(question, message):
    with pytest.raises(CompressError, match=message):
        Serialiser(SCHEMA, None, tiny.vocabulary()).prompt(question)


def test_a_schema_past_the_limit_is_refused():
    wide = Schema("wide", (Table("t", tuple(f"column_{n}" for n in range(2000))),))
    with pytest.raises(CompressError, match="limit is 4,096"):
        Serialiser(wide, None, tiny.vocabulary())


def test_terms_have_the_papers_types():
    query = "SELECT T1.Name , count(*) FROM Item AS T1 WHERE day <= 5 AND name = 'Red Hat';"
    found = target(query, SCHEMA, tiny.vocabulary())
    assert [(term.kind, term.text) for term in found.terms if term.kind != "syntax"] == [
        *[("alias", "t1"), ("column", "name"), ("table", "item"), ("alias", "t1")],
        *[("column", "day"), ("number", "5"), ("column", "name"), ("string", "Red Hat")],
    ]
    assert [place for term in found.terms for place in term.span] == [*range(len(found.ids) - 1)]
