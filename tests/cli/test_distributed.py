"""Two CPU processes under `accelerate launch`."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch

from compress.cli.main import main
from compress.interventions import lab
from compress.model import batches as batching
from compress.model.batches import teacher_forced_batch
from compress.model.parallel import distributed
from compress.records.analysis import Analysis
from compress.training import distillation
from compress.training.loop import Batches, Schedule, train
from compress.training.trainable import FullFinetune
from tests import tiny

ANALYZE = ("analyze", "--limit", 6, "--studies", "fusion", "--out")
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


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """A folder with what `train_and_analyze` wrote. One launch serves both, since it is slow."""
    folder = tmp_path_factory.mktemp("launched")
    done = launch("-m", "tests.cli.test_distributed", *ANALYZE, folder / "two")
    assert (done.returncode, done.stdout.count("Report:")) == (0, 1), done.stderr
    return folder


def test_two_processes_give_the_analysis_of_one(launched, compress):
    assert compress(*ANALYZE, launched / "one")[0] == 0
    one, two = (Analysis.read(launched / name / "analysis.json") for name in ("one", "two"))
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


def test_two_processes_train_as_one_does_on_both_batches(launched):
    alone = distil(
        lambda model, both: sum(LOSS(model, batch) for batch in both) / 2, lambda two: [two], 4
    )
    together, start = (
        torch.load(launched / "parameters"),
        FullFinetune(tiny.model("1.0")).parameters,
    )
    assert 20 * distance(together, alone) < distance(start, alone)


def distance(first, second):
    return sum((one - other).norm() for one, other in zip(first, second, strict=True))


def train_and_analyze():
    """Runs the command. Its processes first train together, once they have joined."""
    joined = distributed.joined

    @contextmanager
    def joined_and_trained(device):
        with joined(device):
            torch.save(distil(LOSS, list, 8), Path(sys.argv[-1]).with_name("parameters"))
            yield

    distributed.joined = joined_and_trained
    # In smaller pieces than usual, so that the second process gets some of each kind.
    lab._ANSWERS_AT_A_TIME, batching._BATCH_TOKENS = 6, 400
    main()


if __name__ == "__main__":
    train_and_analyze()
