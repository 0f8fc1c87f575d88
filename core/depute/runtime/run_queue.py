"""The asynchronous runs of one module, which take place in the order of their starts."""

import os
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any


class RunQueue:
    def __init__(self) -> None:
        # A forked child has no worker thread, so `wait` does nothing in any other process.
        self.process = os.getpid()
        self._thread = futures.ThreadPoolExecutor(1, "depute")
        self._unfinished: set[futures.Future[Any]] = set()
        self._worker: int | None = None

    def submit(self, run: Callable[[], Any]) -> "futures.Future[Any]":
        def work() -> Any:
            self._worker = threading.get_ident()
            return run()

        self._unfinished.add(future := self._thread.submit(work))
        future.add_done_callback(self._unfinished.discard)
        return future

    def wait(self) -> None:
        # Never wait on the worker thread, where a future's callbacks run: it would wait for itself.
        if (
            self._unfinished
            and self.process == os.getpid()
            and threading.get_ident() != self._worker
        ):
            futures.wait(self._unfinished.copy())
