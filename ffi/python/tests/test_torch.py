"""The back end under real torchrun, and started by hand."""

import os
import subprocess
import sys
from pathlib import Path

from support import torchrun

RANKS = Path(__file__).parent / "ranks"


def test_every_collective_gives_what_gloo_gives():
    result = torchrun(3, RANKS / "collectives.py")
    assert (result.returncode, result.stdout.count("passed")) == (0, 3), result.stderr


def test_training_gives_gloos_weights_and_a_killed_rank_raises_on_the_others(tmp_path):
    result = torchrun(3, RANKS / "training.py", tmp_path)
    assert result.stdout.count("differs from Gloo") == 9, result.stderr
    print(result.stdout)
    for rank in (0, 2):
        when, words = (tmp_path / f"rank {rank}").read_text().split(" ", 1)
        delay = float(when) - float((tmp_path / "killed").read_text())
        print(f"rank {rank} raised after {delay:.2f} s")
        assert "rank 1 has stopped answering" in words
        assert delay < 2


def test_it_serves_a_sub_group_of_gloo_on_a_file_store_and_needs_no_destroy(tmp_path):
    script = """
import os, sys, torch, torch.distributed as dist, verbcore.torch
dist.init_process_group("gloo", init_method=sys.argv[1], rank=int(os.environ["N"]), world_size=2)
value = torch.ones(1 << 20)
dist.all_reduce(value, group=dist.new_group(backend="verbcore"), async_op=True).get_future().wait()
print(value.sum().item())
"""
    command = [sys.executable, "-c", script, f"file://{tmp_path}/store"]
    ranks = [subprocess.Popen(command, env={**os.environ, "N": n}, stdout=subprocess.PIPE) for n in "01"]
    try:
        assert [(float(rank.communicate(timeout=300)[0]), rank.returncode) for rank in ranks] == [(2 << 20, 0)] * 2
    finally:
        for rank in ranks:
            rank.kill()
