"""Ranks that are threads or torchrun's, and pairs of connections."""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import verbcore

PATIENCE = 60


def join_all(size: int, **options) -> list[verbcore.Group]:
    address: Future[str] = Future()

    def join(rank: int) -> verbcore.Group:
        coordinator = address.result(PATIENCE) if rank else "127.0.0.1:0"
        arguments = {"announce": address.set_result, "timeout": PATIENCE, **options}
        group = verbcore.Group.join(rank=rank, size=size, coordinator=coordinator, **arguments)
        group.timeout = PATIENCE
        return group

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(join, range(size)))


def on_each(groups: list[verbcore.Group], body: Callable[[verbcore.Group], object]) -> list:
    with ThreadPoolExecutor(len(groups)) as pool:
        return list(pool.map(body, groups))


def on_ranks(size: int, body: Callable[[verbcore.Group], object], **options) -> list:
    def run(group: verbcore.Group) -> object:
        with group:
            return body(group)

    return on_each(join_all(size, **options), run)


def connect() -> tuple[verbcore.Connection, verbcore.Connection]:
    with verbcore.Acceptor("127.0.0.1:0", timeout=PATIENCE) as acceptor:
        return verbcore.Connection(acceptor.address, timeout=PATIENCE), acceptor.accept()


def torchrun(size: int, *program) -> subprocess.CompletedProcess[str]:
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={size}", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    variables = {**os.environ, "PYTHONWARNINGS": "ignore::FutureWarning"}
    return subprocess.run(
        [*launcher, *program], env=variables, capture_output=True, text=True, timeout=600, check=False
    )
