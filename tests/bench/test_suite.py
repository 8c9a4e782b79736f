"""`compress bench`, on the demo model's bundle."""

import json

import pytest

from compress.bench import suite


@pytest.fixture(autouse=True)
def short_calibration(monkeypatch):
    monkeypatch.setattr(suite, "_CALIBRATION_QUESTIONS", 4)


def test_bench_names_the_peers_that_cannot_run(compress, bundle):
    status, printed = compress("bench", bundle, "--limit", 2, "--threads", 1, "--json")
    result = json.loads(printed)
    names = [system["name"] for system in result["systems"]]
    assert status == 0
    assert names[:2] == ["bundle", "clean model, our runtime"]
    assert "transformers fp32" in names
    assert "No module named 'optimum'" in result["not_run"]["optimum"]
    assert all(system["mean"] > 0 and system["throughput"] > 0 for system in result["systems"])


def test_bench_times_the_other_decodings(compress, bundle):
    status, printed = compress("bench", bundle, "--limit", 1, "--decodings", "--json")
    names = {system["name"] for system in json.loads(printed)["systems"]}
    assert (status, len(names)) == (0, 6)
    assert {"clean, greedy, constrained", "bundle, 4 beams"} < names
