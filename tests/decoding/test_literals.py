"""What the model wrote in, and SQL out."""

from collections import Counter
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compress.data.dataset import load_split
from compress.data.sql_text import model_style
from compress.data.values import ValueIndex
from compress.db.database import Database
from compress.db.dialect import quote_text
from compress.decoding.literals.conditions import conditions
from compress.decoding.literals.mentions import Mentions
from compress.decoding.literals.resolver import LiteralSources
from compress.decoding.postprocess import postprocess
from compress.scoring.execution import GoldResult
from tests import tiny

TRIPS = """CREATE TABLE trip (origin, driver, sex, zip TEXT, wins, fare, day, at, us, stamp_at);
INSERT INTO trip VALUES
('Lisbon', 'O''Brien', 'F', '00530', 1, 5.5, '2020-01-31', '2020-01-31 10:00:00', '01/31/2020', 1580464800),
('São Paulo', 'Márta', 'M', '1200', 9, 13.86, '2021-03-15', '2021-03-15 08:30:00', '03/15/2021', 1615797000),
('Łódź', '王伟', 'M', '7', 1500, 2.0, '2021-04-01', '2021-04-01 00:00:00', '04/01/2021', 1617235200),
('Faro', 'C++', 'F', '9', 4, 2.0, NULL, NULL, NULL, NULL),
('Bergen ', 'Pavlova, Ltd.', 'F', '8', 4, 2.0, NULL, NULL, NULL, NULL)"""  # noqa: E501


def processor(path, matching="exact", schema=None):
    schema, vocabulary = schema or Database(path).schema(), tiny.vocabulary()
    index = ValueIndex(schema, path, matching)
    profiles = Database(path).column_profiles(schema, with_samples=matching != "none")

    def process(question, written):
        mentions = Mentions(question, index.find(question), set(), vocabulary)
        return postprocess(written, schema, vocabulary, LiteralSources(mentions, index, profiles))

    return process


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    return tiny.database(tmp_path_factory.mktemp("trips") / "trips.db", TRIPS)


@pytest.fixture(scope="module")
def process(trips):
    return processor(trips)


@pytest.mark.parametrize(
    ("asked", "written", "expected"),
    [
        ("from Bergen", 'origin = "Bergeen"', "origin = 'Bergen '"),
        ("from sao paulo", 'origin = "sao paulo"', "origin = 'São Paulo'"),
        ("from Lodz", "origin = 'Lodz'", "origin = 'Łódź'"),
        ("from Trondheim", 'origin = "Torndheim"', "origin = 'Trondheim'"),
        ("from Mo i Rana, by night", "origin = 'Mo i Raa'", "origin = 'Mo i Rana'"),
        ("by O'Brien", "driver = 'O’Brien'", "driver = 'O''Brien'"),
        ("by 王伟", "driver = 'WangWei'", "driver = '王伟'"),
        ("by Pavlova, Ltd.", "driver = 'Pavlova'", "driver = 'Pavlova, Ltd.'"),
        ("by Marty", "driver = 'Marty'", "driver = 'Marty'"),
        ("by C#", "driver = 'C'", "driver = 'C#'"),
        ("from 'Lisbon Nord'", "origin = 'Lisbn'", "origin = 'Lisbon Nord'"),
        ("from Lisbon", "lower(origin) = 'lisbon'", None),
        ("in March", "strftime('%m', day) = '03'", None),
        ("of the top 100", "wins > 10 order by wins limit 100", None),
        ("by women", "sex = 'F'", "sex = 'F'"),
        ("from a place with Paulo in it", "origin like '%Paulo%'", "origin like '%Paulo%'"),
        ("from a place like Þórshöfn", "origin like '%Thórshöfn%'", "origin like '%Þórshöfn%'"),
        ("from Lisbon or Łódź", 'origin in ("Lisbn", "Lódz")', "origin in ('Lisbon', 'Łódź')"),
        ("to the zip 00530", "zip = 530", "zip = '00530'"),
        ("with at least 1,000 wins", "wins >= 100", "wins >= 1000"),
        ("with 9 wins", "wins = '9'", "wins = 9"),
        ("with over 2 thousand wins", "wins > 2000", "wins > 2000"),
        ("that cost $13.86", "fare = $13.6", "fare = 13.86"),
        ("after January 31, 2020", 'day > "19janjan 31, 2020"', "day > '2020-01-31'"),
        ("after January 31, 2020", "at > 2020-01-31", "at > '2020-01-31 23:59:59'"),
        ("of 15 March 2021", "day = '15 March 2021'", "day = '2021-03-15'"),
        ("of 15 March 2021", "us = '2021-03-15'", "us = '03/15/2021'"),
        ("in 2020", "day = 2020", "day between '2020-01-01' and '2020-12-31'"),
        ("in Feb 2020", "origin = '2020-02'", "day between '2020-02-01' and '2020-02-29'"),
        ("in March 2021", "us = '2021-03'", "us like '03/%/2021'"),
        ("since 2021", "day > 2021", "day >= '2021-01-01'"),
        ("before 2021", "stamp_at < 2021", "stamp_at < 1609459200"),
        (
            "between 1997-01-01 and 1997-03-31",
            "day between 1997-01-01 and 1997-03-31",
            "day between '1997-01-01' and '1997-03-31'",
        ),
        ("with wins between 1500 and 2000", "wins between 1500 and 2000", None),
    ],
)
def test_a_literal_is_a_cell_or_the_questions_own(process, asked, written, expected):
    query = "select * from trip where {} limit 1"
    found = process(f"Show trips {asked}?", query.format(written))
    assert found.sql == query.format(expected or written)


@pytest.mark.parametrize(
    ("asked", "written", "warning"),
    [
        ("on 03/04/2020", "day = '2020-03-04'", "03/04/2020 is ambiguous"),
        ("after 2020", "us > 2020", "does not sort"),
        ("from Trondheim", "origin = 'Trondheim'", "No cell of trip.origin is 'Trondheim'"),
    ],
)
def test_a_guess_is_flagged(process, asked, written, warning):
    (message,) = process(f"Trips {asked}", f"select * from trip where {written}").literals.warnings
    assert warning in message


def test_a_slip_is_mended_on_request_and_no_cell_is_used_without_values(trips):
    query = "select * from trip where origin = '{}'"
    for matching, expected in (("fuzzy", "Lisbon"), ("exact", "Lisbno"), ("none", "Lisbno")):
        found = processor(trips, matching)("Trips from Lisbno", query.format("Lisbo"))
        assert found.sql == query.format(expected)


@settings(max_examples=150)
@given(st.text(min_size=1, max_size=20).filter(str.strip), st.text("abcXY 19-", max_size=12))
def test_any_string_ends_as_a_cell_or_as_words_of_the_question(trips, process, asked, written):
    question = f"Trips from {asked}"
    sql = process(question, f"select * from trip where origin = '{written}'").sql
    value = sql.partition("= '")[2][:-1].replace("''", "'")
    cells = [cell for row in Database(trips).run("select * from trip").rows for cell in row]
    assert "day" in sql or value in question or value in cells


@given(st.text(max_size=30), st.text("selct from whr t1.ab'\"(),=<-%0129$|", max_size=40))
def test_no_text_makes_it_fail(process, question, written):
    assert isinstance(process(question, f"select * from trip where day {written}").sql, str)


def test_names_are_quoted_only_where_they_are_names(tmp_path):
    path = tiny.database(
        tmp_path / "shop (1).db",
        'CREATE TABLE "order" ("group", "Unit Price", größe, "men\'s", year, "2020", "in")',
    )
    written = (
        "shop (1) | select t1.group, max(unit price), größe, men's, 2020, in from order as t1 "
        'where group = "order" and year = 2020 and year not in (2020) group by group order by in'
    )
    sql = processor(path)("Which order is of 2020?", written).sql
    assert sql == (
        'select t1."group", max("Unit Price"), größe, "men\'s", "2020", "in" from "order" as t1 '
        'where "group" = \'order\' and year = 2020 and year not in (2020) group by "group" '
        'order by "in"'
    )
    assert Database(path).run(sql).rows == []


def test_without_sources_the_models_own_literals_stay(spider_dir):
    lines = (spider_dir.parent / "models/t5-small-spider/dev-outputs.txt").read_text().splitlines()
    for example, written in zip(load_split(spider_dir), lines, strict=True):
        sql = postprocess(written, example.schema, tiny.vocabulary()).sql
        assert sql.replace('"', "'") == written.replace('"', "'")


def test_every_gold_query_keeps_its_result_unless_its_literal_matches_no_cell(spider_dir):
    def matches_no_cell(example, text, tokens):
        for condition in conditions(text, tokens, example.schema):
            for (table, column), operand in zip(
                condition.columns * 9, condition.operands, strict=False
            ):
                names = example.schema.name(table, -1), example.schema.name(table, column)
                query = "select 1 from `{}` where `{}` = ".format(*names) + quote_text(operand.text)
                if not Database(example.database).run(query, max_rows=1).rows:
                    return True
        return False

    examples = [e for e in load_split(spider_dir, "all") if e.database.exists()]
    counts = Counter()
    for path, questions in groupby(
        sorted(examples, key=lambda e: e.database), lambda e: e.database
    ):
        first, *others = questions
        process = processor(path, schema=first.schema)
        for example in (first, *others):
            text = model_style(example.query)
            found = process(example.question, text)
            same = found.sql == text.replace('"', "'")
            if same or GoldResult(path, example.query, True).matches(found.sql) is not False:
                counts["unchanged"] += 1
            else:
                assert matches_no_cell(example, text, found.tokens), (text, found.sql)
                counts["apart"] += 1
    assert counts["apart"] < 0.01 * counts["unchanged"]
