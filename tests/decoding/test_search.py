"""Beam search, constrained decoding, and the trees of tokens that they run."""

import json
import sqlite3
from contextlib import closing
from functools import cache
from itertools import groupby

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from compress import CompressError, Translator
from compress.data.dataset import load_split
from compress.data.example import Example
from compress.data.serialise import serialise
from compress.data.terms import target
from compress.db.database import Database
from compress.db.sqlite.queries import Compiler
from compress.decoding.beam_scores import BeamScores
from compress.decoding.beam_search import beam_search, best_beam
from compress.decoding.constraints.guard import Guard
from compress.decoding.greedy import MASKED, NO_POSITION, GreedyDecoder, is_looping
from compress.decoding.kv_tree import KVTree, tree_distances
from compress.decoding.pipeline import EngineOptions
from compress.decoding.postprocess import postprocess
from compress.decoding.speculative.drafter import ngram_lookup
from compress.model.inference.backend import TorchBackend, checkpoint_pipeline
from compress.model.inference.kv_cache import TorchTreeDecoder
from compress.runtime.engine import Engine
from compress.scoring.scorer import Scorer
from tests import tiny
from tests.export.bundles import graphs_of, torch_logits

EXAMPLES = load_split(tiny.DEMO_DATA)


def objections(examples):
    """Yields each example with SQLite's error and the guard's objections to its gold query."""
    vocabulary = tiny.vocabulary()
    for database, group in groupby(examples, lambda example: example.database):
        error = Compiler(Database(database).schema()).error
        for example in group:
            ids = target(example.query, example.schema, vocabulary).ids
            guard = Guard(error, example.schema, vocabulary, [])
            found = [o for n in range(len(ids)) for o in guard.objections(ids[: n + 1])]
            sql = postprocess(example.query, example.schema, vocabulary).sql
            yield example, error(sql), found


def objections_to(*queries, database=tiny.FERRIES / "ferries.sqlite"):
    examples = [Example("Why?", query, Database(database).schema(), database) for query in queries]
    return [found for _, _, found in objections(examples)]


def test_no_gold_query_of_ours_meets_an_objection():
    every = objections(EXAMPLES + load_split(tiny.FERRIES, "all"))
    assert [(e.query, error, found) for e, error, found in every if error or found] == []


def test_every_gold_query_of_spider_that_sqlite_takes_is_accepted(spider_dir):
    examples = {e.group: e for e in load_split(spider_dir, "all") if e.database.exists()}
    valid = [(e.query, found) for e, error, found in objections(examples.values()) if not error]
    assert len(valid) >= len(examples) - 2
    assert [query for query, found in valid if any(objection.final for objection in found)] == []
    assert sum(bool(found) for _, found in valid) < 0.005 * len(valid)


def test_sql_beyond_spider_is_never_rejected():
    found = objections_to(
        "select n from (select count(*) n from port) p",
        "select rank() over (partition by country order by berths desc) from port",
        "select case when built < 2000 then 'old' else 'new' end from vessel left join port using "
        "(port_id)",
        "with recursive c(n) as (select 1 union all select n + 1 from c limit 3) select n from c",
        "select (select count(*) from vessel as v where v.port_id = p.port_id group by 1 = 1) "
        "from port as p",
        "select cast(fare as real) / 2, route_code || ' ' || season from route where not (fare is "
        "null)",
    )
    assert not any(objection.final for each in found for objection in each)


@pytest.mark.parametrize(
    ("query", "words", "final"),
    [
        ("select seats from vessel", "seats", False),
        ("select fare from boats", "boats", False),
        ("select t1.fare from port as t1 join route as t2", "t1.fare", False),
        ("select fare from port where berths > 3", "fare", False),
        ("select port_id from port join vessel order by built", "port_id", False),
        ("select count(*) from port where and berths", "and", True),
        ("select fare from port", "fare", True),
    ],
)
def test_the_guard_names_what_is_wrong(query, words, final):
    first = objections_to(query)[0][0]
    assert (words in first.words, first.final) == (True, final)


def test_names_that_need_quotes_meet_no_objection(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.execute('CREATE TABLE "order" ("date of sale", "group")')
    query = "select date of sale from order where group = 'a' order by date of sale"
    assert objections_to(query, database=tmp_path / "a.db") == [[]]


def test_checking_a_query_runs_nothing(tmp_path):
    error = Compiler(Database(tiny.LIBRARY).schema()).error
    endless = "with recursive c(n) as (select 1 union all select n from c) select max(n) from c"
    assert not error(endless)
    for query in (
        "drop table book",
        f"attach '{tmp_path}/a' as a",
        "with a as (select 1) delete from book",
        "select 1; select 2",
        'select "nosuch" from book',
        "",
    ):
        assert error(query)
    assert not list(tmp_path.iterdir())


def test_a_repeating_answer_is_its_own_draft():
    assert ngram_lookup([7, 1, 2, 3, 4, 5, 1, 2, 3])[0] == [4, 5, 1, 2, 3]
    assert ngram_lookup([1, 2, 3, 4]) == ([], 0.0)


def test_a_node_attends_to_its_ancestors_alone():
    assert tree_distances([-1, 0, 0, 2], cached=2, unplaced=1).tolist() == [
        [NO_POSITION, 1, 0, MASKED, MASKED, MASKED],
        [NO_POSITION, 2, 1, 0, MASKED, MASKED],
        [NO_POSITION, 2, 1, MASKED, 0, MASKED],
        [NO_POSITION, 3, 2, MASKED, 1, 0],
    ]
    two_roots = tree_distances([-1, -1], cached=2, unplaced=0, histories={0: [0], 1: [0, 1]})
    assert two_roots.tolist() == [[1, MASKED, 0, MASKED], [2, 1, MASKED, 0]]


@pytest.mark.parametrize("kind", ["1.0", *tiny.PREFIXED])
@pytest.mark.parametrize("runs_on", ["torch", "cpu", "cuda"])
def test_a_kv_tree_equals_each_answer_alone(kind, runs_on, tmp_path):
    model, prompt = tiny.model(kind), tiny.prompt(20, 6)
    graphs = runs_on != "torch" and graphs_of(model, tmp_path, target=runs_on)
    prefixes = st.lists(st.sampled_from([3, 4]), max_size=40).map(tuple)

    def compare(kv_tree, rounds):
        for wanted in rounds:
            expected = [torch_logits(model, prompt, [*path, 1])[-1] for path in wanted]
            np.testing.assert_allclose(kv_tree.logits(wanted, False)[1], expected, atol=2e-3)

    @settings(max_examples=8)
    @given(st.lists(st.lists(prefixes, min_size=1, max_size=3), min_size=1, max_size=3))
    def check(rounds):
        if not graphs:
            with torch.inference_mode():
                return compare(KVTree(TorchTreeDecoder(model, prompt)), rounds)
        greedy = GreedyDecoder(prompt, tiny.vocabulary(), (model.start, model.end), 6)
        with graphs.decode([greedy])[0]() as kv_tree:
            long = [(n, *[5] * 90) for n in range(3, 7)]  # More than a GPU's cache holds.
            return compare(kv_tree, [[(*greedy.answer[:3], 7)], *rounds, long])

    check()


@pytest.mark.parametrize("width", [2, 4])
def test_beam_search_equals_transformers(demo, width):
    for prompt in serialise(EXAMPLES[17::45], demo.vocabulary):
        ids = torch.tensor([prompt.ids])
        expected = demo.original.generate(ids, num_beams=width, max_new_tokens=40)[0, 1:].tolist()
        greedy = GreedyDecoder(prompt, demo.vocabulary, (demo.model.start, demo.model.end), 40)
        (open_kv_tree,) = TorchBackend(demo.model).decode([greedy])
        with torch.inference_mode(), open_kv_tree() as kv_tree:
            search = (BeamScores(greedy, kv_tree, width), width, demo.model.end, 40)
            assert list(best_beam(*search, tuple(greedy.answer))) == expected
            assert list(beam_search(*search)[0]) == expected


@given(st.integers(0, 10**6), st.integers(2, 4), st.sampled_from([1.0, 3.0, 8.0]))
@settings(max_examples=200)
def test_dropping_hopeless_beams_never_changes_the_best(seed, width, sharpness):
    end, limit = 0, 9

    @cache
    def log_probs(prefix):
        logits = sharpness * np.random.default_rng([seed, len(prefix), *prefix]).normal(size=8)
        return dict(enumerate(logits - np.logaddexp.reduce(logits)))

    greedy = ()
    while greedy[-1:] != (end,) and len(greedy) < limit:
        greedy += (max(log_probs(greedy), key=log_probs(greedy).get),)
    search = (lambda prefixes: list(map(log_probs, prefixes)), width, end, limit)
    assert best_beam(*search, greedy) == beam_search(*search)[0]


def answers_of(pipeline, examples):
    requests = [(e.question, e.database, e.schema) for e in examples]
    return [outcome.answer for outcome in pipeline.answer_many(requests, 1)]


def test_a_repair_is_taken_only_when_it_is_likely_right_and_is_marked(bundle, demo):
    examples = EXAMPLES[::2]
    greedy = answers_of(Engine(bundle, 1), examples)
    refused = [e for e, answer in zip(examples, greedy, strict=True) if not answer.valid]
    careful, eager = (
        answers_of(Engine(bundle, 1, EngineOptions(constrained=True, **options)), refused)
        for options in ({}, {"min_repair_confidence": 0})
    )
    assert not any(answer.repaired for answer in greedy)
    assert all(answer.repaired == answer.valid for answer in careful + eager)
    assert all(a.confidence >= 0.4 if a.valid else a.confidence == 0 for a in careful)
    assert 0 < sum(a.valid for a in careful) < sum(a.valid for a in eager)
    mended = [(e, a.sql) for e, a in zip(refused, careful, strict=True) if a.valid]
    assert any(Scorer().score(e, sql).execution for e, sql in mended)

    example, sql = mended[0]
    assert (
        Translator(bundle, constrained=True).answer(example.question, example.database).sql == sql
    )
    in_torch = checkpoint_pipeline(demo, EngineOptions(constrained=True))
    assert any(answer.repaired for answer in answers_of(in_torch, [e for e, _ in mended[:4]]))


def test_each_command_takes_the_decoding(bundle, compress):
    options = ("--beams", 2, "--constrained")
    printed = compress("ask", bundle, "--db", tiny.LIBRARY, "How many books are there?", *options)
    assert printed == (0, "select count(*) from book\n")
    for model in (bundle, tiny.DEMO_MODEL):
        status, printed = compress("evaluate", model, "--limit", 3, "--json", *options)
        assert (status, len(json.loads(printed)["items"])) == (0, 3)
    with pytest.raises(CompressError, match="beams must be"):
        Translator(bundle, beams=0)


@given(
    st.lists(st.integers(2, 30), max_size=40), st.lists(st.integers(2, 30), min_size=1, max_size=16)
)
def test_any_short_run_that_repeats_is_a_loop(before, run):
    assert is_looping(before + run * 48)


def test_no_gold_query_of_spider_is_taken_for_a_loop(spider_dir):
    vocabulary = tiny.vocabulary()
    for query in {example.query for example in load_split(spider_dir, "train")}:
        ids = vocabulary.encode(query.lower())
        assert not any(is_looping(ids[:end]) for end in range(len(ids)))
