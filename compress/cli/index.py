"""`compress index`"""

from pathlib import Path
from typing import Annotated

from typer import Option


def index(db: Annotated[Path, Option(help="A SQLite file.")]) -> None:
    """Store a large database's values beside it, so that no command has to scan it."""
    from compress.db.database import Database
    from compress.db.index_file import write_index

    print(write_index(Database(db)))
