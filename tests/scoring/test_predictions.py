import pytest

from compress.errors import CompressError
from compress.scoring.predictions import read_predictions


@pytest.fixture
def read(tmp_path):
    def read(text, expected):
        path = tmp_path / "predictions.txt"
        path.write_bytes(text.encode())
        return read_predictions(path, expected)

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
