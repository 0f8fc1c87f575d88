"""Sends each selected case to the worker process, and collects the results or the saved files."""

import contextlib
import dataclasses
import os
import pickle
from collections.abc import Callable, Iterable
from importlib import metadata
from typing import Any

from depute.errors import BackendError, InputError
from depute.plugins.conformance import device, suite
from depute.plugins.conformance.cases import Case
from depute.plugins.conformance.graphs import shrink
from depute.plugins.conformance.processes import ProcessLost
from depute.plugins.conformance.results import Result, Results
from depute.plugins.conformance.target import Target
from depute.plugins.conformance.worker import Worker
from depute.plugins.options import VARIABLE, from_command_line

_CASE_SECONDS, _SLOW_CASE_SECONDS = 60, 600
_GRAPHS, _SLOW_GRAPHS = 500, 100
# One fault often fails many graphs, so only the first few are shrunk.
_MOST_SHRUNK = 10


class Runner(contextlib.AbstractContextManager["Runner"]):
    def __init__(
        self,
        target: Target,
        timeout: float | None,
        progress: Callable[[Result, int, int], None] | None,
    ) -> None:
        self.target, self.info, self.progress = target, target.info, progress
        usual = _SLOW_CASE_SECONDS if self.info.slow else _CASE_SECONDS
        self.timeout = usual if timeout is None else timeout
        if not 0 < self.timeout < 1e6:
            raise InputError(
                f"the timeout is {timeout}, but seconds between 0 and a million are needed"
            )
        self.worker = Worker(target)
        self.shrunk = 0

    def __exit__(self, *_: object) -> None:
        self.worker.close()

    def run(self, only: str | Iterable[str], graphs: int | None, variant: str) -> Results:
        results = Results(self.info.name, self.info.level, absent=self._ask("absent"))
        if results.absent is not None:
            return results
        survey, cases = self._plan(graphs, variant)
        names = suite.select([*cases, *survey.rules], only)
        for name in names:
            if name in cases:
                results.cases.append(self._run_case(cases[name]))
            else:
                # Checking a rule of the plugin contract takes several models, so it gets more time.
                outcome, reason = self._call("outcome", name, patience=5)
                script = _script(self.target, name, None, reason) if outcome == "failed" else ""
                results.cases.append(Result(name, outcome, reason, "", survey.rules[name], script))
            if self.progress:
                self.progress(results.cases[-1], len(results.cases), len(names))
        return results

    def describe(
        self, only: str | Iterable[str], graphs: int | None, variant: str
    ) -> dict[str, str]:
        survey, cases = self._plan(graphs, variant)
        described = {n: "a random graph" if c.is_graph else c.description for n, c in cases.items()}
        described |= survey.rules
        return {name: described[name] for name in suite.select([*described], only)}

    def save(
        self,
        folder: str | os.PathLike[str],
        only: str | Iterable[str],
        graphs: int | None,
        variant: str,
    ) -> int:
        cases = suite.cases_for(self._survey(variant), self._graph_count(graphs), variant, False)
        names = suite.select([*cases], only)
        writer = device.FolderWriter(folder, self.info.name, self.timeout)
        for done, name in enumerate(names, 1):
            case = cases[name]
            case = self._graph(case).case() if case.is_graph else case
            saved = self._call("saved", case)
            if isinstance(saved, device.SavedCase):
                script = _script(self.target, name, case, "its test, on the device")
                result = dataclasses.replace(self._result(case, *saved.if_right), script=script)
                writer.add(result, saved)
            else:
                writer.add(result := self._result(case, *saved), None)
            if self.progress:
                self.progress(result, done, len(names))
        return writer.finish()

    def _plan(self, graphs: int | None, variant: str) -> tuple[suite.Survey, dict[str, Case]]:
        survey = self._survey(variant)
        is_default = isinstance(self.target.backend, str) and not from_command_line("export")
        samples = is_default and not variant
        return survey, suite.cases_for(survey, self._graph_count(graphs), variant, samples)

    def _ask(self, question: str) -> Any:
        try:
            return self.worker.call(question, timeout=_SLOW_CASE_SECONDS)
        except (ProcessLost, BackendError) as why:
            message = f'the backend "{self.info.name}" does not start in a worker: {why}'
            raise BackendError(message) from None

    def _survey(self, variant: str) -> suite.Survey:
        name = self.info.name
        if variant and from_command_line("export"):
            raise InputError("a variant has export options of its own. Give one or the other")
        survey: suite.Survey = self._ask("survey")
        if variant and variant not in survey.variants:
            known = ", ".join(survey.variants) or "none"
            raise InputError(f'"{name}" has no variant {variant!r}. Besides its default: {known}')
        return survey

    def _graph_count(self, graphs: int | None) -> int:
        if graphs is not None and not 0 <= graphs <= 1_000_000:
            raise InputError(f"graphs is {graphs}, but a count from 0 to a million is needed")
        return (_SLOW_GRAPHS if self.info.slow else _GRAPHS) if graphs is None else graphs

    def _call(self, method: str, case: Case | str, patience: int = 1) -> Any:
        try:
            return self.worker.call(method, case, timeout=self.timeout * patience)
        except (ProcessLost, BackendError) as why:
            return "failed", str(why)

    def _graph(self, template: Case) -> Any:
        return self.worker.call("graph", template, timeout=_SLOW_CASE_SECONDS)

    def _failure_of(self, case: Case) -> str:
        outcome, reason = self._call("outcome", case)
        return str(reason) if outcome == "failed" else ""

    def _run_case(self, case: Case) -> Result:
        graph = self._graph(case) if case.is_graph else None
        case = graph.case() if graph else case
        outcome, reason = self._call("outcome", case)
        if graph and outcome == "failed" and self.shrunk < _MOST_SHRUNK:
            self.shrunk += 1
            graph, reason = shrink(graph, reason, self._failure_of)
            case = graph.case()
        return self._result(case, outcome, reason)

    def _result(self, case: Case, outcome: Any, reason: str) -> Result:
        script = _script(self.target, case.name, case, reason) if outcome == "failed" else ""
        return Result(case.name, outcome, reason, case.op, case.description, script)


def _script(target: Target, name: str, case: Case | None, reason: str) -> str:
    """Return a Python script that reproduces a failure."""

    def code(value: Any) -> str:
        return repr(value) if isinstance(value, str) else f"pickle.loads({pickle.dumps(value)!r})"

    lines = [f"# {line}" for line in f"{name} failed: {reason}".splitlines()]
    backend = code(target.backend)
    call = (
        f"check({backend}, model, runs, **settings" if case else f"check_rule({backend}, {name!r}"
    )
    call += f", quantizer={code(target.quantizer)})" if target.quantizer else ")"
    setup = []
    if not metadata.entry_points(group="depute", name=target.info.name):
        with contextlib.suppress(Exception):
            setup.append(f"depute.plugins.register({code(target.info)})")
    imports = ["import pickle"] if setup or "pickle" in call else []
    imports += ["import depute.plugins"] if setup else []
    if options := os.environ.get(VARIABLE):
        imports += ["import os"]
        setup.append(f"os.environ[{VARIABLE!r}] = {options!r}")
    lines += [*imports, "from depute.plugins import conformance", case.source() if case else ""]
    return "\n".join([*lines, *setup, f"conformance.{call}", ""])
