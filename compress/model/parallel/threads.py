"""Independent passes side by side, which use the cores better than one pass split over them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from compress.model import device

_MAX_WORKERS = 4
"""Each holds a batch in memory."""


def map_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Yields `work` of each item in order, in inference mode.

    On a CPU, a few workers share out torch's threads. On a GPU, the items run one by one.
    """
    if device.current() != "cpu":
        yield from map(torch.inference_mode()(work), items)
        return
    threads = torch.get_num_threads()
    workers = max(min(threads, len(items), _MAX_WORKERS), 1)
    try:
        with ThreadPoolExecutor(
            workers, initializer=torch.set_num_threads, initargs=(threads // workers,)
        ) as pool:
            yield from pool.map(torch.inference_mode()(work), items)
    finally:
        torch.set_num_threads(threads)
