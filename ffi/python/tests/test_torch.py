"""The back end under real torchrun, and started by hand."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import torch.distributed as dist
from support import on_each, torchrun

from verbcore.torch import meeting

RANKS = Path(__file__).parent / "ranks"


def test_every_collective_gives_what_gloo_gives():
    result = torchrun(3, RANKS / "collectives.py")
    assert (result.returncode, result.stdout.count("passed")) == (0, 3), result.stderr


def test_training_gives_gloos_weights_and_a_killed_rank_raises_on_the_others(tmp_path):
    result = torchrun(3, RANKS / "training.py", tmp_path)
    assert result.stdout.count("differs from Gloo") == 12, result.stderr
    print(result.stdout)
    for rank in (0, 2):
        when, words = (tmp_path / f"rank {rank}").read_text().split(" ", 1)
        delay = float(when) - float((tmp_path / "killed").read_text())
        print(f"rank {rank} raised after {delay:.2f} s")
        assert "rank 1 has stopped answering" in words
        assert delay < 2


def by_hand(size, script, store, **variables):
    """Runs ranks that meet in a file, and returns the exit status and the output of each."""
    start = f"""
import os, torch, torch.distributed as dist, verbcore.torch
rank = int(os.environ["OWN_RANK"])
def init(backend):
    dist.init_process_group(backend, init_method="file://{store}", rank=rank, world_size={size})
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command, variables = [sys.executable, "-c", start + script], {**os.environ, **variables}
    ranks = [subprocess.Popen(command, env={**variables, "OWN_RANK": str(rank)}, **pipes) for rank in range(size)]
    try:
        outputs = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    return [(rank.returncode, output.splitlines()[-1]) for rank, output in zip(ranks, outputs, strict=True)]


def test_it_serves_a_sub_group_of_gloo_and_needs_no_destroy(tmp_path):
    script = """
init("gloo")
value = torch.ones(1 << 20)
dist.all_reduce(value, group=dist.new_group(backend="verbcore"), async_op=True).get_future().wait()
print(int(value.sum()))
"""
    assert by_hand(2, script, tmp_path / "store") == [(0, str(2 << 20))] * 2


def test_on_a_ring_a_rank_that_is_done_still_forwards_and_never_passes_a_barrier(tmp_path):
    script = """
init("verbcore")
pair, value = dist.new_group([1, 3]), torch.ones(1)
if rank % 2:
    try:
        for number in range(100):
            dist.all_reduce(value, dist.ReduceOp.MAX, group=pair)
        dist.barrier()
    except verbcore.GroupError as error:
        print(number, error.cause)
else:
    print("done")
"""
    assert by_hand(4, script, tmp_path / "store", JACCL_RING="1") == [(0, "done"), (0, "99 left")] * 2


def test_ranks_meet_in_a_store_that_has_the_keys_of_earlier_and_failed_meetings():
    store = dist.HashStore()

    def join(rank, seconds=60):
        return meeting.join(store, rank, 2, timedelta(seconds=seconds), is_default=False)

    for late in (0, 1):
        with pytest.raises(TimeoutError, match=f"rank {late} did not answer"):
            join(1 - late, 0.05)
        with ThreadPoolExecutor(2) as pool:
            first = pool.submit(join, 1 - late)
            time.sleep(0.05)
            groups = [join(late), first.result()]
        on_each(groups, lambda group: group.barrier())
