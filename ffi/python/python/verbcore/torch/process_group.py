"""PyTorch's collectives as a group's operations. PyTorch calls the methods by these names."""

import atexit
import contextlib
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import BadArgument, Error
from ..group import Group
from . import reductions
from .buffers import joined, to_read, to_write, to_write_apart
from .completer import Completer
from .work import Arguments, Stream, Work, untraced

Tensors = list[Tensor]


def _operation(start: Callable[Arguments, Work]) -> Callable[Arguments, Work]:
    """A call that this rank cannot make ends the group, or the others would pair it with this rank's next."""

    @functools.wraps(start)
    def guarded(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Work:
        try:
            return start(*arguments, **keywords)
        except Exception:
            owner: Any = arguments[0]
            owner.abort()
            raise

    return untraced(guarded)


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise BadArgument(rule, cause="argument")


def _only(tensors: Sequence[Any] | Tensor) -> Any:
    if isinstance(tensors, Tensor):
        return tensors
    _require(len(tensors) == 1, f"a rank gives one tensor, and not {len(tensors)}")
    return tensors[0]


class ProcessGroup(dist.ProcessGroup):
    """`group` is the `verbcore.Group` behind it."""

    def __init__(self, group: Group) -> None:
        super().__init__(group.rank, group.size)
        self.group = group
        self._completer = Completer()
        self._collectives = Stream(self._completer)
        self._name = self._description = ""
        atexit.register(self._exit)

    def _work(self, result: Any) -> Work:
        return Work(self.group, self._collectives, result)

    def _blocks(self, tensors: Tensors, like: Tensor) -> list[int]:
        """The elements of each rank's tensor."""
        _require(len(tensors) == self.group.size, f"the list has {len(tensors)} tensors for {self.group.size} ranks")
        _require(all(tensor.dtype == like.dtype for tensor in tensors), f"every tensor must be of {like.dtype}")
        return [tensor.numel() for tensor in tensors]

    @_operation
    def barrier(self, opts: Any = None) -> Work:
        work = self._work([])
        work.started.append(self.group.start.barrier())
        work.timeout = work.timeout if opts is None else opts.timeout
        return work

    @_operation
    def broadcast(self, tensors: Tensors | Tensor, opts: Any = None, *, root: int = 0) -> Work:
        work, root = self._work([tensor := _only(tensors)]), root if opts is None else getattr(opts, "rootRank", opts)
        work.started.append(self.group.start.broadcast(to_write(work, tensor), root))
        return work

    @_operation
    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None, *, op: Any = None) -> Work:
        work = self._work([tensor := _only(tensors)])
        reductions.all_reduce(self.group, work, tensor, reductions.name_of(op if opts is None else opts))
        return work

    @_operation
    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        work = self._work(tensors)
        for tensor in tensors:
            reductions.all_reduce(self.group, work, tensor, reductions.name_of(opts))
        return work

    @_operation
    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        work, tensor = self._work(tensors), _only(tensors)
        output = tensor if opts.rootRank == self.group.rank else None
        reductions.reduce(self.group, work, tensor, output, opts.rootRank, reductions.name_of(opts))
        return work

    @_operation
    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Work:
        work, op = self._work(outputs), reductions.name_of(opts)
        for output, blocks in zip(outputs, inputs, strict=True):
            if len(set(self._blocks(blocks, output))) == 1:
                reductions.reduce_scatter(self.group, work, joined(blocks), output, op)
                continue
            for root, block in enumerate(blocks):
                reductions.reduce(self.group, work, block, output if root == self.group.rank else None, root, op)
        return work

    @_operation
    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        work = self._work(outputs)
        for output, tensor in zip(outputs, inputs, strict=True):
            reductions.reduce_scatter(self.group, work, tensor, output, reductions.name_of(opts))
        return work

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    @_operation
    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        work = self._work([tensor for blocks in outputs for tensor in blocks])
        for blocks, tensor in zip(outputs, inputs, strict=True):
            counts = self._blocks(blocks, tensor)
            uneven = counts if len(set(counts)) > 1 else None
            work.started.append(
                self.group.start.all_gather(to_read(tensor), to_write_apart(work, blocks), counts=uneven)
            )
        return work

    @_operation
    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        """Here `outputs` has a list for each rank."""
        return self.allgather([list(blocks) for blocks in zip(*outputs, strict=True)], inputs, opts)

    @_operation
    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        work = self._work(outputs)
        for output, tensor in zip(outputs, inputs, strict=True):
            out = to_write(work, output)
            work.started.append(self.group.start.all_gather(to_read(tensor, out), out))
        return work

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    @_operation
    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        work, tensor, out = self._work(outputs[0] if outputs else []), _only(inputs), None
        if opts.rootRank == self.group.rank:
            _require(len(set(self._blocks(_only(outputs), tensor))) == 1, "a gather's tensors must have one size")
            out = to_write_apart(work, outputs[0])
        work.started.append(self.group.start.gather(to_read(tensor), out, opts.rootRank))
        return work

    @_operation
    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        work, output, data = self._work(outputs), _only(outputs), None
        if opts.rootRank == self.group.rank:
            _require(len(set(self._blocks(_only(inputs), output))) == 1, "a scatter's tensors must have one size")
            data = to_read(joined(inputs[0]))
        work.started.append(self.group.start.scatter(data, to_write(work, output), opts.rootRank))
        return work

    @_operation
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        work = self._work(outputs)
        counts, out_counts = self._blocks(inputs, inputs[0]), self._blocks(outputs, inputs[0])
        data, out = to_read(joined(inputs)), to_write_apart(work, outputs)
        work.started.append(self.group.start.all_to_all(data, out, counts=counts, out_counts=out_counts))
        return work

    @_operation
    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_rows: list[int], input_rows: list[int], opts: Any = None
    ) -> Work:
        def count(whole: Tensor, rows: list[int]) -> list[int] | None:
            _require(bool(rows) or len(whole) % size == 0, f"{len(whole)} rows do not divide among {size} ranks")
            row = math.prod(whole.shape[1:])
            return [it * row for it in rows or [len(whole) // size] * size] if output_rows or input_rows else None

        work, size = self._work([output]), self.group.size
        counts, out_counts, out = count(tensor, input_rows), count(output, output_rows), to_write(work, output)
        work.started.append(
            self.group.start.all_to_all(to_read(tensor, out), out, counts=counts, out_counts=out_counts)
        )
        return work

    @_operation
    def send(self, tensors: Tensors, to: int, tag: int) -> Work:
        work = Work(self.group, Stream(None), tensors)
        work.started.append(self.group.start.send(to_read(_only(tensors)), to, tag=tag))
        return work

    @_operation
    def recv(self, tensors: Tensors, source: int | None, tag: int) -> Work:
        work = Work(self.group, Stream(None), tensors)
        work.started.append(self.group.start.receive(to_write(work, _only(tensors)), source, tag=tag))
        return work

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    # PyTorch has two names for each of these.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def abort(self) -> None:
        self.group.abort()

    def shutdown(self) -> None:
        """It raises nothing, because programs call it after a failure too. The other ranks hear of one."""
        atexit.unregister(self._exit)
        with contextlib.suppress(Error):
            self.group.close()
        self._completer.stop()

    def _exit(self) -> None:
        """A rank that exits with its group open looks dead. One that has crashed must not wait for the others."""
        if hasattr(sys, "last_value"):
            self.abort()
        self.shutdown()

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def getBackendName(self) -> str:
        return "verbcore"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
