"""`compress index`"""

from typing import Annotated

from typer import Option


def index(db: Annotated[str, Option(help="A SQLite or DuckDB file, or a server's URL.")]) -> None:
    """Store a large database's values, so that no command has to scan it."""
    from compress.db.database import Database
    from compress.db.index_file import write_index

    print(write_index(Database(db)))
