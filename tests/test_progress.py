import io
import threading
import time

from rich.console import Console

from compress import progress
from compress.progress import track


def test_quick_work_logs_only_its_end(capsys):
    assert list(track("abc", "Counting")) == ["a", "b", "c"]
    assert list(track(iter("ab"), "Streaming")) == ["a", "b"]
    assert capsys.readouterr() == (
        "",
        "Counting: 3 of 3 done in 0:00:00\nStreaming: 2 done in 0:00:00\n",
    )


def test_a_slow_item_is_logged_while_it_runs_and_only_now_and_then(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SLOW_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.2)
    monkeypatch.setattr(progress, "console", Console(stderr=True, force_terminal=True))
    started = time.monotonic()
    for number in track(range(1000), "Waiting"):
        if number == 0:
            time.sleep(0.6)
    lines = capsys.readouterr().err.splitlines()
    assert lines[0].startswith("Waiting: 0 of 1,000 after 0:00:")
    assert lines[-1].startswith("Waiting: 1,000 of 1,000 done in 0:00:")
    assert 3 <= len(lines) <= 2 + (time.monotonic() - started) / 0.2


def test_work_that_is_given_up_is_not_called_done_and_leaves_no_thread(capsys):
    threads = threading.active_count()
    for _ in track(range(3), "Stopping"):
        break
    assert (threading.active_count(), capsys.readouterr().err) == (threads, "")


def test_a_terminal_gets_a_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()
    monkeypatch.setattr(progress, "console", Console(file=terminal, force_interactive=True))
    assert list(track("abc", "Counting")) == ["a", "b", "c"]
    assert "100%" in terminal.getvalue()
