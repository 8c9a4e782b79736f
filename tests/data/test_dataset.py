import json
import shutil
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compress.data.dataset import load_split
from compress.data.sampling import held_out, sample
from compress.data.values import training_matches
from compress.errors import CompressError
from compress.training.augmentation import Augmenter
from tests import tiny

EXAMPLES = load_split(tiny.DEMO_DATA)


@given(st.integers(6, 200))
def test_a_sample_is_spread_over_the_databases(size):
    picked = sample(EXAMPLES, size)
    assert len(set(picked)) == min(size, len(EXAMPLES))
    assert len({EXAMPLES[index].database for index in picked}) == 6


def test_the_halves_share_no_database(spider_dir):
    examples = load_split(spider_dir)
    halves = held_out(examples)
    assert len({(e.database, half) for e, half in zip(examples, halves, strict=True)}) == 20
    assert abs(sum(halves) - len(examples) / 2) < 20


def test_one_database_is_split_by_gold_query():
    examples = [example for example in EXAMPLES if example.database == tiny.LIBRARY] * 2
    sides = {(e.group, half) for e, half in zip(examples, held_out(examples), strict=True)}
    assert len(sides) == len({group for group, _ in sides})
    assert {half for _, half in sides} == {True, False}


def test_an_augmented_query_names_only_what_its_schema_has():
    vocabulary, training = tiny.vocabulary(), load_split(tiny.DEMO_DATA, "train")
    augmented = list(
        islice(Augmenter(training, training_matches(training, "exact"), vocabulary).stream(0), 100)
    )
    for prompt, answer in augmented:
        words = vocabulary.decode(answer).replace(")", " ").split()
        named = {words[place + 1] for place, word in enumerate(words) if word in ("from", "join")}
        assert named <= {table.name.lower() for table in prompt.schema.tables}
    assert sum(p.question not in {e.question for e in training} for p, _ in augmented) > 25


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(tiny.DEMO_DATA, tmp_path / "data")


def test_the_official_files_load_with_their_other_fields_and_a_bom(folder):
    questions = json.loads((folder / "dev.json").read_text())
    text = json.dumps([{**entry, "query_toks": [], "sql": {}} for entry in questions], indent=4)
    (folder / "dev.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert [e.question for e in load_split(folder)] == [e.question for e in EXAMPLES]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "holds no questions"),
        ('[{"db_id": "library"', "not valid"),
        ('[{"db_id": "library", "question": "Why?"}]', "0.query"),
        ('[{"db_id": "zoo", "question": "Why?", "query": ""}]', "Question 1 .* 'zoo'"),
    ],
)
def test_a_bad_question_file_is_named(folder, content, message):
    (folder / "dev.json").write_text(content)
    with pytest.raises(CompressError, match=message):
        load_split(folder)
