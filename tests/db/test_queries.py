import signal
import time

import pytest

from compress.db.database import Database
from compress.errors import CompressError

ENDLESS = "WITH RECURSIVE u(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM u) SELECT max(n) FROM u"


def test_rows_come_with_their_columns(database):
    result = Database(database).run("SELECT raw, picture AS p, missing FROM odd LIMIT 1;")
    assert result.columns == ("raw", "p", "missing")
    assert (result.rows, result.truncated) == ([("A\\xffB", b"\x00\xff", None)], False)


def test_virtual_tables_can_be_read(tmp_path, make_database):
    notes = "CREATE VIRTUAL TABLE note USING fts5(body); INSERT INTO note VALUES ('la la')"
    database = make_database(tmp_path / "notes.sqlite", notes)
    assert Database(database).run("SELECT body FROM note('la')").rows == [("la la",)]
    assert Database(database).run("SELECT value FROM json_each('[7]')").rows == [(7,)]


def test_only_a_longer_result_is_truncated(database):
    assert not Database(database).run("SELECT n FROM number").truncated
    result = Database(database).run("SELECT * FROM number a, number b, number c, number d")
    assert (len(result.rows), result.truncated) == (1000, True)


@pytest.mark.parametrize(
    ("sql", "limits", "cause"),
    [
        ("SELECT invented FROM singer", {}, "no such column: invented"),
        ("DROP TABLE singer", {}, "only reading"),
        ("SELECT 1; SELECT 2", {}, "one statement"),
        ("", {}, "selects nothing"),
        ("SELECT zeroblob(1e9)", {}, "too big"),
        ("SELECT zeroblob(1e6) FROM number", {}, "too much memory"),
        (ENDLESS, {"seconds": 0.05}, "0.05 seconds"),
        (ENDLESS, {"max_steps": 10_000}, "10,000 steps"),
    ],
)
def test_an_error_names_its_cause(database, sql, limits, cause):
    with pytest.raises(CompressError, match=cause):
        Database(database).run(sql, **limits)


def test_ctrl_c_is_not_taken_for_a_failed_query(database):
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    start = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            Database(database).run(ENDLESS)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert time.monotonic() - start < 5
