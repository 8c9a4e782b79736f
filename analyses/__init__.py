"""One module for each study: a model and its questions in, a typed record out."""

import tempfile
import weakref
from functools import partial
from importlib import import_module
from pathlib import Path
from shutil import rmtree
from typing import get_args

from compress import DEMO_DATA, DEMO_MODEL
from compress.errors import CompressError
from compress.interventions import measures
from compress.interventions.lab import Lab
from compress.model.checkpoints.layout_detection import with_layout
from compress.model.checkpoints.loading import load
from compress.records.analysis import Condition, CutFinding, Row, Study, TokenType
from compress.records.cuts import Cut, LibraryFormat, Matching
from compress.records.templates import InputTemplate

__all__ = ["STUDIES", "Cut", "accuracy", "confidence", "find_cuts", "open_lab", "run_study"]

REDUNDANCY = "redundancy"
"""The study whose findings pruning cuts by."""
BRIEF = ("attention", "heads", "fusion", "end-to-end")
"""These have a brief form, which `analyze` runs by default beside that one."""
STUDIES = (REDUNDANCY, *BRIEF, "states", "tracing", "relevance", "errors", "probing")
OF_NAMES = ("attention", "heads", "states", "tracing", "relevance", "probing")
"""These follow the schema's names in the input."""


def open_lab(
    model: str = DEMO_MODEL,
    data: str | Path = DEMO_DATA,
    limit: int | None = None,
    work: str | Path | None = None,
    input_format: str | Path | InputTemplate | None = None,
    values: Matching = "exact",
) -> Lab:
    """Loads a model and the questions that it is studied on.

    Finished measurements are kept in the folder `work`, or else until the lab is gone.
    """
    checkpoint = with_layout(load(str(model), input_format), Path(data), values)
    folder = Path(work or tempfile.mkdtemp())
    lab = Lab(checkpoint, Path(data), folder, limit, values)
    if work is None:
        weakref.finalize(lab, rmtree, folder, ignore_errors=True)
    return lab


def check_name(name: str) -> str:
    """Returns the name if it is a study's, and raises otherwise."""
    if name not in STUDIES:
        raise CompressError(f"There is no study {name!r}. Choose from {', '.join(STUDIES)}.")
    return name


def run_study(lab: Lab, name: str, brief: bool = False) -> Study:
    """Runs a study, whole or in its brief form, unless the lab's journal holds its result."""
    if name == REDUNDANCY:
        return find_cuts(lab)[0]
    if brief:
        lab = lab.in_brief()
    module = import_module(f"analyses.{check_name(name).replace('-', '_')}")
    compute = partial(module.brief if brief else module.study, lab)
    key = ("study", name, brief, lab.limit, lab.checkpoint.pretrained, lab.training_fingerprint)
    return lab.journal.remember(key, Study, compute).model_copy(update={"whole": not brief})


def find_cuts(lab: Lab) -> tuple[Study, tuple[CutFinding, ...]]:
    """Runs the study of redundancy, unless the lab's journal holds it. Returns its findings too."""
    from analyses import redundancy

    key = ("study", REDUNDANCY, lab.limit, lab.training_fingerprint)
    compute = partial(redundancy.study, lab)
    return lab.journal.remember(key, tuple[Study, tuple[CutFinding, ...]], compute)


def find_cuts_for(lab: Lab, library: LibraryFormat) -> tuple[CutFinding, ...]:
    """Measures the cuts that the library's files can hold, unless the lab's journal has them."""
    from analyses import redundancy

    key = ("findings", library, lab.limit, lab.training_fingerprint)
    compute = partial(redundancy.for_library, lab, library)
    return lab.journal.remember(key, tuple[CutFinding, ...], compute)


def confidence(lab: Lab, *cuts: Cut) -> dict[TokenType, float]:
    """The mean probability of the gold terms under the cuts, by token type.

    Only the terms that the clean model gets right are counted.
    """
    if any(cut.needs_node for cut in cuts):
        term_probs = lab.node_term_probs([cuts], "The cut", usual=100)
    else:
        term_probs = lab.term_probs([cuts], "The cut", shortest=1)
    means = {kind: term_probs.confidence(cuts, kind) for kind in get_args(TokenType)}
    return {kind: mean for kind, mean in means.items() if mean is not None}


def accuracy(lab: Lab, *cuts: Cut) -> Row:
    """Exact match and execution under the cuts, and their change from the clean model."""
    if any(cut.needs_node for cut in cuts):
        raise CompressError("A whole query has no one self-node. Use `confidence` for such a cut.")
    return measures.end_to_end(lab, [Condition(path="given", cuts=cuts)], "The cut")[0]
