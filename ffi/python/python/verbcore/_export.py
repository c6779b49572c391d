"""The memory of an object that the buffer protocol does not give."""

import sys
from typing import Any

from .errors import BadBuffer


def export(source: Any, outlasts_call: bool) -> tuple[object, str | None]:
    """Returns a DLPack capsule or a memoryview, and the name of its elements' type if it does not say that."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.Tensor):
        if source.is_neg():
            raise BadBuffer("the tensor has the negative bit set; give its resolve_neg()", cause="buffer")
        # This one keeps the storage, whatever the program does to its own.
        source = source.detach()
        if outlasts_call and source.is_cpu and source.layout == torch.strided:
            _forbid_resizing(torch, source)
    elif getattr(getattr(source, "dtype", None), "name", None) == "bfloat16" and hasattr(source, "__array_interface__"):
        # NumPy exports no array of ml_dtypes.
        return memoryview(source.view("u2")), "bf16"
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"a buffer must have the buffer protocol or DLPack, and {type(source).__name__} has neither")
    try:
        try:
            return source.__dlpack__(max_version=(1, 0), copy=False), None
        except TypeError:
            # That is how DLPack finds out that an exporter is older.
            return source.__dlpack__(), None
    except (BufferError, RuntimeError) as error:
        raise BadBuffer(f"the object does not give its memory: {error}", cause="buffer") from error


def _forbid_resizing(torch: Any, tensor: Any) -> None:
    """`resize_` frees a storage's memory even while it is exported, unless NumPy has once seen it."""
    torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage()).numpy()
