"""The peers' workers, through the real optimum, CTranslate2 and OpenVINO."""

import os
from pathlib import Path

import pytest

from compress.bench import backends
from compress.bench.process import started
from compress.model.checkpoints.loading import load
from tests import tiny

MAX_NEW_TOKENS = 8
# The longer comes first, so that a batch is both padded and reordered.
TEXTS = ["Who wrote Emma? | library | book : title , author | loan : day", "How many ships?"]


@pytest.fixture(scope="module")
def checkpoint(peers_python, tmp_path_factory):
    return load(str(tiny.saved("1.0", tmp_path_factory.mktemp("tiny"))))


@pytest.fixture(scope="module")
def peers(checkpoint, peers_python, tmp_path_factory):
    source = backends.transformers(checkpoint, tmp_path_factory.mktemp("converted"), "cpu")
    pythons = [peers_python]
    if with_openvino := os.environ.get("OPENVINO_PYTHON"):
        pythons.append(Path(with_openvino).absolute())
    converted, not_run = backends.peers(source, pythons, "cpu")
    assert set(not_run) == (set() if with_openvino else {"openvino"})
    return {peer.name: peer for peer in converted}


def answers_of(peer):
    """The peer's answers to the texts: asked one at a time, and asked as one batch."""
    questions = [{"text": text} for text in TEXTS]
    with started(peer, threads=1, batched=False, device="cpu", limit=MAX_NEW_TOKENS) as process:
        alone = [process.ask([question]).answers[0].sql for question in questions]
        together = [answer.sql for answer in process.ask(questions).answers]
    return alone, together


def test_optimum_in_fp32_answers_as_transformers_does(checkpoint, peers):
    expected = []
    for text in TEXTS:
        inputs = checkpoint.tokenizer(text, return_tensors="pt")
        (ids,) = checkpoint.original.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS)
        expected.append(checkpoint.tokenizer.decode(ids, skip_special_tokens=True).strip())
    assert len(set(expected)) == len(TEXTS), "The model's answer must depend on its input."
    assert answers_of(peers["optimum fp32"]) == (expected, expected)


@pytest.mark.parametrize("name", ["optimum int8", "ctranslate2 int8", "openvino int8"])
def test_a_quantised_peer_answers_every_question(peers, name):
    """Rounding changes a random model's tokens, so they are not compared."""
    if name not in peers:
        pytest.skip("OPENVINO_PYTHON does not name a Python with optimum-intel")
    for answers in answers_of(peers[name]):
        assert len(answers) == len(TEXTS)
        assert all(answers)
