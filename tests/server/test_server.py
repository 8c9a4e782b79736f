import json
import os
import re
import shutil
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from urllib.parse import quote

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

from compress import Translator
from compress.data.dataset import load_split
from tests import tiny
from tests.server.servers import BOOKS, COUNT_BOOKS, serving, wait_until

HOSTILE = "<img src=x onerror=\"document.title = 'run'\">"
CLUBS = f"""
CREATE TABLE club (name);
INSERT INTO club VALUES ('{HOSTILE.replace("'", "''")}'), (9007199254740993), (NULL), (x'00ff');
WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 1000)
INSERT INTO club SELECT 'Club ' || n FROM up;
"""
CLUB_NAMES = "List the names of the clubs."
UNANSWERABLE = "What is the average freight of the shipments?"
QUESTIONS = [e.question for e in load_split(tiny.DEMO_DATA) if e.database == tiny.LIBRARY][:6]
JSON = {"Content-Type": "application/json"}
TOKEN = "open-sesame"


@pytest.fixture(scope="module")
def clubs(tmp_path_factory):
    return tiny.database(tmp_path_factory.mktemp("served") / "clubs.sqlite", CLUBS)


@pytest.fixture(scope="module")
def options(clubs):
    return "--db", f"library={tiny.LIBRARY}", "--db", f"clubs={clubs}", "--queue", len(QUESTIONS)


@pytest.fixture(scope="module")
def server(bundle, options):
    with serving(bundle, *options, "--threads", 2) as started:
        yield started


@pytest.fixture(scope="module")
def forked(bundle, options):
    """It has two workers, and a token."""
    with serving(bundle, *options, "--workers", 2, token=TOKEN) as started:
        yield started


@pytest.fixture(params=["server", "forked"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def serial_answers(bundle):
    translator = Translator(bundle, threads=1)
    answers = [asdict(translator.answer(question, tiny.LIBRARY)) for question in QUESTIONS]
    return json.loads(json.dumps(answers))


def test_questions_asked_at_once_get_the_serial_answers(either, serial_answers):
    with ThreadPoolExecutor(len(QUESTIONS)) as clients:
        replies = [reply.json() for reply in clients.map(either.ask, QUESTIONS)]
    assert len(replies) == 6
    for reply, answer in zip(replies, serial_answers, strict=True):
        assert reply == answer | {"confidence": pytest.approx(answer["confidence"], abs=0.01)}


def test_rows_come_only_when_asked_for_and_valid(server):
    reply = server.ask(CLUB_NAMES, "clubs", run=True).json()
    assert (reply["columns"], len(reply["rows"]), reply["truncated"]) == (["name"], 1000, True)
    assert reply["rows"][:4] == [[HOSTILE], [9007199254740993], [None], ["x'00ff'"]]
    reply = server.ask(UNANSWERABLE, run=True).json()
    assert (reply["valid"], "rows" in reply, "not valid" in reply["error"]) == (False, False, True)


def test_picards_clients_get_its_replies(server):
    def get(database, question):
        return server.client.get(f"/ask/{database}/{quote(question, safe='')}")

    rows = server.ask(run=True).json()["rows"]
    assert get("library", BOOKS).json() == [{"query": COUNT_BOOKS, "execution_results": rows}]
    assert "'AC/DC'" in get("library", "How many books have the title AC/DC?").json()[0]["query"]
    assert get("library", "How many books\nare there?").json()[0]["query"] == COUNT_BOOKS
    assert get("clubs", CLUB_NAMES).headers["X-Rows-Truncated"] == "true"
    assert get("nowhere", BOOKS).status_code == 404
    failed = get("library", UNANSWERABLE)
    assert failed.status_code == 500
    assert failed.json()["detail"].startswith('while executing "select')


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"question": " ", "database": "library"}, 422, "empty"),
        ({"question": "a" * 4001, "database": "library"}, 422, "the limit is 4,000"),
        ({"question": "\ud800", "database": "library"}, 422, "Invalid JSON"),
        ({"question": 7, "database": "library"}, 422, "question: Input should be a valid string"),
        ({"question": BOOKS, "db": "library"}, 422, "db: Extra"),
        ({"question": BOOKS}, 422, "one of: library, clubs"),
        ({"question": BOOKS, "database": str(tiny.LIBRARY)}, 404, "one of: library, clubs"),
        ({"question": "a" * 70_000, "database": "library"}, 413, "Too Large"),
    ],
)
def test_bad_input_is_refused_with_its_cause(server, body, status, cause):
    reply = server.client.post("/ask", content=json.dumps(body), headers=JSON)
    assert reply.status_code == status
    assert cause in reply.text


def test_a_body_must_be_json_and_is_bounded_without_its_length(server):
    post = server.client.post
    assert "Invalid JSON" in post("/ask", content="{", headers=JSON).json()["detail"]
    assert post("/ask", data={"question": BOOKS}).status_code == 415
    assert post("/ask", content=iter([b" " * 40_000] * 2), headers=JSON).status_code == 413


def test_headers_are_bounded(server):
    with socket.create_connection(("127.0.0.1", server.client.base_url.port), 30) as client:
        client.sendall(b"GET /".ljust(64 * 1024 + 1, b"a"))
        assert client.recv(1000).startswith(b"HTTP/1.1 400")


_TEXT = st.text(st.characters(), max_size=6)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | _TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(_TEXT, inner),
    max_leaves=3,
)


@settings(max_examples=40)
@given(_VALUES | st.dictionaries(st.sampled_from(["question", "database", "run"]), _VALUES))
def test_no_json_is_a_server_error(server, body):
    reply = server.client.post("/ask", content=json.dumps(body), headers=JSON)
    assert reply.status_code in (404, 422)
    assert isinstance(reply.json()["detail"], str)


def test_a_missing_database_is_the_servers_fault_until_it_is_back(either, clubs):
    moved = clubs.rename(clubs.with_name("moved"))
    reply = either.ask(CLUB_NAMES, "clubs")
    moved.rename(clubs)
    assert (reply.status_code, either.ask(CLUB_NAMES, "clubs").status_code) == (503, 200)
    assert clubs.name not in reply.text
    assert either.ask("\u200b").status_code == 422  # It has no tokens.


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "none"}, 200),
    ],
)
def test_without_a_token_other_sites_are_refused(server, headers, status):
    assert server.client.get("/databases", headers=headers).status_code == status


def test_a_token_guards_all_that_tells_of_a_database(forked):
    wrong = {"Authorization": f"Bearer {TOKEN}x"}
    for path in ("/databases", "/metrics", "/ask/library/books", "/static/%2e%2e/app.py"):
        assert forked.client.get(path, headers=wrong).status_code == 401
    assert forked.client.post("/ask", headers={"Authorization": ""}).status_code == 401
    for path in ("/", "/health", "/docs", "/openapi.json"):
        assert forked.client.get(path, headers=wrong).status_code == 200
    assert forked.client.get("/databases", headers={"Host": "sql.example"}).status_code == 200


def test_the_docs_describe_the_question_and_the_token(forked):
    ask = forked.client.get("/openapi.json").json()["paths"]["/ask"]["post"]
    fields = ask["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert (list(fields), ask["security"]) == (
        ["question", "database", "run"],
        [{"HTTPBearer": []}],
    )


def test_the_docs_load_nothing_from_elsewhere(forked):
    links = re.findall('(?:src|href)="(.*?)"', forked.client.get("/docs").text)
    assert links
    for link in links:
        assert link.startswith("/docs/static/")
        assert forked.client.head(link, headers={"Authorization": ""}).status_code == 200


def test_metrics_count_answers_and_hold_no_question(either):
    def counts():
        return (
            either.metric("compress_answers_total", database="library", quality="confident"),
            either.metric("compress_requests_total", route="/ask/{db_id}/{question}", status="200"),
        )

    answers, requests = counts()
    either.client.get("/ask/library/How many books are there")
    assert counts() == (answers + 1, requests + 1)
    assert "books" not in either.client.get("/metrics").text


def test_workers_share_the_weights(forked, bundle):
    forked.ask(), forked.ask()
    workers = psutil.Process(forked.process.pid).children()
    weights = (bundle / "weights.bin").stat().st_size
    for memory in (worker.memory_full_info() for worker in workers):
        # Weights that a worker packed for itself would be private.
        assert memory.uss < weights < memory.rss - memory.uss
    assert len(workers) == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_page_works_in_a_browser(server, forked):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 700})
        expect.set_options(timeout=30_000)
        requested, errors = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))

        def enter(label, text):
            page.get_by_label(label).fill(text)
            page.keyboard.press("Enter")

        page.goto(server.url)
        page.get_by_label("Database").select_option("clubs")
        enter("Question", CLUB_NAMES)
        expect(page.locator("#sql")).to_have_text("select name from club")
        expect(page.locator("#confidence")).to_contain_text("%")
        expect(page.locator("#status")).to_contain_text("The first 1,000 rows")
        cells = page.locator("tr:nth-child(-n+3) td").all_inner_texts()
        assert cells == [HOSTILE, "9007199254740993", "NULL"]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        enter("Question", " ")
        expect(page.locator("#error")).to_have_text("The question is empty.")
        expect(page.locator("#answer")).to_be_hidden()

        page.goto(forked.url)
        enter("Token", "wrong")
        expect(page.locator("#error")).to_contain_text("not the server's token")
        enter("Token", TOKEN)
        enter("Question", BOOKS)
        expect(page.locator("#sql")).to_have_text(COUNT_BOOKS)
    assert errors == []
    assert all(url.startswith((server.url, forked.url, "data:")) for url in requested)


def test_a_full_queue_refuses_and_sigterm_finishes_what_it_holds(either, clubs):
    """It stops both servers, so the tests that use them come before it."""

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", either.client.base_url.port)) == 0

    with ThreadPoolExecutor(len(QUESTIONS)) as clients, closing(sqlite3.connect(clubs)) as owner:
        owner.execute("BEGIN EXCLUSIVE")  # Readers wait for it.
        held = [clients.submit(either.ask, CLUB_NAMES, "clubs", run=True) for _ in QUESTIONS]
        wait_until(lambda: either.metric("compress_questions_in_flight") == len(held))
        refused = either.ask()
        os.killpg(either.process.pid, signal.SIGTERM)
        wait_until(lambda: not listening())
        owner.rollback()
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert [len(reply.result().json()["rows"]) for reply in held] == [1000] * len(held)
    assert either.process.wait(30) == 0
    assert "Traceback" not in either.process.stderr.read()


def test_a_lost_worker_stops_the_server(bundle):
    with serving(bundle, "--db", f"library={tiny.LIBRARY}", "--workers", 2) as server:
        assert server.client.post("/ask", json={"question": BOOKS}).json()["sql"] == COUNT_BOOKS
        psutil.Process(server.process.pid).children()[0].kill()
        assert server.process.wait(30) == 1
        assert server.process.stderr.read() == "Error: A worker process ended with status -9.\n"
