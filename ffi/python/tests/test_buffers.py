"""What counts as a buffer, and that none is freed while it is in use."""

import array
import ctypes
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from support import connect, join_all, on_ranks

import verbcore


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__


class OldDLPack:
    def __init__(self, source):
        self.__dlpack__ = lambda: source.__dlpack__()


NUMPY_TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", ml_dtypes.bfloat16]
TORCH_TYPES = [torch.int8, torch.int64, torch.uint8, torch.float16, torch.bfloat16, torch.float64, torch.complex64]


def test_every_kind_of_buffer_is_reduced_in_place_as_its_own_type():
    def body(group):
        values = [100 * group.rank, 1, 2]
        arrays = [np.array(values, kind) for kind in NUMPY_TYPES]
        tensors = [torch.tensor(values).to(kind) for kind in TORCH_TYPES]
        parameter = torch.nn.Parameter(torch.tensor(values, dtype=torch.float32))
        plain = [array.array("d", values), bytearray(values), (ctypes.c_int32 * 3)(*values)]
        for buffer in [*arrays, *tensors, parameter, *plain]:
            group.all_reduce(buffer)
            assert list(buffer) == [100, 2, 4], repr(buffer)
        for wrap in [OnlyDLPack, OldDLPack]:
            whole = np.array([-1, *values], "f4")
            group.all_reduce(wrap(whole[1:]))
            assert whole.tolist() == [-1, 100, 2, 4]
        for scalar in [np.array(1.5, "f2"), np.array(1.5), torch.tensor(1.5), ctypes.c_float(1.5)]:
            group.all_reduce(scalar)
            assert getattr(scalar, "value", scalar) == 3
        for empty in [np.empty((0, 3)), torch.empty(0), bytearray()]:
            group.all_reduce(empty)
        flags = np.array([group.rank, 0], bool)
        group.all_reduce(flags)
        assert flags.tolist() == [True, False]

        raw = bytearray(np.array([1.5], ml_dtypes.bfloat16).tobytes())
        group.all_reduce(raw, dtype=" BF16")
        assert np.frombuffer(raw, ml_dtypes.bfloat16) == 3

    on_ranks(2, body)


def test_elements_that_cannot_be_reduced_are_still_moved_and_counted():
    def body(group):
        for kind in ["c16", ">f4", np.dtype([("Open", "i2"), ("b", "f8")])]:
            gathered = np.zeros(3, kind)
            group.all_gather(np.ones(group.rank + 1, kind), gathered, counts=[1, 2])
            assert gathered.tolist() == np.ones(3, kind).tolist()

    on_ranks(2, body)


def read_only(buffer):
    buffer.flags.writeable = False
    return buffer


@pytest.mark.parametrize(
    ("buffer", "words"),
    [
        (b"abcd", "read-only"),
        (read_only(np.zeros(4)), "read-only"),
        (OnlyDLPack(read_only(np.zeros(4))), "read-only"),
        (np.zeros(8)[::2], "not contiguous"),
        (np.zeros(8)[::-1], "not contiguous"),
        (np.zeros((2, 3), order="F"), "not contiguous"),
        (torch.zeros(2, 3).t(), "not contiguous"),
        (torch.zeros(1).expand(5), "not contiguous"),
        (np.array([None]), "Python objects"),
        (np.zeros(1, [("a", "O")]), "Python objects"),
        (np.zeros(2, ">f4"), "byte order"),
        (np.zeros(2, "c16"), "a reduction needs"),
        (torch.zeros(2).to_sparse(), "does not give its memory"),
        (torch.zeros(2, device="meta"), "does not give its memory"),
        (torch.zeros(1, dtype=torch.complex64).conj().imag, "negative bit"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_buffer_that_will_not_do_is_named(buffer, words):
    with pytest.raises(verbcore.BadBuffer, match=words):
        verbcore.Group.join(rank=0, size=1).all_reduce(buffer)


def test_wrong_pairs_of_buffers_and_other_objects_are_named():
    whole = np.zeros(4)
    for data, out, words in [(whole[:3], whole[1:], "overlap"), (whole, np.zeros(8, "f4"), "different types")]:
        with pytest.raises(verbcore.BadBuffer, match=words):
            verbcore.Group.join(rank=0, size=1).all_reduce(data, out=out)
    with pytest.raises(TypeError, match="list has neither"):
        verbcore.Group.join(rank=0, size=1).all_reduce([1.0])


def test_a_started_operation_keeps_its_buffer_even_if_it_is_dropped():
    first, second = join_all(2)
    data, resizable, tensor = np.ones(1000), bytearray(8), torch.ones(4)
    watch = weakref.ref(data)
    first.start.all_reduce(data)
    started = [first.start.all_reduce(resizable), first.start.all_reduce(tensor)]
    del data
    gc.collect()
    assert watch() is not None
    with pytest.raises(BufferError):
        resizable.clear()
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    kept = tensor.detach()
    tensor.set_()

    others = [np.ones(1000), bytearray(8), torch.ones(4)]
    for buffer in others:
        second.all_reduce(buffer)
    assert all(pending.wait() for pending in started)
    assert others[0].tolist() == [2] * 1000
    assert kept.tolist() == [2] * 4
    resizable.clear()
    first.close()
    assert watch() is None


@pytest.mark.parametrize("end", ["withdraw", "abort", "drop"])
def test_a_region_keeps_its_buffer_until_it_has_gone(end):
    client, _server = connect()
    buffer = bytearray(4096)
    region = client.expose(buffer, write=True)
    with pytest.raises(BufferError):
        buffer.clear()
    if end == "withdraw":
        region.withdraw()
    elif end == "abort":
        client.abort()
        region.withdraw()
    else:
        del client, region
    buffer.clear()
