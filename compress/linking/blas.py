"""Once woken, the threads of numpy's BLAS spin for longer than a whole answer takes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_limiting = Lock()
if hasattr(os, "register_at_fork"):  # A child must inherit neither the lock nor the limit.
    os.register_at_fork(
        before=_limiting.acquire,
        after_in_parent=_limiting.release,
        after_in_child=_limiting.release,
    )


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _limiting, _libraries().limit(limits=1):
        yield
