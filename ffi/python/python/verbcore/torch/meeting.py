"""The ranks find rank 0 through PyTorch's store."""

import ipaddress
import os
import secrets
import socket
import time
from collections.abc import Iterator
from datetime import timedelta

import torch.distributed as dist

from .._types import Address, Topology
from ..errors import Timeout
from ..group import Group

_LOOPBACK = "127.0.0.1"
_LONGEST_PAUSE = 0.1


def join(store: dist.Store, rank: int, size: int, timeout: timedelta, is_default: bool) -> Group:
    """JACCL's and verbcore's variables describe the whole job, so they count only for the default group."""
    variables = dict(os.environ) if is_default else {}
    device_file = variables.get("JACCL_IBV_DEVICES") or variables.get("MLX_IBV_DEVICES") or None
    topology: Topology | None = "ring" if variables.keys() & {"JACCL_RING", "MLX_JACCL_RING"} else None
    store, deadline = dist.PrefixStore("verbcore", store), time.monotonic() + timeout.total_seconds()

    # torchrun's store keeps its keys through a restart, so a rank believes only an answer that has its own token.
    token = secrets.token_hex(8)
    greeting, greetings = f"{token} {_own_address(store)}", []
    coordinator: Address
    if rank == 0:
        job = token
        store.set("job", job)
        greetings = [greeting, *(_await_key(store, f"{job}/{other}", other, deadline) for other in range(1, size))]
        coordinator = variables.get("VERBCORE_COORDINATOR") or _listening_address([it.split()[1] for it in greetings])
    else:
        job, coordinator = _follow(store, rank, greeting, deadline)
    return Group.join(
        rank=rank,
        size=size,
        coordinator=coordinator,
        job=job,
        topology=topology,
        device_file=device_file,
        announce=lambda address: store.set(f"{job}/answer", "\n".join([address, *greetings])),
    )


def _polls(awaited: int, deadline: float) -> Iterator[None]:
    """Ctrl-C does not end the store's own wait."""
    pause = 0.001
    while time.monotonic() < deadline:
        yield
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    cure = "start every rank, or raise the timeout of init_process_group"
    raise Timeout(f"rank {awaited} did not answer in PyTorch's store in time; {cure}", cause="timeout")


def _get(store: dist.Store, key: str) -> str:
    return str(store.get(key).decode()) if store.check([key]) else ""


def _await_key(store: dist.Store, key: str, rank: int, deadline: float) -> str:
    return next(value for _ in _polls(rank, deadline) if (value := _get(store, key)))


def _follow(store: dist.Store, rank: int, greeting: str, deadline: float) -> tuple[str, str]:
    """Returns the job's name, and rank 0's address."""
    polls, greeted = _polls(0, deadline), ""
    while True:
        next(polls)
        if (job := _get(store, "job")) != greeted:
            store.set(f"{job}/{rank}", greeting)
            greeted = job
        address, *greetings = _get(store, f"{job}/answer").split("\n")
        if greeting in greetings:
            return job, address


def _own_address(store: dist.Store) -> str:
    """The one that reaches the store. With a store that is a file, it is that of this host's name, as for Gloo."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    try:
        return _source_towards(store.host if isinstance(store, dist.TCPStore) else socket.gethostname())
    except socket.gaierror:
        return _LOOPBACK


def _source_towards(host: str) -> str:
    # IPv4 comes first: a name's IPv6 address may be one that no other host reaches.
    family, kind, _, _, address = min(socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM), key=lambda found: found[0])
    with socket.socket(family, kind) as probe:
        # This asks the routing table, and sends nothing.
        probe.connect(address)
        return str(probe.getsockname()[0])


def _listening_address(addresses: list[str]) -> tuple[str, int]:
    """Loopback if all ranks are on one host. Rank 0's own address may be loopback even if they are not."""
    others = [it for it in addresses if it != addresses[0] and not ipaddress.ip_address(it).is_loopback]
    if others:
        return _source_towards(others[0]), 0
    return _LOOPBACK if len(set(addresses)) == 1 else addresses[0], 0
