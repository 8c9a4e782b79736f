import csv
import io
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compress.data.dataset import has_split, load_split
from compress.db.database import Database
from compress.errors import CompressError
from tests import tiny

ROWS = [(e.question, e.query) for e in load_split(tiny.DEMO_DATA)[:25]]


def table(rows, header=("question", "query"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


def folder_with(folder, text, name="questions.csv"):
    shutil.copy(tiny.LIBRARY, folder)
    (folder / name).write_bytes(text.encode())
    return folder


def pairs(folder, split="all"):
    return [(example.question, example.query) for example in load_split(folder, split)]


OBJECTS = [{"Question": question, "sql": query, "db_id": "library"} for question, query in ROWS]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("questions.csv", table(ROWS)),
        ("Questions.CSV", "\ufeffsep=;\r\n" + table(ROWS, (" Question ", "SQL"), delimiter=";")),
        ("questions.csv", "My questions,\n,\n" + table([*ROWS[:3], (), ("", ""), *ROWS[3:]])),
        ("questions.csv", table(ROWS, delimiter="\t", lineterminator="\r")),
        ("questions.csv", table([(*row, "") for row in ROWS], ("question", "query", ""))),
        ("questions.json", json.dumps(OBJECTS)),
        ("questions.jsonl", "\r\n\r\n".join(map(json.dumps, OBJECTS))),
    ],
    ids=range(7),
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path, name, text):
    assert pairs(folder_with(tmp_path, text, name)) == ROWS


def test_the_parsed_sql_of_spiders_files_is_passed_over(tmp_path):
    items = [{"question": text, "query": query, "sql": {"select": []}} for text, query in ROWS]
    assert pairs(folder_with(tmp_path, json.dumps(items), "questions.json")) == ROWS
    del items[1]["query"]
    with pytest.raises(CompressError, match=r"Item 2 .* sql that is not text"):
        pairs(folder_with(tmp_path, json.dumps(items), "questions.json"))


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u3000", " \u200b", "\ufeff "])
def test_other_spaces_are_plain_ones_except_in_a_literal(tmp_path, space):
    row = (f"Who{space}else?", f"SELECT{space}'a{space}b'{space}", f"library{space}")
    folder = folder_with(tmp_path, table([row], (f"question{space}", "query", f"db{space}id")))
    assert pairs(folder) == [("Who else?", f"SELECT 'a{space}b'")]


VISIBLE = st.characters(codec="utf-8", exclude_categories=("Cs", "Cc", "Cf", "Z"))
CELLS = st.text(VISIBLE | st.sampled_from(' \t\n",;'), min_size=1).map(str.strip).filter(bool)


@settings(max_examples=40)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_cells_come_back_as_written(tmp_path_factory, rows, delimiter):
    folder = folder_with(tmp_path_factory.mktemp("custom"), table(rows, delimiter=delimiter))
    assert pairs(folder) == rows


def test_splits_are_made_by_gold_query_whatever_the_order(tmp_path):
    twice = [*ROWS, *((f"Again: {question}", query) for question, query in ROWS)]
    train, dev = (pairs(folder_with(tmp_path, table(twice)), split) for split in ("train", "dev"))
    assert (len(train), len(dev)) == (30, 20)
    assert not {query for _, query in train} & {query for _, query in dev}
    assert pairs(folder_with(tmp_path, table(twice[::-1])), "dev") == dev[::-1]


def test_given_splits_are_kept(tmp_path):
    rows = [(*ROWS[0], "Dev"), (*ROWS[1], "test")]
    folder = folder_with(tmp_path, table(rows, ("question", "query", "split")))
    assert (pairs(folder, "test"), has_split(folder, "train")) == (ROWS[1:2], False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,query\nWhy?,select 1\nWho?,select a, b from t\n", "Line 3 .* more cells"),
        ('question,query\n"Two\nlines",select 1\nWho?,\n', "Line 4 .* no query"),
        ('question,query\nWho?,"select 1\nWhy?,select 2\n', "Line 2 .* quote"),
        ("question,query,db_id\nWho?,select 1,shop\n", "Line 2 .* 'shop'.* library.sqlite"),
        ("question,query,split\nWho?,select 1,dev\nWhy?,select 2,\n", "Line 3 .* split"),
        ("ask,answer\nWho?,select 1\n", "no header row"),
        ("question,query\n", "no questions"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, text, message):
    with pytest.raises(CompressError, match=message):
        load_split(folder_with(tmp_path, text), "all")


def test_wikisql_queries_run_without_regard_to_case(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    rows = [["O'Neil", "1,200", "A"], ["Lee", 900, "b"]]
    tables = {"id": "1-1", "header": ["Player Name", "Order", "Order"], "rows": rows}
    queries = [
        {"sel": 1, "agg": 0, "conds": [[0, 0, "o'neil"]]},
        {"sel": 2, "agg": 3, "conds": [[1, 1, "1,000"], [2, 0, "a"]]},
    ]
    questions = [json.dumps({"question": "Q", "table_id": "1-1", "sql": sql}) for sql in queries]
    (tmp_path / "dev.tables.jsonl").write_text(
        json.dumps(tables | {"types": ["text", "real", "text"]})
    )
    (tmp_path / "dev.jsonl").write_text("\n".join(questions))
    assert [Database(e.database).run(e.query).rows for e in load_split(tmp_path)] == [
        [(1200,)],
        [(1,)],
    ]
    (tmp_path / "dev.jsonl").write_text(questions[0] + "\n" + questions[1].replace("1-1", "9"))
    with pytest.raises(CompressError, match=r"Line 2 .* not there"):
        load_split(tmp_path)
