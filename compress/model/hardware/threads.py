"""Independent passes side by side, which use the cores better than one pass split over them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from compress.model.hardware import device

_MAX_STREAMS = 4
"""Each holds a batch in memory."""


def map_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    if device.current() != "cpu":
        yield from map(torch.inference_mode()(work), items)
        return
    threads = torch.get_num_threads()
    streams = max(min(threads, len(items), _MAX_STREAMS), 1)
    try:
        with ThreadPoolExecutor(
            streams, initializer=torch.set_num_threads, initargs=(threads // streams,)
        ) as pool:
            yield from pool.map(torch.inference_mode()(work), items)
    finally:
        torch.set_num_threads(threads)
