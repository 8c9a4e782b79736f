"""Several processes under `accelerate launch`.

The main process runs the command, and alone reads and writes files. The others are workers, which
do the tasks that it sends them.
"""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from compress.model.device import use
from compress.records.cuts import Device


class _Task(NamedTuple):
    work: Callable[[Any, Any], object]
    new_shared: Sequence[object]
    """The shared argument, or nothing where the worker has it from an earlier task."""
    items: Sequence[object]
    """One, or none where the items have run out."""


@dataclass
class _Pool:
    group: Any
    """A process group on the CPU, where a process can wait for long and at no cost."""
    shared: object = None
    """What the workers were last sent."""
    busy: bool = False

    def scatter(self, tasks: Sequence[_Task | None] | None = None) -> _Task | None:
        """Gives each worker its own of the main process's `tasks`. None tells a worker to stop."""
        sent = [b"", *map(_serialise, tasks)] if tasks else None
        received = [b""]
        with torch.device("cpu"):
            dist.scatter_object_list(received, sent, src=0, group=self.group)
        return _deserialise(received[0]) if received[0] else None

    def gather(self, results: Sequence[object] = ()) -> list[Any]:
        """Gives the main process all the workers' `results`, in order."""
        received = [b""] * num_processes() if dist.get_rank() == 0 else None
        with torch.device("cpu"):
            dist.gather_object(_serialise(results), received, dst=0, group=self.group)
        return [result for content in received or () for result in _deserialise(content)]

    def serve(self) -> None:
        """Does a worker's tasks until it is told to stop."""
        while task := self.scatter():
            if task.new_shared:
                (self.shared,) = task.new_shared
            self.gather([task.work(self.shared, item) for item in task.items])


_pool: _Pool | None = None


@contextmanager
def joined(device: Device) -> Iterator[None]:
    """Selects the device, and connects the processes if there are several.

    Only the main process enters the block. The workers exit when it leaves.
    """
    global _pool
    use(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    from accelerate import PartialState

    state = PartialState(cpu=device == "cpu")
    _pool = pool = _Pool(dist.new_group(backend="gloo", timeout=timedelta(days=365)))
    if not state.is_main_process:
        pool.serve()
        state.destroy_process_group()
        raise SystemExit(0)
    try:
        yield
    finally:
        # Workers in the middle of a task would never hear this. They fail on the lost connection.
        if not pool.busy:
            pool.scatter([None] * (num_processes() - 1))
            state.destroy_process_group()
        _pool = None


def num_processes() -> int:
    return dist.get_world_size() if _pool else 1


def spread[Shared, Item, Result](
    work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
) -> Iterator[Result]:
    """Yields `work(shared, item)` for each item in order, with one item to a process at a time.

    `shared` is sent once while it stays the same object. All of it is pickled, so `work` must be a
    function of a module.
    """
    for start in range(0, len(items), num_processes()):
        if _pool is None:
            yield work(shared, items[start])
            continue
        unsent = [] if shared is _pool.shared else [shared]
        _pool.shared, _pool.busy = shared, True
        for_workers = range(start + 1, start + num_processes())
        _pool.scatter([_Task(work, unsent, items[index : index + 1]) for index in for_workers])
        results = [work(shared, items[start]), *_pool.gather()]
        _pool.busy = False
        yield from results


def broadcast_parameters(parameters: Sequence[Tensor]) -> None:
    """Gives every process the main one's values. All of them must call it."""
    from accelerate.utils import broadcast

    _in_one_bucket(broadcast, parameters)


def average_gradients(parameters: Sequence[Tensor]) -> None:
    """Replaces each gradient by its mean over the processes. All of them must call it."""
    from accelerate.utils import reduce

    gradients = []
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        gradients.append(parameter.grad)
    _in_one_bucket(lambda bucket: reduce(bucket, "mean"), gradients)


@torch.no_grad()
def _in_one_bucket(collective: Callable[[Tensor], Tensor], tensors: Sequence[Tensor]) -> None:
    """Applies a collective operation in place. Given a list, accelerate would send a message for
    each of hundreds of tensors, and not all of them are contiguous."""
    bucket = collective(torch.cat([tensor.flatten() for tensor in tensors]))
    sizes = [tensor.numel() for tensor in tensors]
    for tensor, values in zip(tensors, bucket.split(sizes), strict=True):
        tensor.copy_(values.view(tensor.shape))


def _serialise(value: object) -> bytes:
    content = io.BytesIO()
    torch.save(value, content)
    return content.getvalue()


def _deserialise(content: bytes) -> Any:
    # It comes from another process of this command, never from a file.
    return torch.load(io.BytesIO(content), torch.get_default_device(), weights_only=False)
