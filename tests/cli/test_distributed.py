"""Two CPU processes under `accelerate launch`."""

import os
import socket
import subprocess
import sys
from functools import partial

import pytest
import torch

from compress.model.batches import teacher_forced_batch
from compress.model.parallel.distributed import joined
from compress.records.analysis import Analysis
from compress.training import distillation
from compress.training.loop import Batches, Schedule, train
from compress.training.trainable import FullFinetune
from tests import tiny

LOSS = partial(distillation.loss, tiny.model("1.0"), torch.arange(tiny.TOKENS))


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
        "from compress.interventions import lab\n"
        "from compress.model import batches\n"
        "lab._ANSWERS_AT_A_TIME, batches.batches.__defaults__ = 6, (400,)\n"
        "main()\n"
    )
    arguments = ("analyze", "--limit", 6, "--studies", "fusion", "--out")
    done = launch(script, *arguments, tmp_path / "two")
    assert (done.returncode, done.stdout.count("Report:")) == (0, 1), done.stderr
    assert compress(*arguments, tmp_path / "one")[0] == 0
    one, two = (Analysis.read(tmp_path / name / "analysis.json") for name in ("one", "two"))
    assert one.findings == two.findings
    for row, other in zip(one.studies["fusion"].rows, two.studies["fusion"].rows, strict=True):
        assert row.whole.accuracy == other.whole.accuracy
        assert row.whole.confidence == pytest.approx(other.whole.confidence, abs=2e-4)


def distil(loss, group, length):
    """Distils a tiny model. Each round has two batches, which `group` arranges."""
    weights = FullFinetune(tiny.model("1.0"))
    batches = [
        (teacher_forced_batch([tiny.prompt(20, 5, seed)], [[5, seed + 2, 1]], 0), True)
        for seed in range(8)
    ]
    schedule = Schedule(Batches(length), "", learning_rate=0.05)
    train(weights, loss, lambda number: group(batches[2 * number : 2 * number + 2]), schedule)
    return weights.parameters


def test_two_processes_train_as_one_does_on_both_batches(tmp_path):
    done = launch("-m", "tests.cli.test_distributed", tmp_path / "parameters")
    assert done.returncode == 0, done.stderr
    alone = distil(
        lambda model, both: sum(LOSS(model, batch) for batch in both) / 2, lambda two: [two], 4
    )
    together, start = (
        torch.load(tmp_path / "parameters"),
        FullFinetune(tiny.model("1.0")).parameters,
    )
    assert 20 * distance(together, alone) < distance(start, alone)


def distance(first, second):
    return sum((one - other).norm() for one, other in zip(first, second, strict=True))


if __name__ == "__main__":
    with joined("cpu"):
        torch.save(distil(LOSS, list, 8), sys.argv[1])
