import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compress.data.dataset import load_split
from compress.data.serialise import Serialiser, serialise
from compress.data.terms import target
from compress.db.schema import Schema, Table
from compress.errors import CompressError
from compress.linking.features import LinkerFeatures
from compress.linking.linker import LinkScores, Role
from compress.records.cuts import Focus
from compress.runtime.engine import Engine
from tests import tiny

FOCUS = Focus(tables=0.05, columns=0.02)
NAMES = st.text(max_size=12)
SCHEMAS = st.lists(st.builds(Table, NAMES, st.lists(NAMES, max_size=4).map(tuple)), min_size=1)


def test_a_focus_shortens_new_questions_and_keeps_what_they_need(calibration_data):
    examples, vocabulary = load_split(tiny.DEMO_DATA), tiny.vocabulary()
    whole = serialise(examples, vocabulary)
    focused = [calibration_data.focused(prompt, FOCUS) for prompt in whole]
    complete = 0
    for example, prompt in zip(examples, focused, strict=True):
        shown = {prompt.schema.name(*place).lower() for place in prompt.schema.places}
        terms = target(example.query, example.schema, vocabulary).terms
        complete += all(term.text in shown for term in terms if term.kind in ("table", "column"))
        assert prompt.ids == [*vocabulary.encode(prompt.text), 1]
    assert complete > 0.85 * len(examples)
    assert sum(len(p.ids) for p in focused) < 0.85 * sum(len(p.ids) for p in whole)


@given(SCHEMAS, st.floats(0, 1), st.floats(0, 1), st.randoms())
def test_a_focus_never_leaves_an_empty_schema_or_table(tables, min_table, min_column, rng):
    schema = Schema("db", tuple(tables))
    probs = np.array([[rng.random()] * len(Role) for _ in schema.places])
    shown = LinkScores(schema, probs, [], None).shown(Focus(tables=min_table, columns=min_column))
    assert shown
    assert all(columns or not tables[table].columns for table, columns in shown.items())
    everything = LinkScores(schema, probs, [], None).shown(Focus(tables=0, columns=0))
    assert everything == {n: [*range(len(table.columns))] for n, table in enumerate(tables)}


@given(SCHEMAS, st.text(min_size=1, max_size=30))
def test_any_names_and_any_question_give_finite_evidence(tables, question):
    linker_features = LinkerFeatures(
        Schema("db", tuple(tables)), lambda word: np.full(4, 0.5, np.float32)
    )
    assert all(np.isfinite(part).all() for part in linker_features.evidence(question, {}))


def test_narrowing_keeps_each_value_beside_its_column():
    schema = Schema("shop", (Table("a", ("x", "y")), Table("b", ("p", "q", "r"))))
    serialiser = Serialiser(schema, None, tiny.vocabulary())
    prompt = serialiser.prompt("Why?", {(0, 0): ("one",), (1, 2): ("two",)})
    assert serialiser.narrow(prompt, {1: [0, 2]}).text == "Why? | shop | b : p , r ( two )"


def test_a_focused_bundle_answers_on_a_schema_that_the_model_could_not_read(export_demo):
    words = [
        word for word in map(tiny.vocabulary().piece, range(9000, 12000)) if word[1:].isalpha()
    ]
    others = [Table(f"log_{n}", tuple(w[1:] for w in words[6 * n :][:6])) for n in range(250)]
    schema = Schema("large", (*others, Table("book", ("book_id", "title", "pages"))))
    with pytest.raises(CompressError, match="limit is 4,096"):
        Serialiser(schema, None, tiny.vocabulary())
    engine = Engine(export_demo("int8", focus=Focus(tables=0.3, columns=0.02)), 1)
    answer = engine.answer(
        "What is the title of the book with the most pages?", tiny.LIBRARY, schema
    )
    assert answer.sql == "select title from book order by pages desc limit 1"
