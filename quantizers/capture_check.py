"""Checks, for `quantize`, that the graph to be quantized still matches the user's model.

After quantization, a fault in the graph would be hidden by the quantization noise.
"""

from collections.abc import Callable, Iterator
from typing import Any

from torch.export import ExportedProgram

from depute._torch import pytree
from depute.compiler.capture.bounds import dynamic_sizes
from depute.compiler.passes.normalize import import_programs
from depute.errors import ExportError
from depute.report import Agreement
from depute.verify.capture import CaptureCheck, GraphFails, rewriting_stages, tracing_stages
from depute.verify.check import describe_model
from depute.verify.reference import Answer, Reference
from depute.verify.replays import Replays
from depute.verify.results import results_of
from depute.verify.tolerance import FP32, compare
from depute.verify.trials import Kind, Trial, plan_trials


def check_prepared(
    reference: Reference,
    example: list[Any],
    run: Callable[[list[Any]], Any],
    trace_prepared: Callable[[], ExportedProgram],
) -> tuple[Agreement, Answer]:
    """Return how closely the graph matches, and the model's outputs on the example.

    `run` calls the prepared graph, with no quantization, on flat inputs. Raises AccuracyError if
    the graph does not match the model.
    """
    is_dynamic = dynamic_sizes(reference.programs["forward"].graph)
    methods = import_programs(reference.programs) if is_dynamic else {}
    trials = plan_trials({"forward": example}, methods, bool(reference.initial))
    expected = reference.answers(trials, [])
    errors = _plain_errors(expected, run)
    if errors is None:
        errors = list(_judged_errors(reference, expected, trace_prepared()))
    model = describe_model(reference.models["forward"])
    return Agreement("forward", model, max(errors), len(errors)), expected[trials[0]]


def _plain_errors(expected: dict[Trial, Answer], run: Callable[[Any], Any]) -> list[float] | None:
    """Each run's error, or None if any exceeds the fp32 tolerance. This path needs no tracing."""
    errors = []
    for trial, answer in expected.items():
        try:
            pairs = zip(pytree.tree_leaves(run(trial.inputs)), answer, strict=True)
            found = [compare(got, want, FP32, local=True) for got, want in pairs]
        except (RuntimeError, IndexError, ValueError, AssertionError):
            return None
        if any(difference.problem for difference in found):
            return None
        errors.append(max((difference.error for difference in found), default=0.0))
    return errors


def _judged_errors(
    reference: Reference, expected: dict[Trial, Answer], prepared: ExportedProgram
) -> Iterator[float]:
    methods = import_programs({"forward": prepared})

    def stages() -> Iterator[tuple[str, Any]]:
        yield from tracing_stages(reference)
        yield from rewriting_stages(reference.programs)
        yield "batch-norm folding", methods

    replays = Replays(methods.copy, list(expected))
    check = CaptureCheck(reference, replays, results_of(methods), stages)
    for trial, answer in expected.items():
        try:
            yield check.check(trial, answer)
        except GraphFails as why:
            if trial.kind is not Kind.SIZE_ONE:
                raise ExportError(f"the captured graph fails on {trial}: {why}") from why
            return
