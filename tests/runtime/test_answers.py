"""What the demo model's bundle answers on a database that it has never seen."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from compress import DEMO_DATA, CompressError, Translator
from compress.data.dataset import load_split
from compress.training.draft_model import learn
from tests import tiny

VALUES = [
    "Bergen",
    "AC/DC",
    "München",
    "C:\\Temp",
    "{draft} plan",
    "x^2 Club",
    "東京",
    "O'Neil & Co.",
]


@pytest.fixture(scope="module")
def translator(bundle):
    return Translator(bundle, constrained=True)


@pytest.fixture(scope="module")
def clubs(tmp_path_factory):
    script = "CREATE TABLE club (name TEXT, wins INT, founded_date TEXT)"
    path = tiny.database(tmp_path_factory.mktemp("clubs") / "clubs.db", script)
    with closing(sqlite3.connect(path)) as connection, connection:
        rows = [(name, wins, f"20{wins + 15}-03-15") for wins, name in enumerate(VALUES)]
        connection.executemany("INSERT INTO club VALUES (?, ?, ?)", rows)
    return path


@pytest.mark.parametrize("beams", [1, 2])
def test_a_named_cell_is_copied_letter_for_letter(bundle, clubs, beams):
    translator = Translator(bundle, beams=beams)
    for wins, name in enumerate(VALUES):
        answer = translator.answer(f"When was the club {name} founded?", clubs)
        assert translator.run(answer.sql, clubs).rows == [(f"20{wins + 15}-03-15",)]
        assert not answer.warnings


@pytest.mark.parametrize("name", ["Trondheim", "Kyrgyzstan Rovers", "D:\\Data", "大阪"])
def test_a_value_in_no_cell_is_the_questions_own_words(translator, clubs, name):
    answer = translator.answer(f"When was the club {name} founded?", clubs)
    assert answer.sql.endswith(f"name = '{name}'")
    assert "No cell of club.name" in answer.warnings[0]


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ("with wins < 5", 5),
        ("with wins>=5", 3),
        ("with at least 1,000 wins", 0),
        ("were founded in 2020", 1),
        ("were founded after January 31, 2020", 3),
        ("were founded on 15 March 2020", 1),
        ("were founded between 2016-01-01 and 2017-03-31", 2),
    ],
)
def test_numbers_and_dates_mean_what_was_asked(translator, clubs, words, count):
    answer = translator.answer(f"How many clubs {words}?", clubs)
    assert translator.run(answer.sql, clubs).rows == [(count,)]


@pytest.mark.parametrize(
    "question",
    ["What is the weather tomorrow?", "Who invented the telephone?", "What is the average salary?"],
)
def test_what_the_database_cannot_answer_has_little_confidence(translator, question):
    assert translator.answer(question, tiny.LIBRARY).confidence < 0.2


def test_a_plain_question_has_much_confidence(translator):
    answer = translator.answer("How many books are there?", tiny.LIBRARY)
    assert (answer.valid, answer.repaired, answer.warnings) == (True, False, ())
    assert answer.confidence > 0.8


def test_ask_tells_of_doubt_and_fails_on_invalid_sql(bundle, compress):
    def ask(question):
        status, printed = compress("ask", bundle, "--db", tiny.LIBRARY, question, "--json", "--run")
        return status, json.loads(printed)

    status, answer = ask("How many books are there?")
    assert (status, answer["valid"], answer["columns"]) == (0, True, ["count(*)"])
    status, answer = ask("What is the average freight of the shipments?")
    assert (status, answer["valid"], answer["confidence"]) == (4, False, 0)
    assert re.search("SQL is (not valid|incomplete)", answer["warnings"][0])


def test_cells_stay_text_in_any_encoding(bundle, tmp_path):
    path = tiny.database(
        tmp_path / "a.db",
        """CREATE TABLE club (name); INSERT INTO club VALUES ('=HYPERLINK("x")'), (-1),
        ('a' || char(13) || 'b'), (char(27) || '[2J'), (x'00ff'), (CAST(x'5a6feb' AS TEXT)),
        ('東')""",
    )
    command = [sys.executable, "-m", "compress", "ask", bundle, "--db", path, "--run"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output([*command, "List the names of the clubs."], env=environment)
    assert printed.decode("cp1252").split("\n")[2:-1] == [
        '"\'=HYPERLINK(""x"")"',
        *("-1", "a\\rb", "\\x1b[2J", "x'00ff'", "Zo\\xeb", "\\u6771"),
    ]


@pytest.mark.parametrize(
    "call",
    [
        lambda translator: translator.translate(None, tiny.LIBRARY),
        lambda translator: translator.answer("Why?", None),
        lambda translator: translator.answer(b"Why?", tiny.LIBRARY),
        lambda translator: translator.translate_many(None, tiny.LIBRARY),
        lambda translator: translator.translate_many([7], tiny.LIBRARY),
        lambda translator: translator.run(None, tiny.LIBRARY),
        lambda _: Translator(None),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(translator, call):
    with pytest.raises(CompressError):
        call(translator)


def test_a_loaded_translator_never_needs_its_folder_again(bundle, tmp_path):
    translator = Translator(copy := shutil.copytree(bundle, tmp_path / "bundle"), threads=2)
    (copy / "weights.bin").write_bytes(b"")
    shutil.rmtree(copy)
    question, sql = "How many books are there?", "select count(*) from book"
    assert translator.translate(question, tiny.LIBRARY) == sql
    assert translator.translate_many([question], tiny.LIBRARY) == [sql]


def test_a_forked_child_answers_and_exits_and_no_telemetry_starts(bundle, tmp_path):
    script = """
import os, sys
from compress import Translator
translator = Translator(sys.argv[1], threads=2)
translator.translate("How many books are there?", sys.argv[2])
if os.fork():
    sys.exit(os.wait()[1])
print(translator.translate("How many books are there?", sys.argv[2]))
"""
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-c", script, bundle, tiny.LIBRARY]
    printed = subprocess.check_output(command, env=environment, timeout=60, text=True)
    assert printed == "select count(*) from book\n"
    assert not list(tmp_path.iterdir())  # Its telemetry would have stored a device id.


def test_the_drafts_hold_no_name_of_the_training_data():
    example = load_split(tiny.DEMO_DATA)[0]
    query = "select zebra.title as walrus, {} from book zebra join [secret ledger] where 1"
    examples = [
        type(example)("", query.format(n), example.schema, example.database) for n in range(9)
    ]
    draft_model, vocabulary = learn(examples, tiny.vocabulary()), tiny.vocabulary()
    drafted = {symbol for usual in draft_model.following.values() for symbol, _ in usual}
    added = (drafted | set(draft_model.tokens)) - set(learn([], vocabulary).tokens)
    assert {vocabulary.text_of(token).strip() for token in added if token >= 0} <= {"[", "]"}


def test_views_give_way_to_tables_in_a_long_schema(translator, tmp_path):
    view = "CREATE VIEW dog_report_{} AS SELECT age AS dog_age, name AS dog_name FROM dog;"
    tables = "CREATE TABLE dog (name, age); CREATE TABLE invoice (total);"
    path = tiny.database(tmp_path / "long.db", tables + "".join(map(view.format, range(40))))
    answer = translator.answer("What is the average age of dogs?", path)
    assert answer.sql == "select avg(age) from dog"
    assert "40 tables and views" in answer.warnings[0]


def test_a_named_cell_that_the_model_leaves_out_is_searched_for(bundle, translator):
    question, database = "How many Voltmere inverters are online?", DEMO_DATA / "solar_farm.sqlite"
    greedy = Translator(bundle).answer(question, database)
    answer = translator.answer(question, database)
    assert "'Voltmere'" in answer.sql and "'online'" in answer.sql
    assert answer.repaired == any("does not use" in warning for warning in greedy.warnings)
