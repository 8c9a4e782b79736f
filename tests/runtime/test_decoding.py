"""Beam search and constrained decoding."""

import json
import sqlite3
from contextlib import closing
from itertools import groupby

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from compress import CompressError, Translator
from compress.data.dataset import load_split
from compress.data.example import Example
from compress.data.schema import read_schema
from compress.data.serialise import Prompt, serialise
from compress.data.terms import target
from compress.model.answering import answer
from compress.model.stepping import Stepper
from compress.records.cuts import GREEDY, Decoding
from compress.runtime.beams import beam_search
from compress.runtime.branches import Branches
from compress.runtime.decoding import Question
from compress.runtime.engine import Engine, Levers
from compress.runtime.guard import Guard
from compress.runtime.writer import Greedy
from compress.scoring.sandbox import compiler
from compress.scoring.scorer import Scorer
from tests import tiny
from tests.export.bundles import graphs_of, torch_logits

CONSTRAINED = Decoding(constrained=True)
EXAMPLES = load_split(tiny.DEMO_DATA)


def objections(examples):
    """The first to each query that SQLite accepts, and that T5 can spell."""
    vocabulary = tiny.vocabulary()
    for database, own in groupby(examples, lambda example: example.database):
        with compiler(database) as fault:
            for example in own:
                ids = target(example.query, example.schema, vocabulary).ids
                prompt = Prompt(example.question, example.schema, [], 0, {})
                guard = Guard(fault, example.schema, prompt, vocabulary, [])
                found = (o for n in range(len(ids)) for o in guard.objections(ids[: n + 1]))
                yield example, fault(example.query), list(found)


def written(*queries, database=tiny.FERRIES / "ferries.sqlite"):
    examples = [Example("Why?", query, read_schema(database), database) for query in queries]
    return [found for _, _, found in objections(examples)]


def test_no_gold_query_of_ours_meets_an_objection():
    every = objections(EXAMPLES + load_split(tiny.FERRIES, "all"))
    assert [(e.query, fault, found) for e, fault, found in every if fault or found] == []


def test_every_gold_query_of_spider_that_sqlite_takes_is_accepted(spider_dir):
    examples = {e.group: e for e in load_split(spider_dir, "all") if e.database.exists()}
    valid = [(e.query, found) for e, fault, found in objections(examples.values()) if not fault]
    assert len(valid) >= len(examples) - 2
    assert [query for query, found in valid if any(own.final for own in found)] == []
    assert sum(bool(found) for _, found in valid) < 0.005 * len(valid)


def test_sql_beyond_spider_is_never_rejected():
    found = written(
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
    assert not any(own.final for each in found for own in each)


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
    first = written(query)[0][0]
    assert (words in first.words, first.final) == (True, final)


def test_names_that_need_quotes_meet_no_objection(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.execute('CREATE TABLE "order" ("date of sale", "group")')
    query = "select date of sale from order where group = 'a' order by date of sale"
    assert written(query, database=tmp_path / "a.db") == [[]]


def test_checking_a_query_runs_nothing(tmp_path):
    with compiler(tiny.LIBRARY) as fault:
        assert not fault(
            "with recursive c(n) as (select 1 union all select n from c) select max(n) from c"
        )
        for query in (
            "drop table book",
            f"attach '{tmp_path}/a' as a",
            "with a as (select 1) delete from book",
            "select 1; select 2",
            "",
        ):
            assert fault(query)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["1.0", *tiny.PREFIXED])
@pytest.mark.parametrize("runs_on", ["torch", "cpu", "cuda"])
def test_branches_equal_each_answer_alone(kind, runs_on, tmp_path):
    model, prompt = tiny.model(kind), tiny.prompt(20, 6)
    graphs = runs_on != "torch" and graphs_of(model, tmp_path, target=runs_on)
    beginning = st.lists(st.sampled_from([3, 4]), max_size=40).map(tuple)

    def compare(branches, rounds):
        for wanted in rounds:
            expected = [torch_logits(model, prompt, [*own, 1])[-1] for own in wanted]
            np.testing.assert_allclose(branches.logits(wanted, False)[1], expected, atol=2e-3)

    @settings(max_examples=8)
    @given(st.lists(st.lists(beginning, min_size=1, max_size=3), min_size=1, max_size=3))
    def check(rounds):
        if not graphs:
            with torch.inference_mode():
                return compare(Branches(Stepper(model, prompt)), rounds)
        writer = Greedy(prompt, (model.start, model.end), 6)
        with graphs.write([writer])[0]() as branches:
            long = [(n, *[5] * 90) for n in range(3, 7)]  # More than a GPU's cache holds.
            return compare(branches, [[(*writer.answer[:3], 7)], *rounds, long])

    check()


@pytest.mark.parametrize("width", [2, 4])
def test_beam_search_equals_transformers(demo, width):
    for prompt in serialise(EXAMPLES[17::45], demo.vocabulary):
        ids = torch.tensor([prompt.ids])
        expected = demo.original.generate(ids, num_beams=width, max_new_tokens=40)[0, 1:].tolist()
        with torch.inference_mode():
            found = beam_search(Branches(Stepper(demo.model, prompt)), width, demo.model.end, 40)
        assert list(found[0]) == expected


def refused(examples, answers):
    def fault(example, sql):
        with compiler(example.database) as check:
            return check(sql)

    return [e for e, sql in zip(examples, answers, strict=True) if fault(e, sql)]


def answers_of(bundle, examples, **levers):
    requests = [(e.question, e.database, e.schema) for e in examples]
    return [own.sql for own in Engine(bundle, 1, Levers(**levers)).answer_many(requests, 2)]


def test_constraints_mend_refused_answers_and_leave_the_others(bundle, demo):
    examples = EXAMPLES[::2]
    greedy, constrained = (answers_of(bundle, examples, constrained=own) for own in (False, True))
    failed, scorer = refused(examples, greedy), Scorer()
    changed = [(e, b) for e, a, b in zip(examples, greedy, constrained, strict=True) if a != b]
    assert {e for e, _ in changed} == set(failed) - set(refused(examples, constrained))
    assert len(changed) > len(failed) / 3
    assert any(scorer.score(e, sql).execution for e, sql in changed)

    some = [e for e, _ in changed[:5]]
    asked = [
        Question(p, e.database, e.schema)
        for p, e in zip(serialise(some, demo.vocabulary), some, strict=True)
    ]
    before, after = (
        refused(some, map(demo.vocabulary.decode, answer(demo.model, demo.vocabulary, asked, own)))
        for own in (GREEDY, CONSTRAINED)
    )
    assert len(after) < len(before)

    example, sql = changed[0]
    assert Translator(bundle, constrained=True).translate(example.question, example.database) == sql


def test_each_command_takes_the_decoding(bundle, compress):
    options = ("--beams", 2, "--constrained")
    printed = compress("ask", bundle, "--db", tiny.LIBRARY, "How many books are there?", *options)
    assert printed == (0, "select count(*) from book\n")
    for model in (bundle, tiny.DEMO_MODEL):
        status, printed = compress("evaluate", model, "--limit", 3, "--json", *options)
        assert (status, len(json.loads(printed)["items"])) == (0, 3)
    with pytest.raises(CompressError, match="beams must be"):
        Translator(bundle, beams=0)
