"""PyTorch's reductions. A group has five itself; bitwise ones and sparse tensors are gathered and reduced here."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._types import Reduction
from ..errors import BadArgument
from ..group import Group
from .buffers import Exported, to_read, to_write
from .work import Work

_OWN: dict[str, Reduction] = {"SUM": "sum", "AVG": "average", "PRODUCT": "product", "MIN": "min", "MAX": "max"}
_BITWISE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def name_of(options: Any) -> str:
    """It takes a call's options, or only its ReduceOp."""
    op = getattr(options, "reduceOp", options)
    return "SUM" if op is None else str(getattr(op, "op", op).name)


def all_reduce(group: Group, work: Work, tensor: Tensor, op: str) -> None:
    if tensor.is_sparse:
        _all_reduce_sparse(group, work, tensor, op)
    elif op in _OWN:
        work.started.append(group.start.all_reduce(to_write(work, tensor), _OWN[op]))
    else:
        work.started.append(group.start.all_gather(to_read(tensor), _to_fold(group, work, tensor, op)))


def reduce(group: Group, work: Work, tensor: Tensor, output: Tensor | None, root: int, op: str) -> None:
    """Only the root has an `output`, which may be `tensor`."""
    if op in _OWN:
        out = None if output is None else to_write(work, output)
        data = out if output is tensor else to_read(tensor, out)
        work.started.append(group.start.reduce(data, root, _OWN[op], out=out))
    else:
        _combiner(tensor, op)
        blocks = None if output is None else _to_fold(group, work, output, op)
        work.started.append(group.start.gather(to_read(tensor), blocks, root))


def reduce_scatter(group: Group, work: Work, tensor: Tensor, output: Tensor, op: str) -> None:
    if op in _OWN:
        out = to_write(work, output)
        work.started.append(group.start.reduce_scatter(to_read(tensor, out), out, _OWN[op]))
    else:
        work.started.append(group.start.all_to_all(to_read(tensor), _to_fold(group, work, output, op)))


def _combiner(tensor: Tensor, op: str) -> Callable[[Tensor, Tensor], Tensor]:
    if op not in _BITWISE or tensor.is_floating_point() or tensor.is_complex():
        raise BadArgument(f"there is no ReduceOp.{op} for {tensor.dtype}", cause="argument")
    return _BITWISE[op]


def _to_fold(group: Group, work: Work, output: Tensor, op: str) -> Exported:
    """Room for a block from each rank, which are then combined into `output`."""
    combine, blocks = _combiner(output, op), output.new_empty((group.size, *output.shape))
    work.afterwards(lambda: output.copy_(functools.reduce(combine, blocks.unbind())))
    return Exported(blocks)


def _all_reduce_sparse(group: Group, work: Work, tensor: Tensor, op: str) -> None:
    """It first waits for all ranks, to learn how many entries each has."""
    if op != "SUM":
        raise BadArgument(f"a sparse tensor has only ReduceOp.SUM, and not {op}", cause="argument")
    own = tensor.detach().coalesce()
    described = torch.tensor([len(own.values()), own.sparse_dim(), *own.shape], device="cpu")
    descriptions = described.new_empty((group.size, len(described)))
    group.all_gather(described, descriptions)
    if (descriptions[:, 1:] != described[1:]).any():
        raise BadArgument("the ranks' sparse tensors differ in shape; give all the same", cause="argument")
    entries = descriptions[:, 0].tolist()

    def gather(rows: Tensor) -> Tensor:
        gathered = rows.new_empty((sum(entries), *rows.shape[1:]))
        counts = [count * math.prod(rows.shape[1:]) for count in entries]
        work.started.append(group.start.all_gather(to_read(rows), Exported(gathered), counts=counts))
        return gathered

    indices, values = gather(own.indices().t()), gather(own.values())

    def add_up() -> None:
        # The tensor keeps these indices and values, so they must not be inference tensors.
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(torch.sparse_coo_tensor(indices.t(), values, own.shape, check_invariants=True).coalesce())

    work.afterwards(add_up)
