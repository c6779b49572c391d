"""The handle of an operation."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar, cast

import torch
import torch.distributed as dist

from .._native import Pending
from ..errors import Error, Timeout
from ..group import Group
from .completer import Completer

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def untraced(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """torch.compile would trace any Python that a model reaches."""
    return cast(Callable[Arguments, Result], torch.compiler.disable(method))


class Stream:
    """Operations that end in their order. To finish one makes the copies of all before it, as on Gloo."""

    def __init__(self, completer: Completer | None) -> None:
        self.completer = completer
        self.numbers = itertools.count()
        self._copies: deque[tuple[Work, Callable[[], object]]] = deque()
        self._lock = threading.Lock()

    def add_copy(self, work: "Work", copy: Callable[[], object]) -> None:
        self._copies.append((work, copy))

    def copy_up_to(self, number: int) -> None:
        with self._lock:
            while self._copies and self._copies[0][0].number <= number:
                work, copy = self._copies.popleft()
                for pending in work.started:
                    pending.wait()
                # This mode may write to any tensor, on any thread.
                with torch.inference_mode():
                    copy()


class Work(dist.Work):
    """Operations of a group, and the copies that follow them."""

    def __init__(self, group: Group, stream: Stream, result: Any) -> None:
        super().__init__()
        self.started: list[Pending] = []
        self.number = next(stream.numbers)
        self.timeout = timedelta()
        self._group = group
        self._stream = stream
        self._result = result
        self._future: torch.futures.Future[Any] | None = None

    def afterwards(self, copy: Callable[[], object]) -> None:
        self._stream.add_copy(self, copy)

    def _finish_within(self, seconds: float | None) -> bool:
        deadline = None if seconds is None else time.monotonic() + seconds
        try:
            for pending in self.started:
                if not pending.wait(None if deadline is None else max(deadline - time.monotonic(), 0)):
                    return False
        except BaseException:
            # After a signal the process would otherwise wait for it as it exits.
            self._group.abort()
            raise
        self._stream.copy_up_to(self.number)
        return True

    @untraced
    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = (timeout or self.timeout).total_seconds()
        if self._finish_within(seconds if seconds > 0 else None):
            return True
        raise Timeout(f"the operation did not end in {seconds:g} s; check that every rank makes it", cause="timeout")

    @untraced
    def exception(self) -> Error | None:
        try:
            self._finish_within(0)
        except Error as error:
            return error
        return None

    @untraced
    def is_completed(self) -> bool:
        try:
            return self._finish_within(0)
        except Error:
            return True

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> Any:
        self.wait()
        return self._result

    @untraced
    def get_future(self) -> torch.futures.Future[Any]:
        if self._stream.completer is None:
            raise NotImplementedError("a send or a receive has no future, as on Gloo; wait for it")
        if self._future is None:
            self._future = self._stream.completer.future_of(self.result)
        return self._future

    def _source_rank(self) -> int | None:
        return self.started[0].source

    source_rank = _source_rank
