from compress.data.relations import pairs, text_match
from compress.data.serialise import Serialiser
from compress.db.schema import Schema, Table
from tests import tiny

SCHEMA = Schema(
    "music",
    (Table("singer", ("singer_id", "birth_year", "home")), Table("song", ("title", "writer"))),
    foreign_keys=((("song", "writer"), ("singer", "singer_id")),),
    primary_keys=(("singer", "singer_id"),),
    types=((("singer", "birth_year"), "number"),),
)


def test_relations_are_rat_sqls():
    question = "Titles by singers from Oslo with year 1970"
    prompt = Serialiser(SCHEMA, None, tiny.vocabulary()).prompt(question, {(0, 2): ("Oslo",)})

    def spelled(item):
        return tiny.vocabulary().decode([prompt.ids[place] for place in item.span])

    found = {
        tuple(map(spelled, pair)): name
        for name, related in pairs(prompt, tiny.vocabulary()).items()
        for pair in related
    }
    expected = {
        ("Titles", "title"): "qcCEM",
        ("birth_year", "year"): "cqCPM",
        ("singers", "singer"): "qtTEM",
        ("Oslo", "home"): "qcCELLMATCH",
        ("1970", "birth_year"): "qcNUMBER",
        ("by", "home"): "qc_default",
        ("Oslo", "from"): "qq_dist(-1)",
        ("by", "1970"): "qq_dist(2)",
        ("writer", "singer_id"): "cc_foreign_key_forward",
        ("singer_id", "writer"): "cc_foreign_key_backward",
        ("home", "birth_year"): "cc_table_match",
        ("singer", "singer_id"): "tc_primary_key",
        ("title", "singer"): "ct_default",
        ("song", "singer"): "tt_foreign_key_forward",
    }
    assert {pair: found[pair] for pair in expected} == expected


def test_text_match_sees_through_case_plurals_and_joined_words():
    question = "Which countries have the highest life expectancy?"
    names = ("LifeExpectancy", "lifeexpectancy", "country", "country_code", "gnp")
    assert [text_match(name, question) for name in names] == [*["exact"] * 3, "partial", "none"]
