"""A long-lived process that runs cases, and is replaced when a backend takes it down."""

import contextlib
import functools
import gc
import os
import sys
from multiprocessing.connection import Connection
from typing import Any

import depute
from depute.errors import Unsupported
from depute.plugins.conformance.cases import all_cases
from depute.plugins.conformance.processes import Child, Lost, ending
from depute.plugins.conformance.results import Outcome
from depute.plugins.conformance.target import Failure, Target, unpack

# Importing torch and a vendor's SDK is no part of a case's time.
_START_SECONDS = 600


class Worker:
    """The kit's end. The other sends a kind, "ready", "answer", "error" or "died", and a value."""

    def __init__(self, target: Target) -> None:
        self._packed = target.pack()
        self._child: Child | None = None
        self._ready = False

    def ask(self, question: str, timeout: float) -> Any:
        """Raises Lost if the process crashes or hangs. The next question starts another."""
        if self._child is None:
            # The hash seed is fixed so that a run repeats.
            settings = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "1"}
            self._child = Child(_serve, self._packed, leader=True, **settings)
        if not self._ready:
            self._receive(self._child, _START_SECONDS)
        self._child.forget_output()
        with contextlib.suppress(ConnectionError):  # Receiving then tells how it ended.
            self._child.connection.send(question)
        return self._receive(self._child, timeout)

    def _receive(self, child: Child, timeout: float) -> Any:
        try:
            kind, value = child.receive(timeout)
        except Lost:
            self.close()
            raise
        self._ready = kind != "died"
        if kind == "died":
            raise child.lost(ending(value))
        if kind == "error":
            raise depute.BackendError(value)
        return value

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child, self._ready = None, False


def _serve(connection: Connection, packed: bytes) -> None:
    """Load torch once, and then fork, so that a crash costs milliseconds and not seconds."""
    from depute.compiler.capture.torch_export import trace

    model, runs, _ = all_cases()["relu/1"].build()
    depute.to_edge(trace(model, runs[0], None, None))
    gc.freeze()
    # Apple's frameworks do not survive a fork.
    while sys.platform == "linux" and (pid := os.fork()):
        connection.send(("died", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    connection.send(("ready", None))
    session = functools.cache(lambda: Session(unpack(packed)))
    while True:
        try:
            question = connection.recv()
        except EOFError:
            os._exit(0)
        try:
            answer = session().survey() if question == "survey" else session().outcome(question)
        except Exception as error:
            connection.send(("error", f"{type(error).__name__}: {error}"))
        else:
            connection.send(("answer", answer))


class Session:
    """Runs cases in this process."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def survey(self) -> tuple[str | None, dict[str, str]]:
        """Why the backend cannot run here, if so, and each rule's description."""
        from depute.plugins.conformance.rules import RULES
        from depute.runtime.adapter import native_plugin, unavailable

        info = self.target.info
        absent = unavailable(info)
        if absent is None and info.backend is None and info.library is None:
            absent = "it has no run-time half here"
        elif absent is None:
            # A plugin that does not load is broken, not absent.
            plugin = native_plugin(info)
            try:
                plugin.check_available()
            except depute.BackendError as why:
                absent = str(why)
        self.target.partitioner()
        return absent, {name: (rule.__doc__ or "").split("\n")[0] for name, rule in RULES.items()}

    def outcome(self, name: str) -> tuple[Outcome, str]:
        try:
            self.check(name)
        except Unsupported as why:
            return "declined", str(why)
        except Failure as why:
            return "failed", str(why)
        return "passed", ""

    def check(self, name: str) -> None:
        from depute.plugins.conformance import rules, trial

        if name in rules.RULES:
            with trial.failing_on_error():
                rules.apply(name, self._subjects)
        else:
            model, runs, settings = all_cases()[name].build()
            trial.check(self.target, model, runs, **settings)

    @functools.cached_property
    def _subjects(self) -> Any:
        from depute.plugins.conformance.rules import Subjects

        return Subjects(self.target)
