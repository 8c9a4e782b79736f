"""The draft head and the shortlist change how long an answer takes, and not what it is."""

import random

import pytest

from compress.data.dataset import load_split
from compress.decoding.pipeline import EngineOptions
from compress.pruning.measuring.drafts import head_speedup, train_draft_head
from compress.records.draft_head import DraftHead
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.engine import Engine
from compress.training import draft_head as training
from tests import tiny

EXAMPLES = random.Random(0).sample(load_split(tiny.DEMO_DATA), 16)


@pytest.fixture(scope="module")
def draft_head(bundle, calibration_data, demo):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_EPOCHS", 50)
        head = train_draft_head(bundle, calibration_data.each_once(72), demo.vocabulary)
    return DraftHead.from_bytes(head.to_bytes())


@pytest.fixture(scope="module")
def fp32(export_demo, draft_head):
    contents = BundleFiles(export_demo("fp32"))
    contents.draft_head = draft_head
    return contents


def answers_and_steps(contents, examples=EXAMPLES, **options):
    engine, steps = Engine(contents, 1, EngineOptions(**options)), []
    run = engine.graphs.decoder.run
    engine.graphs.decoder.run = lambda inputs: steps.append(1) or run(inputs)
    return [engine.answer(e.question, e.database, e.schema).sql for e in examples], len(steps)


def test_in_fp32_the_head_and_the_shortlist_save_steps_and_change_no_answer(fp32):
    plain, tokens = answers_and_steps(fp32, drafts=False, shortlist=False)
    drafted, steps = answers_and_steps(fp32)
    assert drafted == plain
    assert steps < tokens / 2.5


def test_beams_find_the_same_with_drafts_and_the_shortlist(fp32):
    plain, _ = answers_and_steps(fp32, EXAMPLES[:6], beams=4, drafts=False, shortlist=False)
    assert answers_and_steps(fp32, EXAMPLES[:6], beams=4)[0] == plain


def test_the_head_holds_no_name_of_its_training_data(draft_head, calibration_data, demo):
    terms = {demo.vocabulary.decode(tokens) for tokens in draft_head.terms}
    schemas = {example.schema for example in calibration_data.training}
    assert {"select", "from", "where"} < terms
    assert not terms & {
        schema.name(*place).lower() for schema in schemas for place in schema.places
    }


def test_the_head_is_timed_against_the_ngrams(bundle, draft_head):
    assert head_speedup(bundle, draft_head, EXAMPLES[:2]) > 0
