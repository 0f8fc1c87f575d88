"""A long-lived process that runs conformance cases, and is restarted if a backend crashes it."""

import contextlib
import functools
import gc
import os
import re
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import depute
from depute.errors import Unsupported
from depute.plugins import BackendInfo
from depute.plugins.conformance.cases import Case, all_cases
from depute.plugins.conformance.device import SavedCase
from depute.plugins.conformance.graphs import Graph
from depute.plugins.conformance.processes import Child, ProcessLost, describe_exit
from depute.plugins.conformance.results import Outcome
from depute.plugins.conformance.suite import Survey
from depute.plugins.conformance.target import Deviated, Failure, Refused, Target, unpack

# The time allowed for the process to start and import torch. No case's timeout includes it.
_START_SECONDS = 600


class Worker:
    """The parent's handle on the worker process.

    The process sends (kind, value) pairs, whose kind is "ready", "answer", "error" or "died".
    """

    def __init__(self, target: Target) -> None:
        self._packed = target.pack()
        self._child: Child | None = None
        self._ready = False

    def call(self, method: str, *arguments: Any, timeout: float) -> Any:
        """Call a method of the process's `Session`. Raises ProcessLost on a crash or a hang."""
        if self._child is None:
            # The hash seed is fixed to make runs reproducible.
            settings = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "1"}
            self._child = Child(_serve, self._packed, leader=True, **settings)
        if not self._ready:
            self._receive(self._child, _START_SECONDS)
        self._child.forget_output()
        with contextlib.suppress(ConnectionError):  # `_receive` reports how the child ended.
            self._child.connection.send((method, arguments))
        return self._receive(self._child, timeout)

    def _receive(self, child: Child, timeout: float) -> Any:
        try:
            kind, value = child.receive(timeout)
        except ProcessLost:
            self.close()
            raise
        self._ready = kind != "died"
        if kind == "died":
            raise child.lost(describe_exit(value))
        if kind == "error":
            raise depute.BackendError(value)
        return value

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child, self._ready = None, False


def _serve(connection: Connection, packed: bytes) -> None:
    """Run the worker. It warms torch up and then forks, so a restart takes only milliseconds."""
    import torch

    from depute.compiler.capture.torch_export import trace

    model, runs, _ = all_cases()["relu/1"].build()
    depute.to_edge(trace(model, runs[0], None, None))
    gc.freeze()
    # Apple's frameworks do not survive a fork. Nor does CUDA, which the tracing above initializes
    # if the machine has a GPU.
    can_fork = sys.platform == "linux" and not torch.accelerator.is_available()
    # The parent stays in this loop, forking a new child whenever one dies.
    while can_fork and (pid := os.fork()):
        connection.send(("died", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    connection.send(("ready", None))
    session = functools.cache(lambda: Session(unpack(packed)))
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            os._exit(0)
        try:
            answer = getattr(session(), method)(*arguments)
        except Exception as error:
            connection.send(("error", f"{type(error).__name__}: {error}"))
        else:
            connection.send(("answer", answer))


class Session:
    """Runs cases in this process."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def absent(self) -> str | None:
        """Return why the backend cannot run here, or None."""
        from depute.runtime.adapter import native_plugin, unavailable

        info = self.target.info
        if (why := unavailable(info)) is not None:
            return why
        try:
            self.target.partitioner()
            if info.backend is None and info.library is None:
                return "it has no run-time half here"
            plugin = native_plugin(info)
        except depute.BackendError as error:
            # A plugin that fails to load is broken rather than absent, unless it lacks its SDK.
            if not _lacks_sdk(error, info):
                raise
            return str(error)
        try:
            plugin.check_available()
        except depute.BackendError as error:
            return str(error)
        return None

    def survey(self) -> Survey:
        from depute.plugins.conformance.rules import RULES

        rules = {name: (rule.__doc__ or "").split("\n")[0] for name, rule in RULES.items()}
        return Survey(rules, self.target.schemes(), [*self.target.partitioner().variants()])

    def graph(self, template: Case) -> Graph:
        from depute.plugins.conformance.generator import generate

        return generate(int(template.name.removeprefix("graph/")), template)

    def outcome(self, case: Case | str) -> tuple[Outcome, str]:
        """Run a case, or the contract rule of this name."""
        return _outcome_of(self.check_rule if isinstance(case, str) else self._check, case)

    def saved(self, case: Case) -> tuple[Outcome, str] | SavedCase:
        """Export a case with its test bundled. If export is declined or fails, give the outcome."""
        from depute.plugins.conformance import saving, trial

        found = []

        def save(case: Case) -> None:
            with trial.failing_on_error():
                found.append(saving.with_tests(self._prepare(case), case))

        outcome = _outcome_of(save, case)
        return found[0] if found else outcome

    def check_rule(self, name: str) -> None:
        from depute.plugins.conformance import rules, trial

        with trial.failing_on_error():
            rules.apply(name, self._models)

    def _check(self, case: Case) -> None:
        from depute.plugins.conformance import trial

        with trial.failing_on_error():
            (prepared := self._prepare(case)).verify()
        # A CPU fallback counts as declining the case, except in a random graph, which is meant to
        # mix the backend's ops with the CPU's.
        if prepared.fallback and not case.is_graph:
            raise Unsupported(prepared.fallback)

    def _prepare(self, case: Case) -> Any:
        from depute.plugins.conformance import trial

        model, runs, settings = case.build()
        return trial.prepare(self.target, model, runs, **settings)

    @functools.cached_property
    def _models(self) -> Any:
        from depute.plugins.conformance.rules import RuleModels

        return RuleModels(self.target)


def _lacks_sdk(error: depute.BackendError, info: BackendInfo) -> bool:
    """Whether a plugin failed to load for want of a package or a library that is not its own."""
    if isinstance(cause := error.__cause__, ModuleNotFoundError):
        parts = (info.backend, info.partitioner)
        own = {re.split("[.:]", part)[0] for part in parts if isinstance(part, str)}
        return str(cause.name).partition(".")[0] not in own
    # The dynamic loader gives no error code for a missing dependency, so match its message.
    is_built = info.library is None or os.path.exists(info.library_path())
    return is_built and bool(re.search("cannot open shared object|Library not loaded", str(error)))


def _outcome_of(check: Callable[[Any], None], case: Any) -> tuple[Outcome, str]:
    try:
        check(case)
    except Refused as why:
        return "refused", str(why)
    except Deviated as why:
        return "deviated", str(why)
    except Unsupported as why:
        return "declined", str(why)
    except Failure as why:
        return "failed", str(why)
    return "passed", ""
