"""When glibc's malloc hands freed memory back to the system. Other C libraries are left alone."""

import ctypes
import gc
import platform

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
# The numbers of mallopt's parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def keep_freed() -> None:
    """Has malloc keep freed memory for reuse. It sets the whole process, so only a command may.

    glibc would hand each large tensor back to the system, and fault its pages in for the next.
    """
    if _HAS_GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)  # Or each thread would keep as much again.


def release_freed() -> None:
    """Hands back the gaps between live blocks, which pile up as a model's shapes change."""
    gc.collect()  # An engine that is no longer used holds its weights until then.
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
