"""Where a database is, and of what kind. No `repr` or message here holds a password."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from compress.errors import CompressError
from compress.records.base import read_text

Dialect = Literal["sqlite", "postgres", "mysql", "duckdb"]
"""As sqlglot names them."""

SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
DUCKDB_SUFFIXES = (".duckdb", ".ddb")
URL_SUFFIX = ".url"
SCRIPT_SUFFIX = ".sql"

_DIALECTS: dict[str, Dialect] = {
    "sqlite": "sqlite",
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "duckdb": "duckdb",
}
_URL = re.compile(r"\s*(?P<scheme>[a-z][\w:]*)(?:\+\w+)?://(?P<rest>.*?)\s*", re.I | re.S)
_CREDENTIALS = re.compile(r":.*@|(password|passwd|pwd)\s*=", re.I | re.S)
_MALFORMED = (
    "The database's URL is not valid. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "and percent-encode any / ? # [ ] or % in the password."
)


@dataclass(frozen=True)
class Server:
    """The parts of a URL."""

    host: str | None
    port: int | None
    database: str
    user: str | None
    namespaces: tuple[str, ...]
    """The SQL schemas to read. Without any, all are."""
    password: str | None = field(repr=False)
    options: tuple[tuple[str, str], ...] = field(repr=False)
    """For the driver."""


@dataclass(frozen=True)
class Source:
    label: str
    """How messages name it."""
    dialect: Dialect
    path: Path | None
    """The database's file, its script, or the file that holds its URL."""
    annotations: Path | None
    server: Server | None = None
    is_script: bool = False

    @property
    def db_id(self) -> str:
        return self.server.database if self.server and not self.path else self.file.stem

    @property
    def file(self) -> Path:
        assert self.path, "A URL has no file."
        return self.path


Location = Path | Source


def dialect_named(name: object) -> Dialect:
    if not isinstance(name, str) or name.lower() not in _DIALECTS:
        raise CompressError(f"The dialect must be one of {', '.join(_DIALECTS)}, not {name!r}.")
    return _DIALECTS[name.lower()]


def locate(where: object, script_dialect: Dialect | None = None) -> Source:
    """Tells the kind of database from a URL's scheme or a file's suffix."""
    if isinstance(where, Source):
        return where
    if not isinstance(where, str | os.PathLike) or "\0" in str(where):
        raise CompressError(
            f"The database must be a path or a URL, not this {type(where).__name__}."
        )
    if isinstance(where, str) and (url := _URL.fullmatch(where)):
        return _from_url(url, None)
    path = Path(where)
    if _CREDENTIALS.search(str(path)) and not os.path.lexists(path):
        raise CompressError(
            "The database is neither a file nor a URL. A URL is text, such as "
            "postgresql://USER:PASSWORD@HOST/DATABASE."
        )
    suffix = path.suffix.lower()
    if suffix == URL_SUFFIX:
        url = _URL.fullmatch(read_text(path))
        if not url or "\n" in url["rest"]:
            raise CompressError(f"{path} must hold a database's URL, and nothing else.")
        return _from_url(url, path.absolute())
    if suffix == SCRIPT_SUFFIX:
        return _file(path, script_dialect or _declared_dialect(path), is_script=True)
    return _file(path, "duckdb" if suffix in DUCKDB_SUFFIXES else "sqlite")


def _file(path: Path, dialect: Dialect, is_script: bool = False) -> Source:
    path = path.absolute()
    return Source(str(path), dialect, path, _annotations_beside(path), is_script=is_script)


def _annotations_beside(path: Path) -> Path:
    return path.parent / f"{path.stem}.annotations.json"


def _declared_dialect(script: Path) -> Dialect:
    """From a first line such as `-- dialect: postgresql`."""
    if not script.is_file():
        raise CompressError(f"There is no script at {script}.")
    with script.open(encoding="utf-8-sig", errors="replace") as file:
        declared = re.match(r"--\s*dialect:\s*(\w+)", file.readline(100), re.I)
    return dialect_named(declared[1]) if declared else "sqlite"


def _from_url(url: re.Match[str], holder: Path | None) -> Source:
    """`holder` is the file that the URL came from."""
    scheme, folder = url["scheme"].lower(), holder.parent if holder else Path.cwd()
    if scheme not in _DIALECTS:
        raise CompressError(f"A database's URL must begin with one of {', '.join(_DIALECTS)}.")
    dialect = _DIALECTS[scheme]
    if dialect in ("sqlite", "duckdb"):
        if holder or not url["rest"].startswith("/") or _CREDENTIALS.search(url["rest"]):
            raise CompressError(f"Give a {scheme} database as a path, or as {scheme}:///PATH.")
        return _file(Path(url["rest"][1:]), dialect)
    try:
        parts = urlsplit(f"//{url['rest']}")
        port, options = parts.port, dict(parse_qsl(parts.query, strict_parsing=True))
    except ValueError:
        raise CompressError(_MALFORMED) from None  # The cause quotes the URL.
    # A sign in the password ends it early, and leaves its rest among the parts that are shown.
    if "@" in parts.path + parts.query or parts.fragment or not parts.path.strip("/"):
        raise CompressError(_MALFORMED)
    annotations = holder and _annotations_beside(holder)
    if named := options.pop("annotations", None):
        annotations = folder / named
        if not annotations.is_file():
            raise CompressError(f"There is no annotations file at {annotations}.")
    server = Server(
        host=parts.hostname and unquote(parts.hostname),
        port=port,
        database=unquote(parts.path.strip("/")),
        user=parts.username and unquote(parts.username),
        namespaces=tuple(filter(None, options.pop("schema", "").split(","))),
        password=options.pop("password", parts.password and unquote(parts.password)),
        options=tuple(options.items()),
    )
    user = f"{server.user}@" if server.user else ""
    label = f"{scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"
    return Source(label, dialect, holder, annotations, server)
