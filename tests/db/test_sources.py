"""URLs, scripts and annotations, none of which needs a server."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compress.data.values import ValueIndex
from compress.db.database import Database
from compress.db.results import QueryError
from compress.db.schema import Table
from compress.db.source import locate
from compress.db.sql.translation import translate
from compress.decoding.literals.aliases import Aliases
from compress.errors import CompressError

SCRIPTS = {
    "sqlite": """
        CREATE TABLE [Band] (Id INTEGER PRIMARY KEY AUTOINCREMENT, "Full Name");
        CREATE TABLE sqlite_sequence(name,seq)
        CREATE TABLE song (title TEXT PRIMARY KEY, band_id INT REFERENCES band) WITHOUT ROWID;
        CREATE TRIGGER t AFTER INSERT ON song BEGIN DELETE FROM Band; END;
        INSERT INTO Band VALUES (1, 'a; CREATE TABLE no (x)');
    """,
    "mysql": """
        /*!40101 SET NAMES utf8 */;
        DROP TABLE IF EXISTS `Band`;
        CREATE TABLE `Band` (`Id` int(11) unsigned NOT NULL AUTO_INCREMENT, # the key
          `Full Name` varchar(9) COLLATE utf8mb4_bin COMMENT 'it\\'s', PRIMARY KEY (`Id`),
          KEY `n` (`Full Name`(3))) ENGINE=InnoDB AUTO_INCREMENT=3 DEFAULT CHARSET=utf8mb4;
        CREATE TABLE song (title enum('a','b'), band_id int,
          CONSTRAINT `k` FOREIGN KEY (`band_id`) REFERENCES `Band` (`Id`) ON DELETE CASCADE);
    """,
    "postgresql": """
        CREATE FUNCTION f() RETURNS int AS $$ SELECT 1; CREATE TABLE no (x int); $$ LANGUAGE sql;
        CREATE TABLE public."Band" ("Id" serial, "Full Name" text[], old int);
        CREATE TABLE Track (Heading character varying(9) DEFAULT 'a'::text);
        CREATE TABLE gone (x int); DROP TABLE gone;
        ALTER TABLE track RENAME TO song; ALTER TABLE song RENAME COLUMN heading TO title;
        ALTER TABLE song ADD COLUMN band_id int; ALTER TABLE "Band" DROP COLUMN old;
        ALTER TABLE public.song OWNER TO someone;
        ALTER TABLE ONLY song ADD CONSTRAINT k FOREIGN KEY (band_id) REFERENCES public."Band"("Id");
    """,
}


@pytest.mark.parametrize("dialect", SCRIPTS)
def test_a_script_is_a_schema_without_values(tmp_path, dialect):
    path = tmp_path / "music.sql"
    path.write_text(f"-- dialect: {dialect}\n{SCRIPTS[dialect]}", "utf-8-sig", newline="\r\n")
    schema = Database(path).schema()
    assert schema.tables == (
        Table("Band", ("Id", "Full Name")),
        Table("song", ("title", "band_id")),
    )
    assert schema.foreign_keys == ((("song", "band_id"), ("Band", "Id")),)
    assert ValueIndex(schema, path).match("a") == {}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("SELECT 1;", "no tables"),
        ("\nCREATE TABLE t (a int int int (", "--dialect"),
        ("'", "--dialect"),
    ],
)
def test_a_bad_script_is_refused(tmp_path, script, cause):
    (tmp_path / "a.sql").write_text(script)
    with pytest.raises(CompressError, match=cause):
        Database(tmp_path / "a.sql").schema()


def test_what_only_sqlite_has_is_not_translated(tmp_path):
    (tmp_path / "a.sql").write_text("CREATE TABLE t (day date)")
    catalog = Database(locate(tmp_path / "a.sql", "postgres")).catalog()
    for sql in ("select julianday(day) from t", "select rowid from t"):
        with pytest.raises(QueryError, match=r"postgres dialect: .*(julianday|rowid)"):
            translate(sql, catalog)


@given(
    signs=st.text("@:/?#%&=[] é", max_size=3),
    form=st.sampled_from(
        [
            "postgresql://me:{}@host/shop",
            "mysql+pymysql://me:{}@host:3306/shop",
            "oracle://me:{}@host/shop",
            "postgresql:/me:{}@host/shop",
            "host=here password={}",
        ]
    ),
    kind=st.sampled_from([str, Path]),
)
def test_no_spelling_of_a_url_shows_its_password(signs, form, kind):
    try:
        shown = repr(locate(kind(form.format(f"1234{signs}tail"))))
    except CompressError as error:
        shown = str(error)
    assert "1234" not in shown and "tail" not in shown


@given(st.text("a@:/?#%&=[]+ \né", min_size=1))
def test_an_encoded_password_is_read_whole(password):
    url = f"postgresql://me:{quote(password, safe='')}@host/shop"
    assert locate(url).server.password == password


def test_a_url_names_its_annotations_which_must_exist(tmp_path):
    url = f"mysql://me@host/shop?annotations={tmp_path}/notes.json"
    with pytest.raises(CompressError, match="no annotations file"):
        locate(url)
    (tmp_path / "notes.json").write_text("{}")
    assert locate(url).annotations == tmp_path / "notes.json"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"singr": {"hidden": true}}', "no table or table.column"),
        ('{"singer": {"hiden": true}}', "hiden"),
        ('{"song": {"hidden": true}, "Song": {"aliases": ["track"]}}', "twice"),
    ],
)
def test_a_slip_in_the_annotations_never_shows_what_they_hide(database, text, cause):
    database.with_suffix(".annotations.json").write_text(text)
    with pytest.raises(CompressError, match=cause):
        Database(database).run("SELECT * FROM singer")


def test_a_full_text_index_of_a_hidden_column_is_hidden(tmp_path, make_database):
    index = "CREATE VIRTUAL TABLE finder USING fts5(country, content='singer')"
    path = make_database(tmp_path / "a.sqlite", index)
    path.with_suffix(".annotations.json").write_text('{"singer.country": {"hidden": true}}')
    for table in ("finder", "finder_data"):
        with pytest.raises(QueryError, match="no such table"):
            Database(path).run(f"SELECT * FROM {table}")


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Takings of Ditties?", "sales of song?"),
        ("the stage name and stage", "the singer name and age"),
        ("the ditty 'Old ditty' or One ditty", "the song 'Old ditty' or One ditty"),
    ],
)
def test_aliases_are_replaced_outside_values(tmp_path, make_database, question, expected):
    path = make_database(tmp_path / "a.sqlite", "INSERT INTO song VALUES ('One ditty', 1, 1)")
    names = {
        "song": "ditty",
        "song.sales": "takings",
        "singer.name": "stage name",
        "singer.age": "stage",
    }
    notes = {name: {"aliases": [alias]} for name, alias in names.items()}
    path.with_suffix(".annotations.json").write_text(json.dumps(notes))
    schema = Database(path).schema()
    aliases = Aliases(schema, Database(path).annotations_by_place(schema))
    assert aliases.replaced_in(question, ValueIndex(schema, path)) == expected


def test_sqlite_needs_no_driver(database):
    script = """
import sys
sys.modules.update(dict.fromkeys(["sqlalchemy", "psycopg", "pymysql", "duckdb"]))
from compress.db.database import Database
print(Database(sys.argv[1]).run("SELECT count(*) FROM song").rows)
Database("a.duckdb")
"""
    done = subprocess.run([sys.executable, "-c", script, database], capture_output=True, text=True)
    assert done.stdout == "[(3,)]\n"
    assert "pip install '.[duckdb]'" in done.stderr
