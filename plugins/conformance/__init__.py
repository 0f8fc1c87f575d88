"""The conformance suite, which checks any backend against PyTorch and the plugin contract."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from depute.errors import InputError, Unsupported
from depute.plugins.conformance.device import read, run_on_device
from depute.plugins.conformance.results import Result, Results
from depute.plugins.conformance.runner import Runner
from depute.plugins.conformance.target import Failure, Target
from depute.plugins.conformance.worker import Session
from depute.plugins.contract import Partitioner

__all__ = [
    "Failure", "Result", "Results", "check", "check_rule", "list_cases", "read", "run",
    "run_on_device", "save",
]  # fmt: skip


def run(
    backend: str | Partitioner,
    *,
    quantizer: Any = None,
    only: str | Iterable[str] = (),
    timeout: float | None = None,
    progress: Callable[[Result, int, int], None] | None = None,
    graphs: int | None = None,
    variant: str = "",
) -> Results:
    """Run the suite in a worker process on `backend`, a name or a partitioner, and return Results.

    `quantizer` replaces the backend's own. `only` selects cases by name or prefix, with wildcards:
    "conv2d", "model/mlp", "rule", "*/quantized". A case that takes over `timeout` seconds fails.
    `progress` is called with each Result, the number of cases done, and the total.

    `graphs` is the number of random graphs: by default 500, or 100 if the plugin declares itself
    `slow`. If `backend` is a name, a sample of the cases also runs on each of its other chips or
    precisions (`Partitioner.variants`). If `variant` names one of those, all the cases run on that
    one instead.
    """
    with Runner(Target(backend, quantizer), timeout, progress) as runner:
        return runner.run(only, graphs, variant)


def save(
    backend: str | Partitioner,
    folder: str | os.PathLike[str],
    *,
    quantizer: Any = None,
    only: str | Iterable[str] = (),
    timeout: float | None = None,
    progress: Callable[[Result, int, int], None] | None = None,
    graphs: int | None = None,
    variant: str = "",
) -> int:
    """Write each case into `folder` as a .pte file with its test inside, and return how many.

    The arguments are those of `run`. The backend need not be able to run on this machine. On the
    device, `depute-run --verify FOLDER` runs the files, and `read` then gives the Results.
    """
    with Runner(Target(backend, quantizer), timeout, progress) as runner:
        return runner.save(folder, only, graphs, variant)


def list_cases(
    backend: str | Partitioner,
    *,
    only: str | Iterable[str] = (),
    graphs: int | None = None,
    variant: str = "",
) -> dict[str, str]:
    """Return the description of each case that `run` would run with these arguments, by name."""
    with Runner(Target(backend), None, None) as runner:
        return runner.describe(only, graphs, variant)


def check(
    backend: str | Partitioner,
    model: Any,
    runs: Sequence[Sequence[Any]],
    *,
    dynamic_shapes: Any = None,
    quantized: bool = False,
    quantizer: Any = None,
    calibration: Sequence[Sequence[Any]] | None = None,
    scheme: str = "",
    variant: str = "",
    split: int = 0,
) -> None:
    """Check one nn.Module on `backend` with the suite's tolerances, in this process.

    `runs` holds tuples of inputs, of which the first is the export example. If `quantized`, the
    model is first quantized by `quantizer`, or by the backend's own in `scheme`, and calibrated on
    `calibration`, or else on `runs`. `variant` is one of `Partitioner.variants`. `split` is a seed
    with which to split the partitions at random.

    Raises Failure if the backend is wrong, and Unsupported if it does not take the whole model.
    """
    from depute.plugins.conformance import trial

    if not runs or not all(isinstance(inputs, (tuple, list)) for inputs in runs):
        raise InputError("runs must be a list of tuples of inputs, such as [(x,), (y,)]")
    settings = dynamic_shapes, quantized, calibration, scheme, variant, split
    with trial.failing_on_error():
        prepared = trial.prepare(Target(backend, quantizer), model, runs, *settings)
        prepared.verify()
    if prepared.fallback:
        raise Unsupported(prepared.fallback)


def check_rule(backend: str | Partitioner, rule: str, *, quantizer: Any = None) -> None:
    """Check one `rule`, such as "rule/no-leak", in this process. Raises as `check` does."""
    from depute.plugins.conformance.rules import RULES

    if rule not in RULES:
        raise InputError(f"there is no rule {rule!r}, only {', '.join(RULES)}")
    Session(Target(backend, quantizer)).check_rule(rule)
