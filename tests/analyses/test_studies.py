"""Each study on the demo model, and the takeaways."""

from dataclasses import replace

import numpy as np
import pytest

from analyses import STUDIES, Cut, accuracy, attention, confidence, open_lab, run_study
from analyses.conclusions.takeaways import takeaways
from compress import CompressError
from compress.data.terms import target
from compress.interventions.cases import Case
from compress.interventions.lab import Lab
from compress.interventions.term_probs import GoldTerm, TermProbs
from compress.model.inference import generation
from compress.records.analysis import Analysis, Estimate, Study
from compress.records.paths import condition
from compress.report.page import render
from tests import tiny

WITHOUT_BRIEF_FORM = STUDIES[5:]


@pytest.fixture(scope="module")
def lab():
    return open_lab(limit=4)


@pytest.fixture(scope="module")
def studies(lab):
    with pytest.MonkeyPatch.context() as patch:  # A corrupted model writes on to the limit.
        patch.setattr(generation, "MAX_NEW_TOKENS", 48)
        return {name: run_study(lab, name) for name in WITHOUT_BRIEF_FORM}


def cells(grid):
    return {name: dict(zip(grid.columns, values, strict=True)) for name, values in grid.rows}


def test_one_cut_from_python(lab):
    to_schema = Cut(module="decoder.cross", layers=range(6), keys="S")
    assert confidence(lab)["table"] > 0.8 > confidence(lab, to_schema)["table"]
    assert accuracy(lab, to_schema).whole.accuracy.execution == 0
    node, context = (
        confidence(lab, to_schema.model_copy(update={"keys": keys})) for keys in ("node", "context")
    )
    assert node["table"] < context["table"]
    with pytest.raises(CompressError, match="no study 'tea'"):
        run_study(lab, "tea")


def test_states_show_that_a_name_needs_its_own_encoding(studies):
    table = cells(studies["states"].grids[0])
    assert table["all"]["encodings, column"] < 0.2 < table["structure context"]["encodings, column"]
    assert table["all"]["restored, column"] > 0.8
    assert table["self-node"]["encodings, syntax"] is None


def test_tracing_maps_every_token_in_every_layer(studies, lab):
    (grid,) = studies["tracing"].exhibits[0].maps
    assert (len(grid.rows), grid.columns[-1]) == (6, "</s>")


def test_errors_come_with_examples(studies):
    counts = cells(studies["errors"].grids[1])
    assert sum(row["cross →S"] for row in counts.values()) > 0
    assert all(e.queries["clean"] != e.queries["corrupted"] for e in studies["errors"].exhibits)


def test_probes_with_too_little_to_learn_from_are_unclear(studies):
    assert list(cells(studies["probing"].grids[0])) == ["tuned", "pretrained", "random"]
    assert cells(studies["relevance"].grids[0])["exact text match"]["precision"] > 0.5
    outcomes = {takeaway.title: takeaway.outcome for takeaway in takeaways(studies)}
    assert outcomes["Takeaway 1"] == outcomes["Takeaway 4"] == "unclear"


@pytest.mark.parametrize(
    ("low", "high", "outcome"), [(-2, 1, "holds"), (-9, 1, "unclear"), (-40, -30, "fails")]
)
def test_a_takeaway_follows_its_intervals(low, high, outcome):
    estimates = {
        "low": Estimate(value=(low + high) / 2, low=low, high=high),
        "low over high": Estimate(value=20, low=10, high=30),
    }
    assert takeaways({"end-to-end": Study(estimates=estimates)})[-1].outcome == outcome


def test_prefix_rows_are_there_only_for_a_model_with_a_prefix(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "_PATHS_BY_LAYER", ("encoder all", "cross →T", "cross →S"))
    monkeypatch.setattr(attention, "_LAYER_RANGES", ("all",))
    small = replace(demo, model=tiny.model("unifiedskg", tiny.ALL_TOKENS))
    for checkpoint, expected in (
        (small, True),
        (replace(demo, model=tiny.model("1.0", tiny.ALL_TOKENS)), False),
    ):
        study = attention.study(Lab(checkpoint, tiny.DEMO_DATA, tmp_path / str(expected), 2))
        assert ("encoder TS→P" in {row.path for row in study.rows}) == expected
        assert ("node→P" in dict(study.grids[0].rows)) == expected


def test_the_table_of_syntax_tokens_leaves_out_the_users_aliases(lab):
    schema = lab.examples[0].schema
    query = f"SELECT count(*) AS takings FROM {schema.tables[0].name} ORDER BY takings"
    case = Case(0, "", lab.prompts[0], target(query, schema, lab.vocabulary))
    syntax = [term.text for term in case.target.terms if term.kind == "syntax"]
    assert "takings" in syntax
    terms = [GoldTerm(case, "syntax", text) for text in syntax] * 3
    cut = condition(lab.model.shape, "encoder all", "all")
    right = np.ones(len(terms), bool)
    term_probs = TermProbs("", terms, {cut.cuts: right / 2}, {(): right, cut.cuts: ~right})
    assert set(cells(attention._syntax_grid(term_probs, [cut]))) == set(syntax) - {"takings"}


def test_the_report_shows_each_study(lab, studies):
    page = render(Analysis(subject=lab.subject, studies=studies), None)
    assert "One question" in page and "Kinds of error" in page
