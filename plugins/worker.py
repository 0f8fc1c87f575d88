"""A process for a vendor's tools, which print as they work and may abort on what they dislike."""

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
from collections.abc import Callable, Mapping
from typing import Any

# The process finds what this one can, but nothing in the working folder.
_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


class ToolFailed(Exception):
    """A tool raised an exception or ended its process: the `cause`, and what it `printed`."""

    def __init__(self, cause: str, printed: str) -> None:
        super().__init__(f"{printed.strip()[-600:]} {cause}".strip())
        self.cause, self.printed = cause, printed


class Worker:
    """Make one for a module. Its process starts on first use, with these variables set.

    It lasts, since starting takes longer than most calls. A crash or an interrupt ends it, and the
    next call starts another; so does the first call in a forked child.
    """

    def __init__(self, **environment: str) -> None:
        self._environment = environment
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self._stop)

    def _forget(self) -> None:
        self._process: _Process | None = None
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Any], *args: Any) -> tuple[Any, str]:
        """Run a module's function there. Returns its result and what it printed."""
        request = pickle.dumps((function, args))
        with self._lock:
            self._process = process = self._process or _Process(self._environment)
            try:
                result, failure, printed = process.ask(request)
            except BaseException:
                # Its answer would be taken for that of the next request.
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
        """The result, why there is none, and what was printed."""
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
            reply = None, str(error) or type(error).__name__
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        pickle.dump(reply, replies)
        replies.flush()
