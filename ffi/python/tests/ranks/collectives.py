"""Under torchrun: each collective on verbcore and on Gloo, which must agree."""

import itertools
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.distributed import _functional_collectives as functional

import verbcore
import verbcore.torch


def numbers(*shape, dtype=torch.float32, layout="plain"):
    """Small whole numbers, whose sums and products are exact in any order."""
    values = torch.randint(1, 5, shape).to(dtype)
    return torch.stack([values, values], -1)[..., 0] if layout == "strided" else values


def calls(group, make):
    """Yields a function, its arguments, and the tensors that it defines on this rank."""
    rank, size = group.rank(), group.size()
    root = dist.get_global_rank(group, size - 1)
    is_root, dtype = rank == size - 1, make(1).dtype

    def several(*shape):
        return [make(*shape) for _ in range(size)]

    ops = [ReduceOp.SUM] if dtype.is_complex else [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
    if dtype in (torch.int64, torch.uint8):
        ops += [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
    for op in ops + [ReduceOp.AVG] * (dtype == torch.float32):
        yield dist.all_reduce, (data := make(2, 3), op), [data]
        yield dist.reduce, (data := make(5), root, op), [data] * is_root
        yield dist.reduce_scatter_tensor, (out := make(2, 3), make(2 * size, 3), op), [out]
        yield dist.reduce_scatter, (out := make(4), several(4), op), [out]
    yield dist.all_reduce, (data := make(300_000),), [data]
    yield dist.all_reduce_coalesced, (tensors := [make(3), make(2, 2)],), tensors
    yield dist.broadcast, (data := make(2, 3), root), [data]
    yield dist.all_gather, (outs := several(2, 3), make(2, 3)), outs
    yield dist.all_gather_into_tensor, (out := make(2 * size, 3), make(2, 3)), [out]
    lists = [[make(3), make(2, 2)] for _ in range(size)]
    yield dist.all_gather_coalesced, (lists, [make(3), make(2, 2)]), list(itertools.chain(*lists))
    yield dist.gather, (make(3), outs := several(3) if is_root else None, root), outs or []
    yield dist.scatter, (out := make(3), several(3) if is_root else None, root), [out]
    yield dist.all_to_all_single, (out := make(2 * size, 3), make(2 * size, 3)), [out]
    rows = list(range(size))
    yield dist.all_to_all_single, (out := make(rank * size, 2), make(sum(rows), 2), [rank] * size, rows), [out]
    yield dist.all_to_all, (outs := several(3), several(3)), outs
    yield dist.barrier, (), []


def outcomes(group, dtype, layout, how):
    torch.manual_seed(dist.get_rank())
    results = []
    for call, arguments, outputs in calls(group, lambda *shape: numbers(*shape, dtype=dtype, layout=layout)):
        work = call(*arguments, group=group, async_op=how != "blocking")
        if isinstance(work, torch.Future):
            work.wait()
        elif how == "future":
            work.get_future().wait()
        elif how == "polled":
            while not work.is_completed():
                pass
        results.append((call.__name__, outputs))
    return results


def compare(own, gloo):
    styles = itertools.cycle(["blocking", "future", "polled"])
    for dtype in [torch.float32, torch.bfloat16, torch.int64, torch.uint8]:
        expected = outcomes(gloo, dtype, "plain", "blocking")
        for layout in ["plain", "strided"]:
            for (name, got), (_, wanted) in zip(outcomes(own, dtype, layout, next(styles)), expected, strict=True):
                torch.testing.assert_close(got, wanted, msg=lambda text, name=name: f"{name}: {text}")


def sends(rank, size):
    after, before, value = (rank + 1) % size, (rank - 1) % size, torch.zeros(2, 2).t()
    started = [dist.isend(torch.full((2, 2), 10.0 * rank + tag), after, tag=tag) for tag in (1, 2)]
    for tag, source in [(2, before), (1, None)]:
        assert dist.recv(value, source, tag=tag) == before
        assert value.tolist() == [[10 * before + tag] * 2] * 2
    batch = [dist.P2POp(dist.irecv, value, after), dist.P2POp(dist.isend, torch.full((2, 2), float(rank)), before)]
    assert all(work.wait() for work in started + dist.batch_isend_irecv(batch))
    assert value[0, 0] == after


def further_inputs(rank, size, gloo):
    objects = [None] * size
    dist.all_gather_object(objects, {"rank": "x" * rank})
    assert objects == [{"rank": "x" * other} for other in range(size)]

    # As FSDP has it, the input is part of the output, whose storage is freed afterwards.
    whole = torch.full((size,), float(rank))
    dist.all_gather_into_tensor(whole, whole[rank : rank + 1], async_op=True).wait()
    assert whole.tolist() == list(range(size))
    whole.untyped_storage().resize_(0)

    uneven, out = [torch.zeros(count) for count in range(size)], torch.zeros(rank)
    dist.all_gather(uneven, torch.ones(rank))
    dist.reduce_scatter(out, uneven)
    assert out.tolist() == [size] * rank

    # A barrier completes what came before, and some callers give a group's methods bare arguments.
    unwaited, value = [torch.zeros(1) for _ in range(size)], torch.tensor([rank, 0.0])
    dist.all_gather(unwaited, torch.ones(1), async_op=True)
    dist.group.WORLD.allreduce(value, ReduceOp.MAX)
    dist.group.WORLD.broadcast(value, 0)
    dist.barrier()
    assert (torch.cat(unwaited).tolist(), value.tolist()) == ([1] * size, [size - 1, 0])

    negated = torch.tensor([2j * rank]).conj().imag if rank else torch.zeros(1)
    dist.broadcast(negated, 1)
    assert negated.item() == -2

    sparse = [torch.eye(4)[:, :3].mul(torch.arange(3) < rank).to_sparse(1) for _ in range(2)]
    dist.all_reduce(sparse[0])
    dist.all_reduce(sparse[1], group=gloo)
    torch.testing.assert_close(sparse[0].to_dense(), sparse[1].to_dense())

    gathered = functional.all_gather_tensor(torch.tensor([rank]), 0, dist.group.WORLD)
    assert functional.reduce_scatter_tensor(gathered + 0, "sum", 0, dist.group.WORLD).tolist() == [size * rank]


def mistakes(rank):
    if rank == 0:
        with pytest.raises(TimeoutError):
            dist.barrier(async_op=True).wait(timedelta(milliseconds=50))
        with pytest.raises(verbcore.BadArgument, match="1 tensors for 3 ranks"):
            dist.all_gather([torch.ones(1)], torch.ones(1))
    else:
        with pytest.raises(verbcore.GroupError, match="rank 0"):
            dist.recv(torch.ones(1), 0)


def main():
    dist.init_process_group("verbcore")
    rank, size, gloo = dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo")
    assert (dist.get_backend(), dist.group.WORLD.name()) == ("verbcore", "verbcore")
    compare(dist.group.WORLD, gloo)
    pairs = [dist.new_group([0, 2], backend=backend) for backend in ("verbcore", "gloo")]
    if rank != 1:
        compare(*pairs)
    if rank != 0:
        value = torch.tensor(rank)
        dist.all_reduce(value, group=dist.new_group([1, 2], use_local_synchronization=True))
        assert value == 3
    sends(rank, size)
    further_inputs(rank, size, gloo)
    dist.barrier(gloo)
    dist.destroy_process_group()

    # The store still has the keys of the first meeting.
    dist.init_process_group("verbcore")
    mistakes(rank)
    dist.destroy_process_group()
    print(f"rank {rank} passed")


main()
