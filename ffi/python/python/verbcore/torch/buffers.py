"""Tensors as contiguous buffers. What is not one is copied in before an operation, and out after it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .work import Work


class Exported:
    """A tensor whose storage may be resized after the operation, as FSDP does. A plain tensor's would be pinned."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()

    def __dlpack__(self, **_: object) -> object:
        return to_dlpack(self.tensor)


def _is_plain(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def to_read(tensor: Tensor, output: Exported | None = None) -> Exported:
    overlaps = output is not None and (
        tensor.data_ptr() < output.tensor.data_ptr() + output.tensor.nbytes
        and output.tensor.data_ptr() < tensor.data_ptr() + tensor.nbytes
    )
    return Exported(tensor if _is_plain(tensor) and not overlaps else _copy(tensor))


def to_write(work: Work, tensor: Tensor) -> Exported:
    if _is_plain(tensor):
        return Exported(tensor)
    copy = _copy(tensor)
    work.afterwards(lambda: tensor.copy_(copy))
    return Exported(copy)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """Their elements, end to end."""
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def to_write_apart(work: Work, tensors: Sequence[Tensor]) -> Exported:
    """One buffer, whose parts are copied into `tensors`."""
    counts = [tensor.numel() for tensor in tensors]
    buffer = tensors[0].new_empty(sum(counts))

    def copy_out() -> None:
        for tensor, part in zip(tensors, buffer.split(counts), strict=True):
            tensor.copy_(part.view(tensor.shape))

    work.afterwards(copy_out)
    return Exported(buffer)
