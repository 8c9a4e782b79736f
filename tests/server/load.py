"""Times the server beside the `Translator` that it wraps. It is a benchmark, and not a test.

python -m tests.server.load BUNDLE DATA [REQUESTS]

With REQUESTS, it then sends that many more, and prints the server's memory as they go.
"""

import json
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import batched, cycle, islice
from pathlib import Path
from statistics import median
from threading import local

import psutil

from compress import Translator
from compress.data.dataset import load_split
from tests.server.servers import serving

CLIENTS, DATABASES, QUESTIONS_EACH, ROUNDS = 32, 4, 40, 3
_this_thread = local()


def ask(port, example):
    """The clients share the server's cores, so they are the standard library's, which is light."""
    if not hasattr(_this_thread, "connection"):
        _this_thread.connection = HTTPConnection("127.0.0.1", port)
    body = json.dumps({"question": example.question, "database": example.schema.db_id}).encode()
    _this_thread.connection.request("POST", "/ask", body, {"Content-Type": "application/json"})
    return json.load(_this_thread.connection.getresponse())["sql"]


def ask_together(port, examples):
    with ThreadPoolExecutor(CLIENTS) as clients:
        return list(clients.map(lambda example: ask(port, example), examples))


def timed(work, *arguments):
    time.sleep(0.005)  # So that the other side's threads have stopped spinning.
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def compare_alone(translator, port, examples):
    """Each question counts with its best time on each side."""
    direct, served = defaultdict(list), defaultdict(list)
    for example in examples * ROUNDS:
        direct[example].append(timed(translator.answer, example.question, example.database))
        served[example].append(timed(ask, port, example))
    added = median(min(served[example]) - min(direct[example]) for example in examples)
    usual = median(map(min, direct.values()))
    print(f"A lone request adds {1000 * added:.2f} ms to {1000 * usual:.1f} ms, at the median.")


def compare_under_load(translator, port, by_database):
    examples = [example for group in by_database.values() for example in group]

    def answer_many():
        for database, group in by_database.items():
            translator.answer_many([example.question for example in group], database)

    serial = [translator.answer(example.question, example.database).sql for example in examples]
    same = sum(a == b for a, b in zip(serial, ask_together(port, examples), strict=True))
    print(f"{same} of {len(examples)} answers under load are those of serial calls.")
    answer_many()
    times = [(timed(answer_many), timed(ask_together, port, examples)) for _ in range(ROUNDS)]
    direct, served = (ROUNDS * len(examples) / sum(side) for side in zip(*times, strict=True))
    print(f"{served:.1f} a second, or {served / direct:.0%} of answer_many's {direct:.1f}.")


def main(bundle, data, requests=0):
    everything = defaultdict(list)
    for example in load_split(Path(data)):
        everything[example.database].append(example)
    largest = sorted(everything.values(), key=len)[-DATABASES:]
    by_database = {group[0].database: group[:QUESTIONS_EACH] for group in largest}
    examples = [example for group in by_database.values() for example in group]
    options = [f"--db={group[0].schema.db_id}={path}" for path, group in by_database.items()]
    translator = Translator(bundle)
    with serving(bundle, *options) as server:
        port = server.client.base_url.port
        compare_under_load(translator, port, by_database)
        compare_alone(translator, port, examples[::3])
        for thousand in batched(islice(cycle(examples), int(requests)), 1000):
            ask_together(port, thousand)
            print(f"{psutil.Process(server.process.pid).memory_info().rss / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
