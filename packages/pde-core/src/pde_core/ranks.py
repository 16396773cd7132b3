"""The processes that share one run through `torch.distributed`.

Every process holds the whole state and makes the same choices. They divide the points or the
trajectories of a step, and put the results together.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import attrs
import torch
from torch import Tensor, distributed

from pde_core.errors import ProblemError

T = TypeVar("T")


@attrs.frozen
class Ranks:
    """This process is number `index` of `count`. One alone needs no process group."""

    index: int = 0
    count: int = 1

    @classmethod
    def of_group(cls) -> "Ranks":
        """Those of the default process group, if there is one."""
        if distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    def cut(self, length: int) -> tuple[slice, float]:
        """This process's part of `length` items, and the weight of its mean in the mean of all.

        Where there are too few to go round, each takes them all.
        """
        if length < self.count:
            return slice(None), 1 / self.count
        start, stop = (length * n // self.count for n in (self.index, self.index + 1))
        return slice(start, stop), (stop - start) / length

    def summed(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(tensor := tensor.detach().contiguous().clone())
        return tensor

    def joined(self, tensor: Tensor) -> Tensor:
        """The tensors `(n, ...)` of all processes, one after another. Their n may differ."""
        if self.count == 1:
            return tensor
        lengths = self.summed(len(tensor) * torch.eye(self.count, dtype=torch.int64)[self.index])
        own = tensor.new_zeros(int(lengths.max()), *tensor.shape[1:])
        own[: len(tensor)] = tensor
        parts = [torch.empty_like(own) for _ in lengths]
        distributed.all_gather(parts, own)
        return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])

    def agree(self, *tensors: Tensor) -> None:
        """Take over the first process's values. Other processors may have rounded otherwise."""
        for tensor in tensors if self.count > 1 else ():
            distributed.broadcast(tensor.detach(), 0)

    def told(self, value: T) -> T:
        """The first process's `value`."""
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box, 0)
        return box[0]

    def fetched(self, read: Callable[[], T]) -> T:
        """What the first process reads, or the refusal that it meets."""
        outcome: T | ProblemError | None = None
        try:
            outcome = None if self.index else read()
        except ProblemError as refusal:
            outcome = refusal
        if isinstance(outcome := self.told(outcome), ProblemError):
            raise outcome
        return cast(T, outcome)


ALONE = Ranks()
