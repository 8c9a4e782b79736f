import pytest

from compress.data.example import Example
from compress.db.database import Database


@pytest.fixture(scope="session")
def schema(tmp_path_factory, make_database):
    return Database(make_database(tmp_path_factory.mktemp("schema") / "music.sqlite")).schema()


@pytest.fixture
def example(database, schema):
    return lambda gold: Example("A question?", gold, schema, database)
