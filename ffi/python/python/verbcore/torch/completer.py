"""Completes futures while the program does something else."""

import queue
import threading
from collections.abc import Callable
from typing import Any

import torch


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
