import io
import json

import pytest

from tests import tiny

BOOKS, COUNT_BOOKS = b"How many books are there?", "select count(*) from book"


@pytest.fixture
def ask(compress, bundle, monkeypatch):
    def run(lines, *options, database=tiny.LIBRARY):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(lines), "ascii"))
        return compress("ask", bundle, "--db", database, "--threads", 1, *options)

    return run


def test_each_line_is_a_question_however_the_file_was_saved(ask):
    status, printed = ask(
        b"\xef\xbb\xbf%b\r\n\r\n %b\r%b" % (BOOKS, BOOKS, BOOKS), "--json", "--run"
    )
    first, *others = map(json.loads, printed.splitlines())
    assert (status, others) == (0, [first, first])
    assert (first["question"], first["sql"]) == (BOOKS.decode(), COUNT_BOOKS)
    assert first["columns"] == ["count(*)"]


def test_a_refused_line_shifts_nothing(ask):
    lines = [b"caf\xe9", BOOKS, b"a" * 4001, BOOKS.decode().encode("utf-16-le"), BOOKS]
    assert ask(b"\n".join(lines)) == (1, f"\n{COUNT_BOOKS}\n\n\n{COUNT_BOOKS}\n")


def test_invalid_sql_sets_the_status_and_an_empty_line_ends_each_result(ask):
    status, printed = ask(b"What is the average freight of the shipments?\n" + BOOKS, "--run")
    invalid, valid, rest = (record.splitlines() for record in printed.split("\n\n"))
    assert (status, len(invalid), valid[:2], rest) == (4, 1, [COUNT_BOOKS, "count(*)"], [])


def test_no_question_is_an_error(ask):
    assert "Give a question" in ask(b"\n")[0]


def test_a_script_is_answered_in_its_dialect(ask, tmp_path):
    (script := tmp_path / "shop.sql").write_text('CREATE TABLE "Book" (id serial, title text);')
    status, printed = ask(BOOKS, "--dialect", "postgresql", database=script)
    assert (status, printed.lower()) == (0, 'select count(*) from "book"\n')
    assert '"Book"' in printed
