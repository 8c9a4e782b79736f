"""Verdicts equal the official scorer's on Spider's dev set."""

import json
from collections import Counter

import pytest

from compress.data.dataset import load_split
from compress.scoring.exact_match.parsing import parse_officially
from compress.scoring.predictions import read_predictions
from compress.scoring.scorer import Scorer, by_hardness, summarise

SYSTEMS = ["c3", "codes-1b", "dail-sql-gpt4", "din-sql", "graphix", "resdsql"]


@pytest.fixture(scope="module")
def shared(spider_dir):
    if not (spider_dir.parent / "scoring").is_dir():
        pytest.skip("the official verdicts do not lie beside the Spider data")
    return spider_dir.parent


@pytest.fixture(scope="module")
def dev(spider_dir):
    return load_split(spider_dir)


@pytest.fixture(scope="module")
def score(dev):
    scorer = Scorer()
    return lambda path: list(map(scorer.score, dev, read_predictions(path, len(dev))))


@pytest.mark.parametrize("system", SYSTEMS)
def test_every_verdict_is_the_official_one(shared, dev, score, system):
    official = json.loads((shared / "scoring" / "verdicts.json").read_text())[system]
    verdicts = score(shared / "scoring" / "predictions" / f"{system}.txt")
    for index, (example, verdict) in enumerate(zip(dev, verdicts, strict=True)):
        parsed, exact, runs = (official[k][index] == "1" for k in ("parsed", "exact", "execution"))
        assert verdict.execution == runs, verdict.sql
        assert verdict.leaderboard_exact_match == exact, verdict.sql
        if parsed:
            assert verdict.exact_match == exact, verdict.sql
        else:
            assert parse_officially(verdict.sql, example.schema) is None, verdict.sql


def test_the_demo_model_scores_its_known_figures(shared, score):
    verdicts = score(shared / "models" / "t5-small-spider" / "dev-outputs.txt")
    accuracy = summarise(verdicts)
    assert round(accuracy.leaderboard_exact_match, 1) == round(accuracy.exact_match, 1) == 46.9
    assert round(accuracy.execution, 1) == 48.5
    assert (accuracy.test_suite, accuracy.with_suite, accuracy.gold_errors) == (None, 0, 0)
    counts = [(level, part.questions) for level, part in by_hardness(verdicts).items()]
    assert counts == [("easy", 248), ("medium", 446), ("hard", 174), ("extra", 166)]


def test_a_suite_catches_queries_that_were_right_by_luck(shared, dev):
    scorer = Scorer(shared / "scoring" / "test-suite")
    predictions = read_predictions(shared / "scoring" / "predictions" / "c3.txt", len(dev))
    outcomes = Counter(
        (verdict.execution, verdict.test_suite)
        for example, sql in zip(dev, predictions, strict=True)
        if example.schema.db_id == "pets_1"
        for verdict in [scorer.score(example, sql)]
    )
    assert set(outcomes) == {(True, True), (True, False), (False, False)}
