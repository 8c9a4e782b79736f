"""Keeps numpy's BLAS on one thread. Once woken, its others spin for longer than an answer takes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_limit_lock = Lock()
if hasattr(os, "register_at_fork"):  # A child must inherit neither the lock nor the limit.
    os.register_at_fork(
        before=_limit_lock.acquire,
        after_in_parent=_limit_lock.release,
        after_in_child=_limit_lock.release,
    )


@cache
def _blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _limit_lock, _blas_libraries().limit(limits=1):
        yield
