"""How many threads are worth having."""

import math
import os
from pathlib import Path

import psutil

_MAX_DEFAULT_THREADS = 4
"""A step's products are too small to keep more threads busy."""
_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")
"""A container's limit on CPU time, as microseconds for each period, or "max", and the period."""


def usable_cpus() -> int:
    """Those that the process may run on, but no more than its container's quota pays for."""
    process = psutil.Process()
    cpus = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    if _CGROUP_QUOTA.is_file():
        quota, period = _CGROUP_QUOTA.read_text().split()
        if quota != "max":
            cpus = min(cpus, math.ceil(int(quota) / int(period)))
    return cpus


def default_threads() -> int:
    return min(usable_cpus(), psutil.cpu_count(logical=False) or 1, _MAX_DEFAULT_THREADS)
