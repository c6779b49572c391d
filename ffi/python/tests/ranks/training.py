"""Under torchrun: the same training on verbcore and on Gloo, and then the death of a rank."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import verbcore.torch  # noqa: F401


def new_model():
    # The ranks start with different weights, so the first broadcast matters.
    torch.manual_seed(dist.get_rank())
    layers = [nn.Linear(16, 300), nn.BatchNorm1d(300), nn.Tanh(), nn.Linear(300, 300), nn.Tanh(), nn.Linear(300, 1)]
    return nn.Sequential(nn.EmbeddingBag(50, 16, sparse=True), *layers)


def step(model, optimizer):
    words = torch.randint(50, (8, 3))
    optimizer.zero_grad()
    nn.functional.mse_loss(model(words), words.float().mean(1, keepdim=True) / 50).backward()
    optimizer.step()


def trained(model, steps=20):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(steps):
        step(model, optimizer)
    return model


def data_parallel(group):
    return trained(DistributedDataParallel(new_model(), process_group=group, bucket_cap_mb=0.01))


def dense_model():
    model = new_model()
    model[0].sparse = False
    return model


def with_hook(group):
    model = DistributedDataParallel(dense_model(), process_group=group)
    model.register_comm_hook(group, default_hooks.allreduce_hook)
    return trained(model)


def compiled(group):
    model = DistributedDataParallel(dense_model(), process_group=group, find_unused_parameters=True)
    with model.join():
        return trained(torch.compile(model, backend="eager"), steps=2 + dist.get_rank())


def sharded(group):
    return trained(fully_shard(dense_model(), mesh=DeviceMesh.from_group(group, "cpu")))


def weights(model):
    return [it.full_tensor() if hasattr(it, "full_tensor") else it for it in model.parameters()]


def main():
    # torchrun ends the other ranks when one has died, and they must find that out themselves.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    dist.init_process_group("verbcore")
    rank, gloo, folder = dist.get_rank(), dist.new_group(backend="gloo"), Path(sys.argv[1])
    for train in [data_parallel, with_hook, compiled, sharded]:
        own, expected = weights(train(dist.group.WORLD)), weights(train(gloo))
        torch.testing.assert_close(own, expected, rtol=1e-4, atol=1e-5)
        assert not torch.allclose(own[-1], list(new_model().parameters())[-1])
        difference = max((ours - theirs).abs().max().item() for ours, theirs in zip(own, expected, strict=True))
        print(f"rank {rank}: {train.__name__} differs from Gloo by at most {difference:.1e}", flush=True)

    model = DistributedDataParallel(dense_model(), broadcast_buffers=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    try:
        for number in range(10):
            if (rank, number) == (1, 5):
                (folder / "killed").write_text(str(time.monotonic()))
                os.kill(os.getpid(), signal.SIGKILL)
            step(model, optimizer)
    except RuntimeError as error:
        (folder / f"rank {rank}").write_text(f"{time.monotonic()} {error}")


main()
