"""Child processes, in which a backend can crash or hang without ending the whole run."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from depute.plugins.conformance.target import Failure

# The child receives this process's sys.path first, because unpickling imports modules.
_BOOT = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
function, arguments = pickle.load(sys.stdin.buffer)
function(*arguments)
"""
_SHOWN_OUTPUT = 300


class ProcessLost(Failure):
    """The process crashed or hung."""


class Child:
    """A new Python process that calls `function(connection, *arguments)`.

    With `leader`, it starts a process group, and `close` also kills the processes that it started.
    """

    def __init__(
        self, function: Callable[..., None], *arguments: Any, leader: bool, **environment: str
    ) -> None:
        self._leader = leader
        self.connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOT],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                env=os.environ | environment,
                start_new_session=leader,
                **_inheriting(theirs.fileno()),
            )
            call = _connected, (function, type(theirs), theirs.fileno(), *arguments)
        assert self.process.stdin
        with self.process.stdin as stream:
            stream.write(pickle.dumps(sys.path) + pickle.dumps(call))

    def receive(self, timeout: float | None = None) -> Any:
        """Return the next message. Raises ProcessLost on a timeout, or if the process has ended."""
        if not self.connection.poll(timeout):
            raise self.lost(f"hung: it gave no answer in {timeout:g} s")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            raise self.lost(describe_exit(self.process.wait())) from None

    def lost(self, how: str) -> ProcessLost:
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _SHOWN_OUTPUT, 0))
        last = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return ProcessLost(f"the process {how}" + (f"; it last printed: {last}" if last else ""))

    def forget_output(self) -> None:
        self._output.truncate(0)

    def close(self) -> None:
        if sys.platform != "win32" and self._leader and self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        self.connection.close()
        self._output.close()


def _inheriting(descriptor: int) -> dict[str, Any]:
    """Return Popen's arguments for the child to inherit `descriptor`, a handle on Windows."""
    if sys.platform == "win32":
        os.set_handle_inheritable(descriptor, True)
        attributes = {"handle_list": [descriptor]}
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList=attributes)}
    return {"pass_fds": [descriptor]}


def _connected(function: Callable[..., None], kind: type, descriptor: int, *arguments: Any) -> None:
    if sys.platform == "win32":
        os.set_handle_inheritable(descriptor, False)
    else:
        os.set_inheritable(descriptor, False)
    function(kind(descriptor), *arguments)


def describe_exit(code: int) -> str:
    if code < 0:
        return f"crashed with signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new Python process that has a different PYTHONHASHSEED."""
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    child = Child(_reply, function, *arguments, leader=False, PYTHONHASHSEED=seed)
    with contextlib.closing(child):
        result, error = child.receive()
    if error:
        raise Failure(f"in a new process, {error}")
    return result


def _reply(connection: Connection, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        connection.send((function(*arguments), None))
    except Exception as error:
        connection.send((None, f"{type(error).__name__}: {error}"))
