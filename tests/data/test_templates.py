"""Input layouts: their text, their tokens, their mistakes, and the way from output to SQL."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from compress.data.dataset import load_split
from compress.data.output_text import skeleton, sql_in_output, written_query
from compress.data.prompt import nodes, question_offsets
from compress.data.schema_cache import ABSENT
from compress.data.serialise import Serialiser
from compress.data.terms import target
from compress.data.tokens import Vocabulary
from compress.db.database import Database
from compress.db.schema import Schema, Table
from compress.decoding.postprocess import unaided_sql
from compress.errors import CompressError
from compress.records.templates import FORMAT_NAMES, as_toml, find_format, template_of
from compress.scoring.scorer import Scorer
from tests import tiny

SHOP = """CREATE TABLE Item (Item_ID INTEGER PRIMARY KEY, Name VARCHAR(20));
CREATE TABLE Sale (Day DATE, Item_ID INT REFERENCES Item (Item_ID), Paid BOOLEAN);
INSERT INTO Item VALUES (1, 'Red Hat');"""
PICARD_SCHEMA = "| shop | item : item_id , name ( Red Hat ) | sale : day , item_id , paid"
TEXTS = {
    "picard": f"Any Red Hat? {PICARD_SCHEMA}",
    "unifiedskg": f"Any Red Hat? ; structured knowledge: {PICARD_SCHEMA}",
    "unifiedskg-multitask": f"task: spider ; Any Red Hat? ; structured knowledge: {PICARD_SCHEMA}",
    "resdsql": "Any Red Hat? | item : item.item_id , item.name ( Red Hat ) | sale : sale.day , "
    "sale.item_id , sale.paid | sale.item_id = item.item_id",
    "create-table": "tables:\nCREATE TABLE item (item_id INTEGER, name VARCHAR); CREATE TABLE sale "
    "(day VARCHAR, item_id INTEGER, paid VARCHAR)\nquery for: Any Red Hat?",
    "juierror": "convert question and table into SQL query. tables: Item(Item_ID,Name), "
    "Sale(Day,Item_ID,Paid). question: Any Red Hat?",
    "gaussalgo": 'Question: Any Red Hat? Schema: "Item" "Item_ID" int , "Name" text , foreign_key: '
    'primary key: "Item_ID" [SEP] "Sale" "Day" time , "Paid" bool , foreign_key: "Item_ID" int '
    'from "Item" "Item_ID" , primary key:',
    "wikisql": "translate English to SQL: Any Red Hat?",
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return tiny.database(tmp_path_factory.mktemp("shop") / "shop.sqlite", SHOP)


def vocabulary_of(name, byte_level=False):
    return Vocabulary(
        tiny.byte_level_tokenizer() if byte_level else tiny.vocabulary().definition, name
    )


@pytest.mark.parametrize("name", FORMAT_NAMES)
def test_each_shipped_layout_has_its_sources_text(name, shop, tmp_path):
    """Stored bundles hold only the name, so these texts may never change."""
    serialiser = Serialiser(Database(shop).schema(), shop, vocabulary_of(name))
    assert serialiser.prompt("Any Red Hat?").text == TEXTS[name]
    (tmp_path / "copy.toml").write_text(as_toml(template_of(name)))
    assert find_format(tmp_path / "copy.toml") == name


NAMES = st.sampled_from(["id", "Line_1", "unit price", "Größe", "a(b)", "%", "2020", "SongName"])


@st.composite
def narrowings(draw):
    """A schema with values, and a part of it."""
    tables = tuple(
        Table(name, tuple(draw(st.lists(NAMES, min_size=1, max_size=4, unique=True))))
        for name in draw(st.lists(NAMES, min_size=1, max_size=3, unique=True))
    )
    columns = st.sampled_from([(table.name, name) for table in tables for name in table.columns])
    keys = draw(st.lists(st.tuples(columns, columns), max_size=2))
    schema = Schema("my db", tables, tuple(keys), tuple(draw(st.lists(columns, max_size=2))))
    shown = {
        index: sorted(draw(st.sets(st.integers(0, len(table.columns) - 1), min_size=1)))
        for index, table in enumerate(tables)
        if index == 0 or draw(st.booleans())
    }
    return schema, draw(st.sampled_from([{}, {(0, 0): ("Oslo", "a, b")}])), shown


@given(narrowings(), st.sampled_from(FORMAT_NAMES), st.booleans())
@settings(max_examples=200)
def test_the_pieces_join_up_to_the_tokens_of_the_whole_text(narrowing, name, byte_level):
    (schema, values, shown), vocabulary = narrowing, vocabulary_of(name, byte_level)
    serialiser = Serialiser(schema, None, vocabulary)
    whole = serialiser.prompt("Which {ships}, then?", values)
    for prompt in (whole, serialiser.narrow(whole, shown)):
        assert prompt.input_ids == [
            *vocabulary.begin,
            *vocabulary.encode_as_is(prompt.text),
            vocabulary.end,
        ]
        assert "ships" in vocabulary.decode(prompt.ids[: prompt.text_length])
        offsets = enumerate(question_offsets(prompt, vocabulary))
        first_word = [prompt.ids[index] for index, (start, end) in offsets if start < 5 and end > 0]
        assert vocabulary.decode(first_word) == "Which"
        for token, source in zip(
            prompt.ids[prompt.text_length :], prompt.cached.sources, strict=True
        ):
            assert source == ABSENT or prompt.cached.ids[source] == token
        assert len(nodes(prompt)) == (0 if name == "wikisql" else len(prompt.schema.places))
        for node in nodes(prompt):
            if node.name.isalpha():
                assert node.name in vocabulary.decode([prompt.ids[i] for i in node.span]).lower()


def test_a_question_that_comes_last_takes_the_end_token_into_its_section(shop):
    vocabulary = vocabulary_of("create-table")
    serialiser = Serialiser(Database(shop).schema(), None, vocabulary)
    short, long = map(serialiser.prompt, ("Any?", "How many items were sold?"))
    assert short.ids[: short.text_length] == [*vocabulary.encode("Any?"), vocabulary.end]
    assert short.cached == long.cached


@pytest.mark.parametrize("byte_level", [False, True])
@pytest.mark.parametrize("name", ["picard", "resdsql", "create-table", "juierror"])
def test_a_gold_query_in_a_models_style_comes_back_with_its_result(name, byte_level):
    vocabulary, scorer = vocabulary_of(name, byte_level), Scorer()
    for example in load_split(tiny.DEMO_DATA)[::5]:
        gold = target(example.query, example.schema, vocabulary)
        assert [place for term in gold.terms for place in term.span] == [*range(len(gold.ids) - 1)]
        assert scorer.score(example, unaided_sql(gold.ids, example.schema, vocabulary)).execution


def test_each_style_of_output(shop):
    schema = Database(shop).schema()
    joined = 'select count(*), T1.name from item as T1 join sale as T2 on T1.item_id = T2.item_id where day = "x" order by paid'  # noqa: E501

    def written(query, name):
        return written_query(query, schema, template_of(name))

    assert written(joined, "juierror").startswith("SELECT count(*), T1.Name FROM Item AS T1 JOIN")
    assert written(joined, "create-table").startswith("SELECT COUNT(*), T1.name FROM item AS T1")
    assert written(joined, "resdsql") == (
        "select count ( * ) , item.name from item join sale on item.item_id = sale.item_id "
        "where day = 'x' order by paid asc"
    )
    assert (
        skeleton(written(joined, "resdsql"))
        == "select count ( _ ) , _ from _ where _ order by _ asc"
    )
    simple = "select count(Item_ID) from Item where Name = 'Tom and Jerry' and Item_ID > 3"
    text = "SELECT COUNT Item_ID FROM table WHERE Name = Tom and Jerry AND Item_ID > 3"
    assert written(simple, "wikisql") == text
    assert sql_in_output(text.replace("_", " "), schema, template_of("wikisql")) == simple


def test_a_model_is_shown_near_values_only_if_it_was_trained_on_them(tmp_path):
    script = """CREATE TABLE t (continent, country, name, code);
    INSERT INTO t VALUES ('Asia', 'Germany', 'Asia', 'ASIA'), ('Europe', 'Italy', 'Bo', 'EU')"""
    path = tiny.database(tmp_path / "world.sqlite", script)
    picard_itself = Vocabulary(tiny.vocabulary().definition, names_database=True)
    near = {(0, 0): ("Asia",), (0, 1): ("Germany",)}
    for vocabulary, values in (
        (vocabulary_of("picard"), {}),
        (vocabulary_of("unifiedskg"), near),
        (picard_itself, near),
    ):
        serialiser = Serialiser(Database(path).schema(), path, vocabulary)
        assert serialiser.prompt("Which Asian, German or Italian ones?").values == values


def test_a_byte_level_tokenizer_keeps_special_tokens_out_of_text():
    vocabulary = vocabulary_of("picard", byte_level=True)
    tokenizer = Tokenizer.from_str(vocabulary.definition)
    assert vocabulary.begin == [tokenizer.token_to_id("<s>")]
    assert not {*vocabulary.begin, vocabulary.end} & {*vocabulary.encode("a </s> b <s>")}
    spaced, bare = vocabulary.spellings("name")
    assert ["".join(map(vocabulary.text_of, ids)) for ids in (spaced, bare)] == [" name", "name"]
    assert spaced[0] in vocabulary.tokens_beginning(" name")
    assert vocabulary.spellable("{東}") == "{Dong}"


GOOD = 'input = "{question} | {tables}"\n\n[tables]\neach = "{table}({columns})"\n\n[columns]\neach = "{column}"\n'  # noqa: E501


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{column}", "{colum}", r"line 7, columns.each: \{colum\} is not known here"),
        ("{column}", "{column}{values}", r"line 7.*needs a section \[values\]"),
        ("{column}", "{column.__class__}", "line 7.*is not known here"),
        ("{column}", "{column!r}", "line 7.*a name and nothing else"),
        ("{table}(", "{table(", "line 4"),
        ("({columns})", "", r"line 6, columns: \[columns\] is never used"),
        ("{question} | ", "", r"line 1, input: it must hold \{question\} once"),
        (" | {tables}", "{tables}", "line 1.*a space must stand between"),
        ("{question} | {tables}", "{tables}{question}", "line 1.*a space must stand between"),
        ("{question} |", "{tables} {question}", "line 1.*all on one side"),
        ('each = "{column}"', 'eahc = "{column}"', "line 7, columns.eahc: no such key"),
        ('each = "{column}"', "each = {column}", "not valid TOML.*line 7"),
        ('"\n\n[tables]', '"\nnames = "upper"\n[tables]', "line 2, names"),
    ],
)
def test_a_mistake_is_named_by_its_line(tmp_path, old, new, message):
    (tmp_path / "mine.toml").write_text(GOOD.replace(old, new))
    with pytest.raises(CompressError, match=message):
        find_format(tmp_path / "mine.toml")


def test_a_template_as_windows_saves_it_is_the_same(tmp_path):
    (tmp_path / "plain.toml").write_text(GOOD)
    (tmp_path / "windows.toml").write_text(GOOD, encoding="utf-8-sig", newline="\r\n")
    assert find_format(tmp_path / "windows.toml") == find_format(tmp_path / "plain.toml")
    with pytest.raises(CompressError, match="one of picard, "):
        find_format("pickard")
