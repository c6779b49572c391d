"""A collective's handle, and its future."""

import queue
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .._native import Pending
from ..errors import Error, Timeout
from ..group import Group


class Completer:
    """A thread that completes futures in the order of their collectives. It starts with the first."""

    def __init__(self) -> None:
        self._triggers: queue.SimpleQueue[torch.futures.Future[None] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def future_of(self, wait: Callable[[], object]) -> torch.futures.Future[Any]:
        # PyTorch's C++ sees a failure only in a future whose callback has raised it.
        trigger: torch.futures.Future[None] = torch.futures.Future()
        future = trigger.then(lambda _: wait())
        if threading.current_thread() is self._thread:
            # A callback may wait for a further future, as PowerSGD's does.
            trigger.set_result(None)
            return future
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="verbcore futures", daemon=True)
                self._thread.start()
            self._triggers.put(trigger)
        return future

    def _serve(self) -> None:
        while (trigger := self._triggers.get()) is not None:
            trigger.set_result(None)
            del trigger

    def stop(self) -> None:
        with self._lock:
            thread, self._thread = self._thread, None
            if thread is None:
                return
            self._triggers.put(None)
        if thread is not threading.current_thread():
            thread.join()


class Work(dist.Work):
    """Operations of a group, and the copies that follow them."""

    def __init__(self, group: Group, completer: Completer | None, result: Any) -> None:
        """A send or a receive has no `completer`, whose collectives would wait behind it."""
        super().__init__()
        self.started: list[Pending] = []
        self.afterwards: list[Callable[[], object]] = []
        self.timeout = timedelta()
        self._group = group
        self._completer = completer
        self._result = result
        self._future: torch.futures.Future[Any] | None = None
        self._lock = threading.Lock()

    def _finish_within(self, seconds: float | None) -> bool:
        deadline = None if seconds is None else time.monotonic() + seconds
        for pending in self.started:
            if not pending.wait(None if deadline is None else max(deadline - time.monotonic(), 0)):
                return False
        with self._lock:
            if self.afterwards:
                # This mode may write to any tensor, on any thread.
                with torch.inference_mode():
                    while self.afterwards:
                        self.afterwards.pop(0)()
        return True

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = (timeout or self.timeout).total_seconds()
        try:
            if self._finish_within(seconds if seconds > 0 else None):
                return True
        except KeyboardInterrupt:
            # Otherwise the process would wait for it as it exits.
            self._group.abort()
            raise
        raise Timeout(f"the operation did not end in {seconds:g} s; check that every rank makes it", cause="timeout")

    def exception(self) -> Error | None:
        try:
            self._finish_within(0)
        except Error as error:
            return error
        return None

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

    def get_future(self) -> torch.futures.Future[Any]:
        if self._completer is None:
            raise NotImplementedError("a send or a receive has no future, as on Gloo; wait for it")
        if self._future is None:
            self._future = self._completer.future_of(self.result)
        return self._future

    def _source_rank(self) -> int | None:
        return self.started[0].source

    source_rank = _source_rank
