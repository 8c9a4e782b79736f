"""What a release has written opens in every later one. Never regenerate `version-1/`."""

import json
from pathlib import Path

import numpy as np

from compress.data.dataset import fingerprint, load_split
from compress.records.analysis import Analysis
from compress.records.cuts import Plan
from compress.records.prune_result import PruneResult
from compress.report.page import render
from compress.runtime.engine import Engine
from tests import tiny
from tests.export.bundles import stepper

STORED = Path(__file__).parent / "version-1"


def test_a_stored_bundle_computes_what_it_did():
    engine = Engine(STORED / "bundle", threads=1)
    prompt = engine.databases.get(tiny.LIBRARY, None).serialiser.prompt("How many books?")
    found = stepper(engine.graphs, prompt)([0, 5, 9], [-1, 0, 1], [0, 1, 2])
    expected = json.loads((STORED / "logits.json").read_text())
    # int8 kernels round differently from one processor to the next.
    np.testing.assert_allclose(found, expected, atol=0.2)
    assert engine.answer("How many books?", tiny.LIBRARY).sql


def test_a_stored_plan_opens():
    plan = Plan.read(STORED / "plan.json")
    assert (plan.precision, len(plan.cuts), plan.cuts[2].heads) == ("fp32", 4, (1,))


def test_a_stored_run_opens_and_is_reported():
    page = render(Analysis.read(STORED / "analysis.json"), PruneResult.read(STORED / "prune.json"))
    assert "too small to prove the budget" in page


def test_data_keeps_the_fingerprint_that_stored_runs_know_it_by():
    assert fingerprint(load_split(tiny.DEMO_DATA)) == "873a50eb5a2fc995"
