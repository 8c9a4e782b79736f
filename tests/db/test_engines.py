"""PostgreSQL, MariaDB and DuckDB beside SQLite, on the same data. Each server starts once."""

import json
import subprocess
import sys
import time
import traceback
from contextlib import ExitStack
from functools import cache

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compress import CompressError, CompressWarning, Translator
from compress.data.dataset import fingerprint, load_split
from compress.data.values import ValueIndex
from compress.db.database import Database
from compress.db.index_file import IndexFile, write_index
from compress.db.results import QueryError
from compress.db.source import locate
from compress.db.sql.translation import translate
from compress.errors import DatabaseUnavailable
from compress.scoring.scorer import Scorer
from tests import tiny
from tests.db import agreement
from tests.db.servers import PASSWORD, Mariadb, Postgres, program

SHOP = """
CREATE TABLE Customer (Id INT PRIMARY KEY, Name TEXT, City TEXT, Age INT, Salary INT, Code TEXT);
CREATE TABLE "Order" (Id INT PRIMARY KEY, Customer_Id INT, Total REAL, Placed DATE, "user" TEXT);
CREATE TABLE secret (word TEXT);
CREATE TABLE number (n INT);
INSERT INTO Customer VALUES (1, 'Ada', 'Oslo', 25, 900, '7'), (2, 'Bo', 'Oslo', 41, 800, '12 b'),
    (3, 'Cy', 'Bergen', 33, 700, 'x'), (4, 'a\\b 5%', NULL, NULL, 600, NULL);
INSERT INTO "Order" VALUES (1, 1, 2.5, '2020-01-31', 'u'), (2, 1, 4.25, '2021-03-01', 'v'),
    (3, 3, 8.0, '2020-07-04', 'u');
INSERT INTO secret VALUES ('swordfish');
WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 1200)
INSERT INTO number SELECT n FROM up;
"""
VIEWS = [
    'CREATE VIEW payroll AS SELECT "Salary" AS pay FROM "Customer"',
    "CREATE VIEW top_pay AS SELECT max(pay) AS most FROM payroll",
    'CREATE VIEW towns AS SELECT "City" FROM "Customer"',
]
HIDDEN = {"secret": {"hidden": True}, "customer.salary": {"hidden": True}}
SERVERS = {"postgres": Postgres, "mysql": Mariadb}
OTHERS = [*SERVERS, "duckdb"]
ALL = [*OTHERS, "sqlite"]


@pytest.fixture(scope="module")
def server():
    """Gives an engine's server, which starts at its first use."""
    with ExitStack() as stack:

        @cache
        def started(engine):
            if not program(SERVERS[engine].needs):
                pytest.skip(f"{SERVERS[engine].needs} is not installed")
            return stack.enter_context(SERVERS[engine].running())

        yield started


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny.database(tmp_path_factory.mktemp("shop") / "shop.sqlite", SHOP)


@pytest.fixture(scope="module")
def shop(server, original, tmp_path_factory):
    """Gives where an engine has the shop, with these annotations."""

    @cache
    def copied(engine):
        folder = tmp_path_factory.mktemp(engine)
        if engine == "sqlite":
            return tiny.database(folder / "shop.sqlite", SHOP + ";".join(VIEWS))
        if engine == "duckdb":
            with duckdb.connect(path := agreement.copy_to_duckdb(original, folder)) as connection:
                connection.execute(";".join(VIEWS))
            return path
        (folder / "shop.url").write_text(agreement.copy_to_server(original, server(engine)) + "\n")
        server(engine).execute(*(spelled(view, engine) for view in VIEWS), database="shop")
        return folder / "shop.url"

    def annotated(engine, annotations=None):
        copied(engine).with_suffix(".annotations.json").write_text(json.dumps(annotations or {}))
        return copied(engine)

    return annotated


@pytest.fixture(scope="module")
def translator(bundle):
    return Translator(bundle, threads=1)


def spelled(sql, engine):
    return sql.replace('"', "`") if engine == "mysql" else sql


LAX = [
    "select name, count(*) from customer c join `order` on c.id = customer_id group by customer_id",
    "select name, max(age) from customer",
    "select city, name, min(age) from customer where age > 0 group by city",
    "select * from customer group by id",
    "select city, count(*) n from customer group by 1 having n > 1",
    "select city from customer group by city order by count(*) desc",
    "select distinct city from customer where id <> 2 order by age",
    "select name from customer order by age limit 1",
    "select name from customer where city like 'oSL%' or age like 3 or name like 'A\\%'",
    "select name from customer where city not like 'o%'",
    "select name from customer where code = 7 or age = '41' or age = 'old'",
    "select name from customer where code in (7, 8) or id in (select code from customer)",
    "select name from customer where code not in (select id from customer)",
    "select sum(code), avg(code), avg(age) from customer",
    "select age / 2, -age / 2, age / 2.0, age / (id - 1) from customer",
    "select sum(age) / count(*), round(avg(age) / 7, 1) from customer",
    "select cast(total as integer), round(total) + 0 from `order` where id > 1",
    "select user from `order` where placed > '2020-06-30' and placed like '2020%'",
    "select strftime('%Y', placed), count() from `order` where placed >= '2020' group by 1",
    "select name from customer where id = (select customer_id from `order` order by total)",
    "select name from customer where id in (select id from `order` order by total limit 1)",
    "select count(*) from (select city from customer group by city)",
    "select id from customer union select 9 intersect select customer_id from `order` order by id",
    "select t1.name from customer t1 join secret on t1.id = t3.customer_id join `order` t3",
    "select t1.name, t1.total from customer t1 join `order` t1 on customer_id = age - 24",
    "with Old as (select * from customer where age > 30) select old.name from old where age",
    'select name from customer where city = "Oslo"',
]


@pytest.mark.parametrize("engine", OTHERS)
def test_lax_sql_keeps_its_rows(shop, original, engine):
    copy = Database(shop(engine))
    faults = {sql: agreement.fault(sql, sql, original, copy) for sql in LAX}
    assert {sql: fault for sql, fault in faults.items() if fault} == {}


@pytest.mark.parametrize("engine", OTHERS)
@settings(max_examples=8)
@given(
    column=st.sampled_from(["name", "age", "code"]),
    sign=st.sampled_from(["=", "<>", "<", ">=", "like"]),
    value=st.sampled_from(["7", "33", "'7'", "'Bo'", "'a%'", "'o''k; --'", "'\\'"]),
)
def test_any_comparison_keeps_its_rows(shop, original, engine, column, sign, value):
    sql = f"select id from customer where {column} {sign} {value}"
    assert agreement.fault(sql, sql, original, Database(shop(engine))) is None


@pytest.mark.parametrize("engine", OTHERS)
def test_an_answer_is_in_the_dialect_and_runs(translator, shop, engine):
    path = shop(engine)
    where = path.read_text() if engine in SERVERS else path
    translator.prepare(where)
    answer = translator.answer("What are the names of customers in bergen?", where)
    assert ('"Customer"' if engine == "postgres" else " Customer ") in answer.sql
    assert translator.run(answer.sql, where).rows == [("Cy",)]


@pytest.mark.parametrize("engine", ALL)
def test_only_one_reading_statement_runs(shop, engine):
    database = Database(shop(engine))
    for sql in [
        "DELETE FROM secret",
        "SELECT 1; DELETE FROM secret",
        "WITH d AS (DELETE FROM secret RETURNING *) SELECT * FROM d",
        "SELECT * INTO copy FROM secret",
        "SELECT * FROM sqlite_master",
        "SELECT * FROM information_schema.tables",
        "SELECT * FROM pg_authid WHERE EXISTS (WITH pg_authid AS (SELECT 1) SELECT 1)",
        "SELECT query_to_xml('SELECT 1', true, true, '')",
        "SELECT load_file('log')",
        "SELECT ('PG_VERSION'::text).pg_read_file",
        "SELECT * FROM query('SELECT 1')",
        "SELECT '\ud800'",
        "",
    ]:
        with pytest.raises(QueryError):
            database.run(sql)
    assert database.run("SELECT word FROM secret WHERE word LIKE 's%';").rows == [("swordfish",)]


@pytest.mark.parametrize("engine", OTHERS)
def test_rows_and_time_are_limited(shop, engine):
    database, tables = Database(shop(engine)), "number a, number b, number c, number d"
    result = database.run(f"SELECT a.n FROM {tables}")
    assert (result.columns, len(result.rows), result.truncated) == (("n",), 1000, True)
    assert database.run("SELECT n AS m FROM number WHERE n < 0").columns == ("m",)
    start = time.monotonic()
    with pytest.raises(QueryError, match=r"limit of 0\.1 seconds"):
        database.run(f"SELECT max(a.n + b.n + c.n + d.n) FROM {tables}", seconds=0.1)
    assert time.monotonic() - start < 5


@pytest.mark.parametrize("engine", SERVERS)
def test_the_transaction_is_read_only_even_without_the_check(shop, engine):
    with pytest.raises(QueryError, match=r"(?i)read.only"):  # noqa: SIM117
        with Database(shop(engine))._engine.reading(1) as connection:
            connection.exec_driver_sql("DELETE FROM secret")


@pytest.mark.parametrize("engine", ALL)
def test_what_is_hidden_cannot_be_read(shop, engine):
    database = Database(shop(engine, HIDDEN))
    schema = database.schema()
    assert {table.name for table in schema.tables} == {"Customer", "Order", "number", "towns"}
    assert "Salary" not in repr(schema)
    result = database.run(spelled('SELECT * FROM "Customer" WHERE "Customer"."Id" = 1', engine))
    assert result.rows == [(1, "Ada", "Oslo", 25, "7")]
    assert database.run("WITH secret AS (SELECT 1 AS n) SELECT secret.n FROM secret").rows == [(1,)]
    for sql in [
        'SELECT c."Salary" FROM "Customer" c',
        'SELECT 1 FROM "Customer" c WHERE c."Salary" > 0',
        "SELECT * FROM secret",
        "SELECT (SELECT word FROM SECRET)",
        "WITH secret AS (SELECT * FROM secret) SELECT * FROM secret",
        "SELECT 'swordfish' IN secret",
        "SELECT * FROM payroll",
        "SELECT * FROM top_pay",
    ]:
        with pytest.raises(QueryError):
            database.run(spelled(sql, engine))
    kept = Database(shop(engine, HIDDEN | {"top_pay": {"hidden": False}}))
    assert kept.run("SELECT * FROM top_pay").rows == [(900,)]


@pytest.mark.parametrize("engine", ALL)
def test_marked_cells_are_not_read(shop, engine):
    path = shop(engine, HIDDEN | {"customer.name": {"no_values": True}})
    database = Database(path)
    schema = database.schema()
    index_file = write_index(database)
    try:
        index = ValueIndex(schema, path)
        assert index.match("Is Ada a swordfish in Bergen?") == {(0, 2): ("Bergen",)}
        assert not index.cells.profiles[0, 1].samples
        assert b"swordfish" not in index_file.read_bytes() and b"Ada" not in index_file.read_bytes()
        assert IndexFile.open(database, schema)
        shop(engine, HIDDEN | {"customer": {"no_values": True}})
        assert not IndexFile.open(database, schema)
    finally:
        index_file.unlink()


def test_hiding_and_aliases_steer_the_answer(translator, shop):
    question = "What is the average rating of customers?"
    for column in ("salary", "age"):
        aliased = shop("sqlite", {f"customer.{column}": {"aliases": ["rating"]}})
        assert translator.answer(question, aliased).sql == f"select avg({column}) from customer"
    answer = translator.answer("What is the average salary of customers?", shop("sqlite", HIDDEN))
    assert not answer.valid or "salary" not in answer.sql


def test_a_large_table_is_read_in_part_and_once(translator, server, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("compress.db.engines.typed.MAX_SCANNED_ROWS", 50)
    postgres = server("postgres")
    postgres.execute("CREATE DATABASE large")
    towns = "CREATE TABLE town AS SELECT 'Town' || n AS name FROM generate_series(1, 99) n"
    postgres.execute(towns, database="large")
    url = postgres.url("large")
    with pytest.warns(CompressWarning, match="first 50 rows of town"):
        translator.prepare(url)
    with monkeypatch.context() as patch:
        patch.delattr("compress.db.engines.postgres.Postgres.stream")
        assert translator.answer("How many towns are there?", url).valid
    index_file = write_index(Database(url))
    assert index_file.stat().st_mode & 0o777 == 0o600
    assert PASSWORD.encode() not in index_file.read_bytes()
    assert ValueIndex(Database(url).schema(), url).match("town99") == {(0, 0): ("Town99",)}


def test_schemas_types_and_privileges(server):
    postgres = server("postgres")
    postgres.execute("CREATE DATABASE firm", f"CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'")
    postgres.execute(
        """
        CREATE SCHEMA "Sales"; CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE item (id int PRIMARY KEY, cost numeric, sold bool, feel mood, tags text[]);
        CREATE TABLE "Sales".item (item_id int REFERENCES item, margin int);
        CREATE TABLE "Sales".log (day date) PARTITION BY RANGE (day);
        CREATE TABLE log_all PARTITION OF "Sales".log DEFAULT;
        INSERT INTO item VALUES (1, 2.50, true, 'calm', '{a}');
        INSERT INTO "Sales".item VALUES (1, 7);
        GRANT SELECT (id, cost) ON item TO clerk
        """,
        database="firm",
    )
    database = Database(postgres.url("firm"))
    assert [table.name for table in database.schema().tables] == ["item", "Sales_item", "log"]
    assert database.schema().foreign_keys == ((("Sales_item", "item_id"), ("item", "id")),)
    sql = (
        "select sales_item.margin, cost, tags from sales_item join item on item_id = id "
        "where sold = 1 and feel <> 'odd' and not exists (select * from log)"
    )
    assert database.run(translate(sql, database.catalog())).rows == [(7, 2.5, '["a"]')]
    assert len(Database(postgres.url("firm") + "&schema=Sales").schema().tables) == 2
    assert Database(postgres.url("firm", "clerk")).run("SELECT * FROM item").rows == [(1, 2.5)]


def test_a_mysql_user_sees_its_own_columns(server, shop):
    shop("mysql")
    server("mysql").execute(
        f"CREATE USER clerk@localhost IDENTIFIED BY '{PASSWORD}'",
        "GRANT SELECT (Name) ON shop.Customer TO clerk@localhost",
    )
    database = Database(server("mysql").url("shop", "clerk"))
    assert database.run("SELECT * FROM Customer WHERE Name REGEXP '^B'").rows == [("Bo",)]


@pytest.mark.parametrize("engine", SERVERS)
def test_a_lost_server_is_reported_and_found_again(server, shop, engine):
    database = Database(shop(engine))
    database.schema()
    with pytest.raises(DatabaseUnavailable, match="Lost the connection"):  # noqa: SIM117
        with database._engine.reading(5) as connection:
            server(engine).stop()
            connection.exec_driver_sql("SELECT 1")
    try:
        with pytest.raises(DatabaseUnavailable, match="Cannot connect"):
            database.run("SELECT 1")
    finally:
        server(engine).start()
    assert database.run("SELECT 1").rows == [(1,)]


@pytest.mark.parametrize("engine", SERVERS)
def test_a_refusal_holds_no_password(server, engine):
    wrong = "hunter" + "2"
    url = server(engine).url("shop", password=wrong)
    for where in (url, f"{url}&nonsense=1"):
        with pytest.raises(CompressError, match="asker") as refusal:
            Database(where).schema()
        assert wrong not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize("engine", OTHERS)
def test_a_data_folder_holds_any_database(shop, engine):
    folder = shop(engine).parent
    (folder / "shop.sql").write_text("-- The script that made it.")
    gold = spelled('SELECT "Name" FROM "Customer" WHERE "Age" > 40', engine)
    (folder / "questions.jsonl").write_text(json.dumps({"question": "Who?", "query": gold}))
    (example,) = load_split(folder, "all")
    assert (
        Scorer()
        .score(example, "select name from customer where city like 'o%' and id > 1")
        .execution
    )
    assert Scorer().score(example, gold + " AND 1 = 1").execution
    assert Scorer().score(example, "select name from customer").execution is False
    assert fingerprint([example]) == fingerprint(load_split(folder, "all"))


def test_a_duckdb_file_in_use_is_unavailable_and_keeps_its_lock(shop):
    path = shop("duckdb")
    with duckdb.connect(path):
        with pytest.raises(DatabaseUnavailable):
            Database(path).run("SELECT 1")
        script = "import fcntl, sys; fcntl.lockf(open(sys.argv[1]), fcntl.LOCK_SH | fcntl.LOCK_NB)"
        assert subprocess.run([sys.executable, "-c", script, path], capture_output=True).returncode
    assert Database(path).run("SELECT 1").rows == [(1,)]


def test_a_dump_has_the_schema_of_its_server(bundle, server, shop, tmp_path):
    served = Database(shop("postgres")).schema()
    options = ["-h", server("postgres").folder, "-U", "admin", "-f", tmp_path / "shop.sql"]
    subprocess.run([program("pg_dump"), *options, "shop"], check=True)
    translator = Translator(bundle, threads=1, dialect="postgresql")
    sql = translator.translate("How many customers are there?", tmp_path / "shop.sql")
    assert sql == 'SELECT COUNT(*) FROM "Customer"'
    with pytest.raises(CompressError, match="without rows"):
        translator.run(sql, tmp_path / "shop.sql")
    assert set(Database(locate(tmp_path / "shop.sql", "postgres")).schema().tables) == set(
        served.tables
    )
