"""Collectives among the ranks of a job."""

import contextlib
import os
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Self, Unpack

from . import _native
from ._native import Pending
from ._types import Address, Buffer, Options, Topology
from .errors import Error
from .operations import Call, Operations


class Starter(Operations[Pending]):
    """Each operation starts now, and goes on while the program computes. Leave its buffers alone until it has ended."""

    def __init__(self, native: _native.Group) -> None:
        self._native = native

    def _run(self, call: Call) -> Pending:
        return self._native.start(call, False)

    def receive(self, data: Buffer, source: int | None = None, *, tag: int = 0) -> Pending:
        """Fills `data` with the send of `source`, or of any rank. `Pending.source` says whose it was."""
        return self._run(Call("receive", output=data, rank=source, tag=tag))


class Group(Operations[None]):
    """One rank of a job, from `Group.join`.

    Any failure ends the group on every rank, and so do wrong arguments and Ctrl-C in an operation.
    """

    def __init__(self, native: _native.Group, timeout: float | None) -> None:
        self._native = native
        self.timeout = timeout
        self.start = Starter(native)
        self.rank = native.rank
        self.size = native.size
        self.topology = native.topology
        self.description = native.description

    @classmethod
    def join(
        cls,
        *,
        rank: int | None = None,
        size: int | None = None,
        coordinator: Address | None = None,
        job: str | None = None,
        topology: Topology | None = None,
        device_file: str | os.PathLike[str] | None = None,
        announce: Callable[[str], object] | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """Meets the other ranks. A launcher such as torchrun, mpirun, srun or mlx.launch gives what is left out.

        Rank 0 listens at `coordinator`. With `announce`, its port may be 0: that function gets the address, and passes
        it to the other ranks in any way. `timeout` limits the meeting and the operations; by default each has 600 s.
        """
        native = _native.Group.join(rank, size, coordinator, job, topology, device_file, announce, **options)
        return cls(native, options.get("timeout") or 600.0)

    def _run(self, call: Call) -> None:
        self._wait(self._native.start(call, True))

    def _wait(self, *started: Pending) -> None:
        try:
            for pending in started:
                pending.wait()
        except BaseException:
            # The buffers must be free when the call returns.
            self.abort()
            for pending in started:
                with contextlib.suppress(Error):
                    pending.wait()
            raise

    def receive(self, data: Buffer, source: int | None = None, *, tag: int = 0) -> int:
        """Fills `data` with the send of `source`, or of any rank, and returns whose it was."""
        pending = self._native.start(Call("receive", output=data, rank=source, tag=tag), True)
        self._wait(pending)
        assert pending.source is not None
        return pending.source

    def send_receive(self, data: Buffer, to: int, out: Buffer, source: int, *, tag: int = 0) -> None:
        """A send and a receive at once, so ranks that all call it do not wait for each other."""
        calls = [Call("send", data, rank=to, tag=tag), Call("receive", output=out, rank=source, tag=tag)]
        self._wait(*[self._native.start(call, True) for call in calls])

    def split(self, color: int | None, key: int = 0) -> Self | None:
        """All ranks call it. Those of one `color` form a group, in the order of their keys and then of their ranks."""
        native = self._native.split(color, key)
        return None if native is None else type(self)(native, self._timeout)

    def subgroup(self, ranks: Sequence[int]) -> Self:
        """A group of these ranks, in this order. Only they call it."""
        return type(self)(self._native.subgroup(ranks), self._timeout)

    @property
    def timeout(self) -> float | None:
        """How many seconds an operation waits for live ranks while no byte moves."""
        return self._timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._native.set_timeout(seconds)
        self._timeout = seconds

    def abort(self) -> None:
        """Ends the group on every rank, with all that share its links."""
        self._native.abort()

    def close(self) -> None:
        """Leaves, once its operations have ended. It raises if the group has failed."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, value: BaseException | None, _: TracebackType | None) -> None:
        if kind is None:
            self.close()
            return
        self.abort()
        with contextlib.suppress(Error):
            self.close()

    def __repr__(self) -> str:
        return f"<verbcore.Group: {self.description}>"
