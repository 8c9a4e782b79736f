"""Several processes under `accelerate launch`.

The first one runs the command, and alone reads and writes files. The others do what it sends them.
"""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from compress.model.hardware.device import use
from compress.records.cuts import Device


@dataclass
class _Crew:
    channel: Any
    """On the CPU, where a process can wait for long and at no cost."""
    shared: object = None
    busy: bool = False

    def deal(self, orders: Sequence[object] | None = None) -> Any:
        """The first process gives an order for each of the others, and they get their own."""
        packed, own = [b"", *map(_pack, orders)] if orders else None, [b""]
        with torch.device("cpu"):
            dist.scatter_object_list(own, packed, src=0, group=self.channel)
        return own[0] and _unpack(own[0])

    def collect(self, result: object = None) -> list[Any]:
        found = [b""] * size() if dist.get_rank() == 0 else None
        with torch.device("cpu"):
            dist.gather_object(_pack(result), found, dst=0, group=self.channel)
        return [_unpack(own) for own in found or ()][1:]


_crew: _Crew | None = None


@contextmanager
def joined(device: Device) -> Iterator[None]:
    """Only the first process enters the block. The others exit when it leaves."""
    global _crew
    use(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    from accelerate import PartialState

    state = PartialState(cpu=device == "cpu")
    _crew = distributed = _Crew(dist.new_group(backend="gloo", timeout=timedelta(days=365)))
    if not state.is_main_process:
        while order := distributed.deal():
            work, changed, items = order
            distributed.shared = changed[0] if changed else distributed.shared
            distributed.collect([work(distributed.shared, item) for item in items])
        state.destroy_process_group()
        raise SystemExit(0)
    try:
        yield
    finally:
        if (
            not distributed.busy
        ):  # Or they would never hear it. They then fail on the lost connection.
            distributed.deal([None] * (size() - 1))
            state.destroy_process_group()
        _crew = None


def size() -> int:
    return dist.get_world_size() if _crew else 1


def spread[Shared, Item, Result](
    work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
) -> Iterator[Result]:
    """In order, one item to a process at a time. `shared` is sent once while it stays the same
    object. All of it is pickled, so `work` is a function of a module."""
    for start in range(0, len(items), size()):
        if _crew is None:
            yield work(shared, items[start])
            continue
        changed = [] if shared is _crew.shared else [shared]
        _crew.shared, _crew.busy = shared, True
        _crew.deal([(work, changed, items[n : n + 1]) for n in range(start + 1, start + size())])
        results = [work(shared, items[start])]
        results += [result for own in _crew.collect() for result in own]
        _crew.busy = False
        yield from results


@torch.no_grad()
def copy_first(leaves: Sequence[Tensor]) -> None:
    """Every process calls it, and gets the first one's values."""
    dist.broadcast(flat := torch.cat([own.flatten() for own in leaves]), 0)
    for leaf, values in zip(leaves, flat.split([own.numel() for own in leaves]), strict=True):
        leaf.copy_(values.view(leaf.shape))
        leaf.grad = None


def average_gradients(leaves: Sequence[Tensor]) -> None:
    """Every process calls it, and the first one gets the result."""
    gradients = [torch.zeros_like(own) if own.grad is None else own.grad for own in leaves]
    dist.reduce(flat := torch.cat([own.flatten() for own in gradients]), 0)
    for leaf, total in zip(leaves, flat.split([own.numel() for own in leaves]), strict=True):
        leaf.grad = torch.empty_like(leaf).copy_(total.view(leaf.shape) / size())


def _pack(value: object) -> bytes:
    torch.save(value, content := io.BytesIO())
    return content.getvalue()


def _unpack(content: bytes) -> Any:
    # It comes from another process of this command, never from a file.
    return torch.load(io.BytesIO(content), torch.get_default_device(), weights_only=False)
