import csv
import io

import pytest

from compress.errors import CompressError
from compress.scoring.predictions import read_predictions


@pytest.fixture
def read(tmp_path):
    def read(text, count, db_id="music"):
        path = tmp_path / "predictions.txt"
        path.write_bytes(text.encode())
        return read_predictions(path, count, [db_id] * count)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "SELECT 1\n\nSELECT 2\n",
        "SELECT 1\r\n\r\nSELECT 2\r\n",
        "\ufeffSELECT 1\n  \nSELECT 2",
        "SELECT 1\tmusic\n\tmusic\nSELECT 2\tpets_1\n",
        "SELECT 1\n\nSELECT 2\n\n\n",
    ],
)
def test_an_empty_line_keeps_its_place(read, text):
    assert read(text, 3) == ["SELECT 1", "", "SELECT 2"]


def test_the_first_and_last_lines_may_be_empty(read):
    assert read("\nSELECT 1\n\n", 3) == ["", "SELECT 1", ""]


def test_only_a_line_end_ends_a_query(read):
    assert read("SELECT\t'a\u2028b\x0c'\tFROM t\n", 1) == ["SELECT\t'a\u2028b\x0c'\tFROM t"]


@pytest.mark.parametrize(("text", "count"), [("", 0), ("a\nb\n", 2), ("a\n\nb\nc", 4)])
def test_a_wrong_count_gives_both_counts(read, text, count):
    with pytest.raises(CompressError, match=f"{count} lines.* 3 questions"):
        read(text, 3)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CompressError, match="absent"):
        read_predictions(tmp_path / "absent.txt", 1)


CLEAN = [
    "SELECT a FROM t",
    "SELECT a | 1 FROM t WHERE b = 'x | select y' ORDER BY a DESC",
    "",
    "SELECT count(*) FROM t;",
    "SELECT music.a FROM music",
    "WITH u AS (SELECT 1) SELECT * FROM u LIMIT 1",
]
DB_IDS = ["music", "my shop", "shop (2)", "[shop]", "(old)", "bob's", "order items", "2024-q1", "é"]


@pytest.mark.parametrize("db_id", DB_IDS)
@pytest.mark.parametrize(
    "form", ["{sql}\t{db}", "{sql} \t {db}\t", "{db} | {sql}", "{db}\xa0|{sql}\t{db}\u200b"]
)
def test_a_db_id_before_or_after_the_query_is_dropped(read, form, db_id):
    text = "".join(form.format(sql=sql, db=db_id) + "\n" for sql in CLEAN)
    assert read(text, len(CLEAN), db_id) == CLEAN


@pytest.mark.parametrize(
    "space", ["\xa0", "\u2009", "\u202f", "\u3000", "\u2028", "\x0b", " \u200b", "\u2060 \ufeff"]
)
def test_other_spaces_are_plain_ones_except_in_quotes(read, space):
    quoted = [f"'it''s{space}a'", f'"b{space}c"', f"`d{space}e`"]
    words = ["SELECT", "/* it's */", *quoted[:1], ",", quoted[1], "FROM", quoted[2]]
    assert read(f"{space}{space.join(words)}{space}\n{space}\n", 1) == [" ".join(words)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT T1.a , count (*) n FROM t T1 WHERE b = 'x y' GROUP BY a ORDER BY a DESC LIMIT 1 ;",
        "SELECT a FROM t ORDER BY a DESC",
        "SELECT a FROM t WHERE b = c",
    ],
)
def test_a_tab_inside_a_query_loses_nothing(read, query):
    spaces = [place for place, character in enumerate(query) if character == " "]
    lines = [f"{query[:place]}\t{query[place + 1 :]}" for place in spaces]
    for line in lines:
        assert read(f"\t{line}", 1) == [line]
        assert read(f"{line}\tmusic\nSELECT 1\tmusic\nSELECT 2\tmusic", 3)[0] == line
    assert read("\n".join(lines), len(lines)) == lines


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("db_id_first", [False, True])
def test_two_columns_from_a_spreadsheet_read_as_the_clean_file(read, quoting, db_id_first):
    queries, text = [*CLEAN, 'SELECT a FROM t WHERE b = "c"'], io.StringIO()
    rows = [("my shop", sql) if db_id_first else (sql, "my shop") for sql in queries]
    csv.writer(text, delimiter="\t", quoting=quoting).writerows(rows)
    assert read(text.getvalue(), len(queries), "my shop") == queries


def test_a_plain_db_id_is_dropped_though_none_is_given(tmp_path):
    (tmp_path / "a.txt").write_text("shop | SELECT 1\nSELECT 2\tmy shop (1)\n")
    assert read_predictions(tmp_path / "a.txt", 2) == ["SELECT 1", "SELECT 2"]
