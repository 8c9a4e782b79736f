import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compress.data.example import Example
from compress.db.database import Database
from compress.records.scores import ERROR_CLASSES
from compress.scoring.errors import classify
from tests import tiny

GOLD = "SELECT title FROM book WHERE pages > 200 AND title != 'Dune'"
EXAMPLE = Example(
    "Titles, but Dune, over 200 pages?", GOLD, Database(tiny.LIBRARY).schema(), tiny.LIBRARY
)
CONDITIONS = "where pages > 200 and title != 'Dune'"


@pytest.mark.parametrize(
    ("sql", "classes"),
    [
        (f"select count(title) from book {CONDITIONS}", ["S0"]),
        ("select title from book where pages > 200", ["S1"]),
        ('select title from book where pages > 300 and title != "Dune"', ["S2"]),
        (f"select heading from book {CONDITIONS}", ["N0"]),
        (f"select * from book {CONDITIONS}", ["N1"]),
        (f"select book_id from book {CONDITIONS}", ["N2"]),
        ("select title from book as t1 join book as t2", ["J1"]),
        ("select title from book where title != 'Dune", ["A0"]),
        ("select count(title from book", ["A0"]),
        ("select title from book wher pages > 200", ["A1"]),
        ("select titletitletitletitletitletitletitle", ["A2"]),
        ("select title from book from book", ["B0"]),
        ("select t3.title from book as t1", ["B2"]),
        ("select title from book where pages 200", ["B3"]),
        ("select title from book where pages greater than 200", ["C0"]),
        ("select title from book where title = Dune", ["C0"]),
        ("select titles from book", ["C1"]),
        (f"select distinct title from book {CONDITIONS}", ["C2"]),
    ],
)
def test_each_class_by_example(sql, classes):
    assert classify(EXAMPLE, sql, right=False) == classes


def test_a_right_answer_is_no_error():
    assert classify(EXAMPLE, GOLD.lower(), right=True) == ["C3"]
    assert classify(EXAMPLE, "select t1.title from book as t1 join book as t2", right=True) == [
        "J0"
    ]


WORDS = [*GOLD.split(), "(", ")", '"', ",", ";", "t1.", "as", "*", "drop table book", "\0", "é"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join))
def test_any_wrong_answer_has_a_class(sql):
    assert set() < set(classify(EXAMPLE, sql, right=False)) <= set(ERROR_CLASSES)
