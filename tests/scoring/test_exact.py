import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compress.scoring.exact_match.hardness import hardness
from compress.scoring.exact_match.matching import exact_match

NAMES = "SELECT name FROM singer"
JOINED = "FROM singer AS a JOIN song AS b ON a.id = b.singer_id"
AMONG = f"{NAMES} WHERE id IN"
COUNTED = "SELECT count(*) FROM"


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        ("SELECT name, age FROM singer", "select distinct AGE , singer.name from SINGER;"),
        (f"{NAMES} WHERE age >= 1 AND country = 'a'", f'{NAMES} WHERE country = "b" AND age > = 2'),
        (f"{NAMES} ORDER BY age LIMIT 1", f"{NAMES} ORDER BY age ASC LIMIT 5"),
        (f"SELECT a.id {JOINED}", "SELECT song.singer_id FROM song JOIN singer ON sales = age"),
        (
            f"{AMONG} (SELECT id FROM singer WHERE age > 1)",
            f"{AMONG} (SELECT id FROM singer WHERE age > 2)",
        ),
        ("SELECT count(name) FROM singer", "SELECT count(DISTINCT name) FROM singer"),
    ],
)
def test_what_is_ignored(schema, gold, sql):
    assert exact_match(gold, sql, schema) == (True, True)


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        (NAMES, "SELECT name, name FROM singer"),
        (NAMES, f"SELECT name {JOINED}"),
        (f"{NAMES} WHERE age > 1", f"{NAMES} WHERE age >= 1"),
        (f"{NAMES} WHERE age > 1 AND id = 1", f"{NAMES} WHERE age > 1 OR id = 1"),
        (f"{NAMES} WHERE name LIKE 'a'", f"{NAMES} WHERE name NOT LIKE 'a'"),
        (f"{NAMES} GROUP BY name, age", f"{NAMES} GROUP BY age, name"),
        (f"{NAMES} ORDER BY age", f"{NAMES} ORDER BY age DESC"),
        (f"{NAMES} ORDER BY age", f"{NAMES} ORDER BY age LIMIT 1"),
        (f"{NAMES} UNION {NAMES}", f"{NAMES} EXCEPT {NAMES}"),
        (f"{NAMES} UNION {NAMES}", f"{NAMES} UNION ALL {NAMES}"),
        (f"{NAMES} UNION {NAMES}", f"{NAMES} UNION {NAMES} ORDER BY name"),
        (f"{AMONG} (SELECT a.id {JOINED})", f"{AMONG} (SELECT b.singer_id {JOINED})"),
        (f"{AMONG} (SELECT id FROM singer)", f"{AMONG} (SELECT DISTINCT id FROM singer)"),
        (f"{COUNTED} ({NAMES} WHERE age > 1)", f"{COUNTED} ({NAMES} WHERE age > 2)"),
        (f"SELECT name {JOINED}", f"SELECT name {JOINED.replace('JOIN', 'LEFT JOIN')}"),
        (f"SELECT name {JOINED}", f"SELECT name {JOINED.replace('singer_id', 'invented')}"),
        ("SELECT upper(name) FROM singer", "SELECT lower(name) FROM singer"),
        (f"{NAMES} WHERE age IS NULL", f"{NAMES} WHERE age IS NOT NULL"),
        (NAMES, ""),
        (NAMES, "DROP TABLE singer"),
        ("SELECT invented FROM singer", "SELECT invented FROM singer"),
    ],
)
def test_what_counts(schema, gold, sql):
    assert exact_match(gold, sql, schema) == (False, False)


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        (NAMES, "SELECT s.name FROM singer s"),
        (NAMES, 'SELECT "name" FROM `singer`'),
        (f"{NAMES} WHERE age = 1", f"{NAMES} WHERE age=1"),
        (f"{NAMES} WHERE age != 1", f"{NAMES} WHERE age <> 1"),
        (f"{NAMES} WHERE age > 1 OR id = 1", f"{NAMES} WHERE (age > 1 OR (id = 1))"),
        (f"SELECT name {JOINED}", f"SELECT name {JOINED.replace('JOIN', 'INNER JOIN')}"),
        (f"SELECT name {JOINED}", "SELECT name FROM singer, song"),
        (f"{COUNTED} song ORDER BY count(*)", "SELECT count(*) AS n FROM song ORDER BY n"),
        (f"{NAMES} GROUP BY name", f"{NAMES} GROUP BY 1"),
        (f"{COUNTED} ({NAMES})", f"WITH named AS ({NAMES}) {COUNTED} named"),
        (f"{NAMES} WHERE age IN (1, 2)", f"{NAMES} WHERE age IN (3, 4, 5)"),
        ("SELECT round(avg(age), 1) FROM singer", "select ROUND(AVG(singer.age), 2) from singer"),
        ('SELECT "order", "first name" FROM odd', "SELECT [first name], `order` FROM odd"),
        *(
            (sql, sql.lower())
            for sql in (
                f"SELECT name {JOINED.replace('JOIN', 'LEFT JOIN')} WHERE title IS NULL",
                "SELECT id FROM singer s WHERE NOT EXISTS (SELECT 1 FROM song WHERE sales = s.id)",
                "SELECT CASE WHEN age > 1 THEN CAST(id AS REAL) END FROM singer",
                "SELECT rank() OVER (PARTITION BY country ORDER BY age DESC) FROM singer",
                "SELECT t.n FROM (SELECT count(*) n FROM song) t",
                "SELECT value FROM json_each('[1]')",
                "SELECT name FROM singer WHERE singer.rowid = 1",
                "WITH RECURSIVE u(i) AS (SELECT 1 UNION SELECT i + 1 FROM u) SELECT i FROM u",
            )
        ),
    ],
)
def test_sql_beyond_the_official_grammar_matches_but_not_on_the_leaderboard(schema, gold, sql):
    assert exact_match(gold, sql, schema) == (True, False)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT " + "(" * 3000 + "age" + ")" * 3000 + " FROM singer",
        "SELECT " + ", ".join([" + ".join(["age"] * 600)] * 2) + " FROM singer",
        "SELECT " + "(age), " * 200 + "? FROM singer",
        f"{NAMES} WHERE " + " AND ".join(["age > 1"] * 50_000),
        "WITH t0 AS (SELECT 1)"
        + "".join(f", t{n + 1} AS (SELECT 1 FROM t{n}, t{n})" for n in range(50))
        + " SELECT 1 FROM t50",
    ],
    ids=["brackets", "sums", "results", "conditions", "doubling"],
)
def test_a_degenerate_query_is_a_quick_miss(schema, sql):
    start = time.process_time()
    assert exact_match(NAMES, sql, schema) == (False, False)
    assert time.process_time() - start < 2


WORDS = (
    "select from where group by having order limit union except join left on as and or not in "
    "between like is null exists with distinct count max desc ( ) ( ) , , ; * + = > ! ' \" . 1 1e "
    "'a' singer song name age a.id singer.id singer.* case when then end values \0"
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_damaged_query_gets_a_verdict(schema, data):
    gold = f"SELECT name , count ( * ) {JOINED} WHERE age IN ( {NAMES} ) GROUP BY name ORDER BY age"
    words = gold.split()
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(words)))
        end = start + data.draw(st.integers(0, 3))
        words[start:end] = data.draw(st.lists(st.sampled_from(WORDS.split()), max_size=3))
    sql = " ".join(words)
    verdict = exact_match(gold, sql, schema)
    assert verdict == exact_match(sql, gold, schema)
    assert verdict.ours or not verdict.leaderboard
    assert hardness(sql, schema) in ("easy", "medium", "hard", "extra")


@pytest.mark.parametrize(
    ("gold", "level"),
    [
        (f"{NAMES} WHERE age > 1", "easy"),
        ("SELECT upper(s.name) FROM singer s", "easy"),
        (f"SELECT name {JOINED} WHERE age > 1", "medium"),
        (f"{AMONG} (SELECT singer_id FROM song)", "hard"),
        (f"SELECT name {JOINED} GROUP BY name ORDER BY count(*) LIMIT 1", "extra"),
        ("not SQL", "extra"),
    ],
)
def test_hardness(schema, gold, level):
    assert hardness(gold, schema) == level
