import socket
import sys

import pytest

from tests import tiny

LIBRARY = ("--db", f"library={tiny.LIBRARY}")


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv("COMPRESS_TOKEN", raising=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((*LIBRARY, "--host", "127.0.0.2"), "needs a token"),
        ((*LIBRARY, "--token", ""), "A token must be"),
        ((*LIBRARY, *LIBRARY), "Two databases are named library"),
        (("--db", "postgresql://me:secret@localhost/shop?sslmode=require"), "NAME=WHERE"),
        ((*LIBRARY, "--workers", 2, "--threads", 2), "one thread"),
    ],
)
def test_bad_options_are_refused_before_the_bundle_loads(compress, options, message):
    error, _ = compress("serve", "no-bundle", *options)
    assert message in error
    assert "secret" not in error


def test_a_missing_database_or_a_taken_port_stops_the_start(compress, bundle):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        serve = ("serve", bundle, "--threads", 1, "--port", taken.getsockname()[1])
        assert "nowhere.sqlite" in compress(*serve, "--db", "shop=nowhere.sqlite")[0]
        assert "already in use" in compress(*serve, *LIBRARY)[0]


def test_the_missing_extra_is_named(compress, monkeypatch):
    monkeypatch.delitem(sys.modules, "compress.server.listening", raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "'.[serve]'" in compress("serve", "no-bundle", *LIBRARY)[0]
