"""analyze and prune on the demo model, cut down to a few questions and findings."""

import json
import shutil
from contextlib import contextmanager

import pytest

from analyses.redundancy import order, other_stand_ins, schema, sublayers
from compress.bench import backends
from compress.pruning import job
from compress.pruning.measuring import builder
from compress.pruning.measuring.timing import Timer
from compress.training import calibration_data
from tests import tiny


def few_questions(folder):
    """The first two questions on each of four databases, and six to train on."""
    shutil.copytree(tiny.DEMO_DATA, folder)
    for name, keep in (
        ("dev", lambda index: index < 100 and index % 25 < 2),
        ("train_spider", lambda index: index % 12 == 0),
    ):
        path = folder / f"{name}.json"
        rows = json.loads(path.read_text())
        path.write_text(json.dumps([row for index, row in enumerate(rows) if keep(index)]))
    return folder


@contextmanager
def short_orders():
    """A few findings of each sort, with a focus."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(order, "MAX_SAVING", {"cpu": 0.1, "cuda": 0.03})
        patch.setattr(schema, "_MAX_NATS", 0)
        patch.setattr(sublayers, "_SHORTLISTED_SHARE", 0.1)
        patch.setattr(other_stand_ins, "_FITTING_QUESTIONS", 4)
        patch.setattr(calibration_data, "MIN_QUESTIONS_TO_FOCUS", 1)
        patch.setattr(builder, "_RANGE_QUESTIONS", 6)
        yield


def leave_out_timings(patch):
    """Leaves out what is slowest: plans side by side, the paper's cuts, and transformers."""
    patch.setattr(Timer, "speedups", lambda self, plans: [1.0] * len(plans))
    patch.setattr(job, "compare_with_paper", lambda *_: ())
    patch.setattr(backends, "blocked_by_prefix", lambda _: {"transformers": "It is slow."})
