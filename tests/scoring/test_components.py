import pytest

from compress.data.dataset import load_split
from compress.db.database import Database
from compress.scoring.components import components, summarise_components
from compress.scoring.errors import classify
from compress.scoring.exact_match.matching import exact_match
from tests import tiny

SCHEMA = Database(tiny.LIBRARY).schema()
GOLD = "SELECT title FROM book WHERE pages > 200 ORDER BY pages"


def test_spelling_costs_nothing():
    gold = (
        "WITH b AS (SELECT * FROM book) SELECT lower(title) FROM b WHERE (pages < 9 OR title = 'A')"
    )
    same = "with B as (select * from Book) select LOWER(t1.title) from b as t1 "
    same += 'where (t1.pages < 9 or title = "A")'
    assert components(gold, same, SCHEMA).f1 == 1
    assert all(
        components(e.query, e.query.lower(), e.schema).f1 > 0.6 for e in load_split(tiny.DEMO_DATA)
    )


def test_each_clause_earns_its_share():
    found = components(GOLD, "select title from book where pages > 300", SCHEMA)
    # select and from are right, where has one of three parts, and order by is missing.
    assert found.f1 == pytest.approx((1 + 1 + 1 / 3 + 0) / 4)
    assert found.clauses == {
        "select columns": True,
        "where columns": True,
        "where values": False,
        "order by columns": False,
    }


@pytest.mark.parametrize("sql", ["", "select", "drop table book", "select 'a", "(" * 5000])
def test_what_cannot_be_read_earns_nothing(sql):
    assert summarise_components([components(GOLD, sql, SCHEMA)]).pcm_f1 == 0


def test_many_joins_without_conditions_are_scored_at_once():
    sql = "select count(*) from book" + "".join(f" join book as t{n}" for n in range(40))
    example = load_split(tiny.DEMO_DATA)[0]
    assert not exact_match(GOLD, sql, SCHEMA).ours
    assert components(GOLD, sql, SCHEMA).f1 == 0
    assert classify(example, sql, right=False) == ["C2"]
