"""Two CPU processes under `accelerate launch`."""

import os
import socket
import subprocess
import sys

import pytest

from compress.records.analysis import Analysis
from compress.records.tuning import Tuning
from tests import tiny


def launch(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
    command = [sys.executable, *launcher, "--main_process_port", port, *arguments]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, timeout=300
    )


def test_two_processes_give_the_analysis_of_one(tmp_path, compress):
    # In smaller pieces than usual, so that the second process gets some of each kind.
    (script := tmp_path / "small.py").write_text(
        "from compress.cli.main import main\n"
        "from compress.model import batches, lab\n"
        "lab._ANSWERS_AT_A_TIME, batches.batches.__defaults__ = 6, (400,)\n"
        "main()\n"
    )
    arguments = ("analyze", "--limit", 6, "--studies", "fusion", "--out")
    done = launch(script, *arguments, tmp_path / "two")
    assert (done.returncode, done.stdout.count("Report:")) == (0, 1), done.stderr
    assert compress(*arguments, tmp_path / "one")[0] == 0
    one, two = (Analysis.read(tmp_path / name / "analysis.json") for name in ("one", "two"))
    assert one.findings == two.findings
    for own, other in zip(one.studies["fusion"].rows, two.studies["fusion"].rows, strict=True):
        assert own.whole.accuracy == other.whole.accuracy
        assert own.whole.confidence == pytest.approx(other.whole.confidence, abs=2e-4)


def test_two_processes_share_the_training(tmp_path):
    model = tiny.saved("1.0", tmp_path)
    done = launch(
        "-m",
        "compress",
        "finetune",
        "--model",
        model,
        "--data",
        tiny.FERRIES,
        "--out",
        tmp_path / "out",
        "--minutes",
        0.05,
        "--rate",
        0.1,
    )
    assert done.returncode == 0, done.stderr
    scores = Tuning.read(tmp_path / "out" / "finetune.json").scores
    assert scores[-1][1] > scores[0][1]
