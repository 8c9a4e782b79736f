import json
from importlib.metadata import version

import pytest
import torch

from compress.data.dataset import load_split
from tests import tiny


def test_evaluate_scores_predictions_in_the_datas_order(compress, tmp_path):
    gold = [example.query for example in load_split(tiny.DEMO_DATA)]
    (tmp_path / "sql.txt").write_text("\n".join(["", *gold[1:]]))
    status, printed = compress(
        "evaluate", "--predictions", tmp_path / "sql.txt", "--json", "--data", tiny.DEMO_DATA
    )
    result = json.loads(printed)
    assert status == 0
    assert [item["execution"] for item in result["items"]] == [False] + [True] * 149
    assert result["execution"] == result["exact_match"] == pytest.approx(100 * 149 / 150)


def test_evaluate_scores_a_model_and_its_bundle_alike(compress, bundle):
    options = ("--limit", 8, "--json", "--data", tiny.DEMO_DATA)
    model = json.loads(compress("evaluate", *options)[1])
    exported = json.loads(compress("evaluate", bundle, *options)[1])
    assert [item["index"] for item in model["items"]] == [
        item["index"] for item in exported["items"]
    ]
    for result in (model, exported):
        assert result["items"][-1]["sql"] == "select count(*) from lighthouse"
        assert result["items"][-1]["execution"]
        assert result["items"][-1]["confidence"] > 0.5
    assert "no suite" in compress("evaluate", bundle, "--limit", 2)[1]


def test_ask_prints_only_the_sql(compress, bundle):
    printed = compress("ask", bundle, "--db", tiny.LIBRARY, "How many books are there?")
    assert printed == (0, "select count(*) from book\n")


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA works here")
@pytest.mark.parametrize("command", [("analyze", "--out", "new"), ("evaluate",), ("bench", ".")])
def test_cuda_that_is_not_usable_is_named(compress, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "CUDA cannot be used" in compress(*command, "--device", "cuda")[0]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("analyze", "--out", "new", "--data", "nowhere"), "no data folder"),
        (("analyze", "--out", "new", "--model", "./nowhere"), "no model folder"),
        (("analyze", "--out", "new", "--studies", "tea"), "no study 'tea'"),
        (("analyze", "--out", "."), "not empty and holds no run"),
        (("analyze", "--out", "notes.txt"), "is a file"),
        (("prune", "new"), "holds no analysis"),
        (("prune", "new", "--budget", "nan"), "--budget"),
        (("evaluate", "--predictions", "nowhere"), "nowhere"),
        (("evaluate", "--split", "test"), "no test split"),
        (("ask", ".", "--db", "notes.txt", "Why?"), "not a bundle"),
        (("bench", "."), "not a bundle"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(
    compress, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert message in compress(*arguments)[0]
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_version_is_the_packages(compress):
    assert compress("--version") == (0, f"compress {version('compress')}\n")
