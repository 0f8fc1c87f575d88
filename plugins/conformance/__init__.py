"""The conformance suite, which checks any backend against PyTorch and the plugin contract."""

import contextlib
import fnmatch
import pickle
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from typing import Any

from depute.errors import BackendError, InputError
from depute.plugins.conformance.cases import all_cases
from depute.plugins.conformance.processes import ProcessLost
from depute.plugins.conformance.results import Result, Results
from depute.plugins.conformance.target import Failure, Target
from depute.plugins.conformance.worker import Session, Worker
from depute.plugins.contract import Partitioner

__all__ = ["Failure", "Result", "Results", "check", "check_rule", "run"]

_CASE_SECONDS, _SLOW_CASE_SECONDS = 60, 600


def run(
    backend: str | Partitioner,
    *,
    quantizer: Any = None,
    only: str | Iterable[str] = (),
    timeout: float | None = None,
    progress: Callable[[Result, int, int], None] | None = None,
) -> Results:
    """Run the suite in a worker process on `backend`, a name or a partitioner, and return Results.

    `quantizer` replaces the backend's own. `only` selects cases by name or prefix, with wildcards:
    "conv2d", "model/mlp", "rule", "*/quantized". A case that takes over `timeout` seconds fails.
    `progress` is called with each Result, the number of cases done, and the total.
    """
    target = Target(backend, quantizer)
    info = target.info
    if timeout is None:
        timeout = _SLOW_CASE_SECONDS if info.slow else _CASE_SECONDS
    if not 0 < timeout < 1e6:
        raise InputError(
            f"the timeout is {timeout}, but seconds between 0 and a million are needed"
        )
    with contextlib.closing(Worker(target)) as worker:
        absent, rules = _survey(worker, info.name)
        results = Results(info.name, info.level, absent=absent)
        names = _select([*all_cases(), *rules], [only] if isinstance(only, str) else list(only))
        for name in names if absent is None else ():
            try:
                # A rule exports and runs several models, so it gets more time.
                outcome, reason = worker.ask(name, timeout * (5 if name in rules else 1))
            except (ProcessLost, BackendError) as why:
                outcome, reason = "failed", str(why)
            case = all_cases().get(name)
            op, description = (case.op, case.description) if case else ("", rules[name])
            script = _script(target, name, reason) if outcome == "failed" else ""
            results.cases.append(Result(name, outcome, reason, op, description, script))
            if progress:
                progress(results.cases[-1], len(results.cases), len(names))
    return results


def check(
    backend: str | Partitioner,
    model: Any,
    runs: Sequence[Sequence[Any]],
    *,
    dynamic_shapes: Any = None,
    quantized: bool = False,
    quantizer: Any = None,
) -> None:
    """Check one nn.Module on `backend` with the suite's tolerances, in this process.

    `runs` holds tuples of inputs, of which the first is the export example. If `quantized`, the
    model is first quantized by `quantizer` or the backend's own. Raises Failure if the backend is
    wrong, and Unsupported if it does not take the whole model.
    """
    from depute.plugins.conformance import trial

    if not runs or not all(isinstance(inputs, (tuple, list)) for inputs in runs):
        raise InputError("runs must be a list of tuples of inputs, such as [(x,), (y,)]")
    target = Target(backend, quantizer)
    trial.check(target, model, runs, dynamic_shapes=dynamic_shapes, quantized=quantized)


def check_rule(backend: str | Partitioner, rule: str, *, quantizer: Any = None) -> None:
    """Check one `rule`, such as "rule/no-leak", in this process. Raises as `check` does."""
    from depute.plugins.conformance.rules import RULES

    if rule not in RULES:
        raise InputError(f"there is no rule {rule!r}, only {', '.join(RULES)}")
    Session(Target(backend, quantizer)).check(rule)


def _survey(worker: Worker, name: str) -> tuple[str | None, dict[str, str]]:
    try:
        return worker.ask(None, _SLOW_CASE_SECONDS)
    except (ProcessLost, BackendError) as why:
        raise BackendError(f'the backend "{name}" does not start in a worker: {why}') from None


def _select(names: list[str], patterns: list[str]) -> list[str]:
    chosen = set()
    for pattern in patterns:
        start = pattern.removeprefix("aten.").rstrip("/")
        found = fnmatch.filter(names, start) + fnmatch.filter(names, f"{start}/*")
        if not found:
            raise InputError(
                f'no case matches "{pattern}". Give an op or a name, such as "conv2d", "add/2", '
                '"model", "rule/no-leak" or "*/quantized"'
            )
        chosen.update(found)
    return [name for name in names if name in chosen or not patterns]


def _script(target: Target, name: str, reason: str) -> str:
    def code(value: Any) -> str:
        return repr(value) if isinstance(value, str) else f"pickle.loads({pickle.dumps(value)!r})"

    lines = [f"# {line}" for line in f"{name} failed: {reason}".splitlines()]
    case, backend = all_cases().get(name), code(target.backend)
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
    lines += [*imports, "from depute.plugins import conformance", case.source() if case else ""]
    return "\n".join([*lines, *setup, f"conformance.{call}", ""])
