"""A subprocess for vendors' tools, which may print freely or abort on input that they reject."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

# The child gets this process's sys.path, without the working directory.
_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


class ToolFailed(Exception):
    """A Worker's function raised or crashed. `cause` says which, and `printed` is its output."""

    def __init__(self, cause: str, printed: str) -> None:
        super().__init__(f"{printed.strip()[-600:]} {cause}".strip())
        self.cause, self.printed = cause, printed


class Worker:
    """A subprocess that runs a vendor's tools, with the `environment` variables set.

    Create one at module level. The process starts on first use and is reused, since starting is
    slow. The next call starts a new one after a crash or an interrupt, and in a forked child.
    """

    def __init__(self, **environment: str) -> None:
        self._environment = environment
        self._forget()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._forget)
        atexit.register(self._stop)

    def _forget(self) -> None:
        self._process: _Process | None = None
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Any], *args: Any) -> tuple[Any, str]:
        """Run a picklable `function(*args)`. Return (result, printed text), or raise ToolFailed."""
        request = pickle.dumps((function, args))
        with self._lock:
            self._process = process = self._process or _Process(self._environment)
            try:
                result, failure, printed = process.ask(request)
            except BaseException:
                # Otherwise the late reply would be taken for the reply to the next request.
                self._stop()
                raise
            if process.child.poll() is not None:
                self._stop()
        if failure:
            raise ToolFailed(failure, printed)
        return result, printed

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()


class _Process:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.child: Any = subprocess.Popen(
            [sys.executable, "-c", _BOOT, *filter(None, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**os.environ, **environment},
        )

    def ask(self, request: bytes) -> tuple[Any, str, str]:
        """Send a request, and return (result, error message or "", printed text)."""
        self.log.seek(0)
        self.log.truncate()
        try:
            self.child.stdin.write(request)
            self.child.stdin.flush()
            result, failure = pickle.load(self.child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            result, failure = None, f"it ended with status {self.child.wait()}"
        self.log.seek(0)
        return result, failure, self.log.read().decode(errors="replace")

    def close(self) -> None:
        self.child.kill()
        self.child.wait()
        for file in (self.child.stdin, self.child.stdout, self.log):
            with contextlib.suppress(OSError):
                file.close()


def _exit_after(parent: int) -> None:
    """Exit once the parent is gone. A killed parent cannot stop a worker whose tool hangs."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _serve() -> None:
    import ctypes

    threading.Thread(target=_exit_after, args=[os.getppid()], daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, args = pickle.load(sys.stdin.buffer)
        try:
            reply = function(*args), ""
        except (Exception, SystemExit) as error:
            reply = None, str(error) or type(error).__name__
        sys.stdout.flush()
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
        pickle.dump(reply, replies)
        replies.flush()
