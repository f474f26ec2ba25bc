"""The processes of one run. In a run of one process, everything here is a plain call.

Rank 0 leads: it alone reads the command line, times models, prints and writes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, distributed, nn

from proxyless_cli.errors import UserError

_Value = TypeVar("_Value")
_working_alone = False


def size() -> int:
    together = distributed.is_available() and distributed.is_initialized() and not _working_alone
    return distributed.get_world_size() if together else 1


def rank() -> int:
    return distributed.get_rank() if size() > 1 else 0


def leads() -> bool:
    return rank() == 0


@contextmanager
def _alone() -> Iterator[None]:
    global _working_alone
    _working_alone = True
    try:
        yield
    finally:
        _working_alone = False


def from_leader(work: Callable[[], _Value]) -> _Value:
    """Only the leader does the work, as a run of one process would. All get the outcome."""
    if size() == 1:
        return work()
    outcome: list = [None]
    if leads():
        try:
            with _alone():
                outcome = [work()]
        except UserError as error:
            outcome = [error]
    received = list(outcome)
    distributed.broadcast_object_list(received, device=torch.device("cpu"))
    (value,) = outcome if leads() else received
    if isinstance(value, UserError):
        raise value
    return value


def gather(value: _Value) -> list[_Value]:
    """Each rank's value, in order."""
    values = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values


def mean(tensor: Tensor) -> Tensor:
    """The same bits on every rank."""
    if size() == 1:
        return tensor
    total = tensor.clone()
    distributed.all_reduce(total)
    return total / size()


def anywhere(flag: bool) -> bool:
    """Whether it is set on any rank."""
    return flag if size() == 1 else bool(mean(torch.tensor(float(flag))))


def average_statistics(network: nn.Module) -> None:
    """Each rank's BatchNorm has seen only its own share of the images."""
    if size() > 1 and (buffers := [b for b in network.buffers() if b.is_floating_point()]):
        means = mean(torch.cat([buffer.flatten() for buffer in buffers]))
        for buffer, part in zip(buffers, means.split([b.numel() for b in buffers]), strict=True):
            buffer.copy_(part.view_as(buffer))
