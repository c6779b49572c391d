"""One of two ranks that time PyTorch's all-reduce on verbcore and on Gloo, in turns. Rank 0 prints JSON.

torch_all_reduce.py ROUNDS SECONDS BYTES...
"""

import json
import os
import statistics
import sys
import time

import torch
import torch.distributed as dist

import verbcore.torch  # noqa: F401


def timed(group: dist.ProcessGroup, tensor: torch.Tensor, calls: int) -> list[float]:
    """The microseconds of each call. The sum of the ranks' ones doubles in each, until it is checked and reset."""
    times: list[float] = []
    while len(times) < calls:
        burst = min(calls - len(times), 100)
        tensor.fill_(1)
        dist.barrier(group)
        for _ in range(burst):
            start = time.perf_counter()
            dist.all_reduce(tensor, group=group)
            times.append((time.perf_counter() - start) * 1e6)
        assert bool((tensor == 2.0**burst).all()), "the sum is wrong"
    return times


def main() -> None:
    rounds, seconds, sizes = int(sys.argv[1]), float(sys.argv[2]), [int(size) for size in sys.argv[3:]]
    # As under torchrun. Gloo's threads need both cores.
    os.sched_setaffinity(0, {0, 1})
    torch.set_num_threads(1)
    dist.init_process_group("verbcore")
    groups, results = [dist.group.WORLD, dist.new_group(backend="gloo")], []
    for size in sizes:
        tensor = torch.empty(size // 4)
        calls = torch.tensor([seconds * 1e6 / statistics.mean(timed(group, tensor, 20)[10:]) for group in groups])
        dist.broadcast(calls, 0)
        medians: list[list[float]] = [[], []]
        for turn in (side % 2 for number in range(rounds) for side in (number, number + 1)):
            medians[turn].append(statistics.median(timed(groups[turn], tensor, max(int(calls[turn]), 10))))
        results.append(medians)
    if dist.get_rank() == 0:
        print(json.dumps(results))
    dist.destroy_process_group()


main()
