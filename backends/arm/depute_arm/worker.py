"""A process for Arm's tools, which print as they work and may abort on what they dislike."""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any


class ToolFailed(Exception):
    """A tool raised an exception or ended its process."""

    def __init__(self, cause: str, printed: str) -> None:
        super().__init__(f"{printed.strip()[-600:]} {cause}".strip())
        self.cause, self.printed = cause, printed


class _Worker:
    def __init__(self) -> None:
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )

    def ask(self, request: bytes) -> tuple[Any, str, str]:
        """The result, why there is none, and what was printed."""
        self.log.seek(0)
        self.log.truncate()
        try:
            self.process.stdin.write(request)
            self.process.stdin.flush()
            result, failure = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            result, failure = None, f"it ended with status {self.process.wait()}"
        self.log.seek(0)
        return result, failure, self.log.read().decode(errors="replace")

    def close(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError):
            self.process.communicate()
        self.log.close()


_idle: list[_Worker] = []
_lock = threading.Lock()


def call(function: Callable[..., Any], *args: Any) -> tuple[Any, str]:
    """Run a module's function in the worker. Returns its result and what it printed."""
    request = pickle.dumps((function, args))
    with _lock:
        worker = _idle.pop() if _idle else _Worker()
        try:
            result, failure, printed = worker.ask(request)
        except BaseException:
            worker.close()
            raise
        if worker.process.poll() is None:
            _idle.append(worker)
        else:
            worker.close()
    if failure:
        raise ToolFailed(failure, printed)
    return result, printed


@atexit.register
def _stop() -> None:
    while _idle:
        _idle.pop().close()


def _forget() -> None:
    """A forked child must not share its parent's pipes."""
    global _lock
    _lock = threading.Lock()
    _idle.clear()


os.register_at_fork(after_in_child=_forget)


def _serve() -> None:
    import ctypes

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, args = pickle.load(sys.stdin.buffer)
        try:
            reply = function(*args), ""
        except (Exception, SystemExit) as error:
            reply = None, str(getattr(error, "data", error)) or type(error).__name__
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
