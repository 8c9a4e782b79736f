"""`compress serve` in a process of its own, on a free loopback port."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2
from prometheus_client.parser import text_string_to_metric_families

BOOKS, COUNT_BOOKS = "How many books are there?", "select count(*) from book"


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    client: httpx2.Client

    def ask(self, question=BOOKS, database="library", **fields):
        return self.client.post("/ask", json={"question": question, "database": database} | fields)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if (s.name, s.labels) == (name, labels))


@contextmanager
def serving(bundle, *options, token=""):
    command = [sys.executable, "-m", "compress", "serve", bundle, "--port", 0, *options]
    with subprocess.Popen(
        [str(part) for part in command],
        env=os.environ | {"COMPRESS_TOKEN": token},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Serving on http://127.0.0.1:"), line + process.stderr.read()
            url, headers = line.split()[-1], {"Authorization": f"Bearer {token}"} if token else {}
            with httpx2.Client(
                base_url=url, headers=headers, timeout=60, trust_env=False
            ) as client:
                yield Server(process, url, client)
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
