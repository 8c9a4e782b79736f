"""Fixtures import torch themselves: xdist's main process reads this file and runs no test."""

import atexit
import gc
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from compress.cli.main import main
from compress.data.dataset import load_split
from compress.records.cuts import Plan
from compress.records.journal import Journal
from compress.records.manifest import Origin

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Each of xdist's workers keeps to one core. Threads that wait for a busy one waste it.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])
    os.environ["OMP_NUM_THREADS"] = "1"

SLOWEST = (
    "tests/cli/test_prune.py",
    "tests/analyses",
    "tests/training",
    "tests/bench",
    "tests/cli",
    "tests/export",
)
"""These start first, so that the short files are left to even out the workers."""


def pytest_collection_modifyitems(items):
    def place(item):
        places = [index for index, path in enumerate(SLOWEST) if item.nodeid.startswith(path)]
        return min(places, default=len(SLOWEST))

    items.sort(key=place)
    gc.freeze()  # Or each full collection would walk all that torch and transformers import.
    atexit.register(gc.unfreeze)


@pytest.fixture(scope="session", autouse=True)
def _shortcuts():
    from tests import shortcuts

    with pytest.MonkeyPatch.context() as patch:
        shortcuts.share_tokenizers(patch)
        shortcuts.merge_the_demo_once(patch)
        yield


@pytest.fixture(scope="session")
def spider_dir():
    folder = os.environ.get("SPIDER_DIR")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SPIDER_DIR does not name the Spider data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def peers_python():
    python = os.environ.get("PEERS_PYTHON")
    if not python:
        pytest.skip("PEERS_PYTHON does not name a Python with optimum-onnx and ctranslate2")
    # Not resolved: a virtual environment's Python is a link to one without its packages.
    return Path(python).absolute()


@pytest.fixture(scope="session")
def demo():
    from compress.model.checkpoints.loading import load
    from tests import tiny

    return load(str(tiny.DEMO_MODEL))


@pytest.fixture(scope="session")
def calibration_data(demo, tmp_path_factory):
    from compress.training.calibration_data import CalibrationData
    from tests import tiny

    journal = Journal(tmp_path_factory.mktemp("journal"), "")
    return CalibrationData(demo, load_split(tiny.DEMO_DATA, "train"), journal)


@pytest.fixture(scope="session")
def export_demo(demo, calibration_data, tmp_path_factory):
    from compress.export.bundle.writer import export

    ranges = calibration_data.batches(16, 0, None)
    origin = Origin(model=demo.name, fingerprint=demo.fingerprint)

    def export_as(precision, model=demo.model, **settings):
        folder = tmp_path_factory.mktemp("demo") / "bundle"
        plan = Plan(cuts=(), precision=precision, **settings)
        export(model, plan, origin, demo.vocabulary, calibration_data.draft_model, ranges, folder)
        return folder

    return export_as


@pytest.fixture(scope="session")
def bundle(export_demo):
    """The demo model in int8, with no cuts."""
    return export_demo("int8")


@pytest.fixture
def compress(capsys, monkeypatch):
    """Runs the command in this process. Gives its status or error message, and what it printed."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["compress", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run


MUSIC = """
CREATE TABLE singer (id INTEGER PRIMARY KEY, name TEXT, age INT, country TEXT);
CREATE TABLE song (title TEXT, singer_id INT REFERENCES singer (id), sales INT);
CREATE TABLE odd (raw TEXT, picture BLOB, missing TEXT, "order" INT, "first name" TEXT);
CREATE TABLE empty (id INT);
CREATE TABLE number (n INT);
CREATE VIEW adult AS SELECT name FROM singer WHERE age > 30;
INSERT INTO singer VALUES (1, 'Ada', 25, 'FR'), (2, 'Bo', 41, 'FR'), (3, 'Cy', 33, 'distinct');
INSERT INTO song VALUES ('One', 1, 10), ('Two', 1, 30), ('Three', 2, 20);
INSERT INTO odd VALUES (CAST(x'41ff42' AS TEXT), x'00ff', NULL, 1, 'A'), ('c', NULL, 'd', 2, 'B');
WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 1000)
INSERT INTO number SELECT n FROM up;
"""


@pytest.fixture(scope="session")
def make_database():
    def make(path, changes=""):
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"BEGIN; {MUSIC} {changes}; COMMIT")
        return path

    return make


@pytest.fixture
def database(tmp_path, make_database):
    return make_database(tmp_path / "music" / "music.sqlite")
