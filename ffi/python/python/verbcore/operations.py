"""The operations of a group, which wait on `Group` and only start on `Group.start`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ._types import Buffer, Reduction

Result = TypeVar("Result")


@dataclass(slots=True)
class Call:
    """With no `input` it is in place. `rank` is the root, or the other side."""

    name: str
    input: Buffer | None = None
    output: Buffer | None = None
    reduction: Reduction | None = None
    dtype: str | None = None
    rank: int | None = None
    tag: int = 0
    input_counts: Sequence[int] | None = None
    output_counts: Sequence[int] | None = None


def _buffers(data: Buffer, out: Buffer | None) -> tuple[Buffer | None, Buffer]:
    return (None, data) if out is None or out is data else (data, out)


class Operations(ABC, Generic[Result]):
    """All ranks make the same collective calls in the same order.

    A *block* is one rank's share of a buffer that has one for each rank, in their order. With no `out`, a call works
    in place. `dtype`, such as `"bf16"`, names the elements where the buffer's own type does not.
    """

    @abstractmethod
    def _run(self, call: Call) -> Result: ...

    def barrier(self) -> Result:
        """Ends when every rank has called it."""
        return self._run(Call("barrier"))

    def all_reduce(
        self, data: Buffer, op: Reduction = "sum", *, out: Buffer | None = None, dtype: str | None = None
    ) -> Result:
        """Every rank gets the reduction of all ranks' `data`."""
        return self._run(Call("all_reduce", *_buffers(data, out), op, dtype))

    def reduce(
        self, data: Buffer, root: int, op: Reduction = "sum", *, out: Buffer | None = None, dtype: str | None = None
    ) -> Result:
        """Only the root gets it."""
        return self._run(Call("reduce", *_buffers(data, out), op, dtype, root))

    def reduce_scatter(
        self, data: Buffer, out: Buffer | None = None, op: Reduction = "sum", *, dtype: str | None = None
    ) -> Result:
        """Each rank gets the reduction of its block. In place, it is in that block."""
        return self._run(Call("reduce_scatter", *_buffers(data, out), op, dtype))

    def all_gather(self, data: Buffer, out: Buffer | None = None, *, counts: Sequence[int] | None = None) -> Result:
        """Each rank's `data` becomes its block of every `out`. In place, it starts in that block.

        If the blocks differ in length, all ranks give the `counts` of their elements.
        """
        return self._run(Call("all_gather", *_buffers(data, out), output_counts=counts))

    def all_to_all(
        self,
        data: Buffer,
        out: Buffer | None = None,
        *,
        counts: Sequence[int] | None = None,
        out_counts: Sequence[int] | None = None,
    ) -> Result:
        """Block j of rank i becomes block i of rank j. If the blocks differ in length, give `out` and both counts."""
        return self._run(Call("all_to_all", *_buffers(data, out), input_counts=counts, output_counts=out_counts))

    def broadcast(self, data: Buffer, root: int) -> Result:
        """Every rank's `data` gets the root's."""
        return self._run(Call("broadcast", output=data, rank=root))

    def gather(self, data: Buffer, out: Buffer | None, root: int) -> Result:
        """Each rank's `data` becomes its block of the root's `out`. The other ranks' may be `None`."""
        return self._run(Call("gather", data, out, rank=root))

    def scatter(self, data: Buffer | None, out: Buffer, root: int) -> Result:
        """Each rank's `out` gets its block of the root's `data`. The other ranks' may be `None`."""
        return self._run(Call("scatter", data, out, rank=root))

    def send(self, data: Buffer, to: int, *, tag: int = 0) -> Result:
        """It ends once that rank has begun to receive the same type, length and tag."""
        return self._run(Call("send", data, rank=to, tag=tag))
