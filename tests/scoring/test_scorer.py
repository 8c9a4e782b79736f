import time
from dataclasses import replace

import pytest

from compress.errors import CompressError
from compress.scoring.scorer import Scorer, by_hardness, summarise

OLDEST = "SELECT name FROM singer ORDER BY age DESC LIMIT 1"
LUCKY = "SELECT name FROM singer WHERE age > 40"
ONE_OLDER = "INSERT INTO singer VALUES (4, 'Di', 70, 'UK')"


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT a.n FROM number a, number b, number c, number d",
        "SELECT count(*) FROM number a, number b, number c, number d",
        "WITH RECURSIVE u(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM u) SELECT n FROM u",
        "WITH RECURSIVE u(s) AS (SELECT 'a' UNION ALL SELECT s || s FROM u) SELECT max(s) FROM u",
        "DROP TABLE singer",
        "DELETE FROM singer RETURNING name",
        "UPDATE sqlite_master SET sql = ''",
        "CREATE TEMP TABLE copy AS SELECT * FROM singer",
        "ATTACH 'other.sqlite' AS other",
        "PRAGMA journal_mode = WAL",
        "PRAGMA user_version",
        "VACUUM INTO 'copy.sqlite'",
        "BEGIN",
    ],
)
def test_a_harmful_prediction_is_a_miss_and_touches_no_file(example, tmp_path, monkeypatch, sql):
    monkeypatch.chdir(tmp_path)
    before, start = files(tmp_path), time.process_time()
    # No rows are wanted, which is also what a statement that was let through would return.
    verdict = Scorer().score(example("SELECT id FROM empty"), sql)
    assert (verdict.execution, verdict.exact_match) == (False, False)
    assert time.process_time() - start < 10
    assert files(tmp_path) == before


def test_a_mistyped_database_is_an_error_and_is_not_created(example, tmp_path):
    mistyped = replace(example(OLDEST), database=tmp_path / "musik.sqlite")
    with pytest.raises(CompressError, match="no database file"):
        Scorer().score(mistyped, OLDEST)
    assert not mistyped.database.exists()


def test_a_failing_gold_query_is_named_and_counted_apart(example):
    scorer, broken = Scorer(), example("SELECT invented FROM singer")
    verdicts = [scorer.score(broken, broken.query), scorer.score(example(OLDEST), LUCKY)]
    assert scorer.executes(broken, OLDEST) is verdicts[0].execution is None
    assert "no such column: invented" in verdicts[0].gold_error
    accuracy = summarise(verdicts)
    assert (accuracy.questions, accuracy.execution, accuracy.gold_errors) == (2, 100, 1)
    assert list(by_hardness(verdicts)) == ["medium", "extra"]


def test_no_verdicts_sum_up_to_nothing():
    assert (summarise([]).questions, summarise([]).test_suite, by_hardness([])) == (0, None, {})


def test_a_verdict_is_computed_once(example, database):
    scorer = Scorer()
    verdict = scorer.score(example(OLDEST), LUCKY)
    database.unlink()
    assert scorer.score(example(OLDEST), LUCKY) == verdict


@pytest.mark.parametrize("apart", [True, False])
def test_a_suite_catches_a_lucky_query(example, make_database, tmp_path, apart):
    root = tmp_path / "suites" if apart else tmp_path
    make_database(root / "music" / "older.sqlite", ONE_OLDER)
    make_database(root / "music" / "unfit.sqlite", "DROP VIEW adult; DROP TABLE singer")
    scorer = Scorer(root if apart else None)
    verdicts = [scorer.score(example(OLDEST), sql) for sql in (LUCKY, OLDEST.lower())]
    assert [(v.execution, v.test_suite) for v in verdicts] == [(True, False), (True, True)]
    assert (summarise(verdicts).test_suite, summarise(verdicts).with_suite) == (50, 2)


def test_the_database_alone_is_no_suite(example, tmp_path):
    for scorer in (Scorer(), Scorer(tmp_path)):
        assert scorer.score(example(OLDEST), LUCKY).test_suite is None


def test_unrelated_databases_in_one_folder_are_no_suite(example, make_database, tmp_path):
    make_database(tmp_path / "mine" / "shop.sqlite", ONE_OLDER)
    mine = replace(example(OLDEST), database=make_database(tmp_path / "mine" / "music.sqlite"))
    assert Scorer().score(mine, LUCKY).test_suite is None


def test_a_mistyped_suite_folder_is_an_error(tmp_path):
    with pytest.raises(CompressError, match="no folder of test suites"):
        Scorer(tmp_path / "suits")


@pytest.mark.parametrize(
    ("gold", "sql", "strict"),
    [
        ("SELECT count(DISTINCT country) FROM singer", "SELECT count(country) FROM singer", False),
        ("SELECT count(DISTINCT name) FROM singer", "SELECT count(name) FROM singer", True),
        ("SELECT name FROM singer WHERE age > 90", "SELECT title FROM song WHERE sales < 0", False),
        ("SELECT name FROM singer WHERE age > 90", "SELECT name FROM singer WHERE age > 99", False),
        (
            'SELECT id FROM singer WHERE name = "Di"',
            "select id from singer where name = 'Di'",
            True,
        ),
        ("SELECT count(*) FROM empty", "SELECT count(*) FROM song WHERE sales < 0", False),
    ],
)
def test_strict_execution_stands_beside_the_official_verdict(example, gold, sql, strict):
    verdict = Scorer().score(example(gold), sql)
    assert (verdict.execution, verdict.strict_execution) == (True, strict)
