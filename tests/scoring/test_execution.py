from collections import Counter
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compress.scoring.execution import GoldResult, same_rows

NAMES = "SELECT name FROM singer"


@pytest.mark.parametrize(
    ("gold", "sql", "verdict"),
    [
        ("SELECT name, age FROM singer", "SELECT age, name FROM singer ORDER BY age", True),
        (f"{NAMES} ORDER BY age", f"{NAMES} ORDER BY age DESC", False),
        ("SELECT DISTINCT country FROM singer", "SELECT country FROM singer", True),
        ("SELECT country FROM singer", "SELECT country FROM singer GROUP BY country", False),
        (f"{NAMES} WHERE id = 3", f"{NAMES} WHERE country = 'distinct'", True),
        (f"{NAMES} WHERE id = 3", f"{NAMES} WHERE country IS DISTINCT FROM 'FR'", True),
        (f"{NAMES} WHERE age >= 33", f"{NAMES} WHERE age > = 33; -- done", True),
        ("SELECT 2020, ';'", "SELECT YEAR(CURDATE()), char(59)", True),
        ("SELECT 1", "SELECT 1.0", True),
        ("SELECT 1", "SELECT '1'", False),
        (NAMES, f"{NAMES} UNION ALL SELECT 'Di'", False),
        (NAMES, "SELECT invented FROM singer", False),
        (NAMES, f"{NAMES}\0", False),
        (NAMES, "SELECT '\ud800'", False),
        ("SELECT raw, picture, missing FROM odd", "SELECT missing, picture, raw FROM odd", True),
        ("SELECT raw FROM odd", "SELECT picture FROM odd", False),
        ("SELECT name FROM adult", f"{NAMES} WHERE age > 30", True),
        ("SELECT id FROM empty", "SELECT name, age FROM singer WHERE 0", True),
        ("SELECT id FROM empty", NAMES, False),
        ("SELECT id FROM empty", "", False),
        ("SELECT id FROM empty", "-- no answer", False),
    ],
)
def test_verdict(database, gold, sql, verdict):
    assert GoldResult(database, gold).matches(sql) is verdict


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data(), st.integers(1, 4), st.booleans())
def test_rows_match_when_some_order_of_columns_fits(data, width, ordered):
    cells = st.sampled_from([0, 1, None])
    gold = data.draw(st.lists(st.tuples(*[cells] * width), max_size=4))
    columns = data.draw(st.permutations(list(zip(*gold, strict=True))))
    if columns and data.draw(st.booleans()):
        columns[0] = data.draw(st.permutations(columns[0]))
    predicted = data.draw(st.permutations(list(zip(*columns, strict=True))))
    view = list if ordered else Counter
    expected = any(
        view(tuple(row[i] for i in order) for row in predicted) == view(gold)
        for order in permutations(range(width))
    )
    assert same_rows(gold, predicted, ordered) == expected


def test_many_alike_columns_do_not_take_factorial_time():
    gold = [(0,) * 30 + (0, 1), (0,) * 30 + (1, 0)]
    assert not same_rows(gold, [(0,) * 32, (0,) * 30 + (1, 1)], ordered=False)
