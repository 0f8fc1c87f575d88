"""Bundles a case's inputs, outputs and error bounds in its .pte file, for `depute-run --verify`."""

import torch

from depute.devtools.bundled import add_test
from depute.errors import Unsupported
from depute.format import pte
from depute.plugins.conformance.cases import Case
from depute.plugins.conformance.device import SavedCase
from depute.plugins.conformance.results import Outcome
from depute.plugins.conformance.trial import Trial, excuse_for
from depute.plugins.hookspecs import DEVIATIONS
from depute.verify.magnitudes import finite_magnitudes
from depute.verify.tolerance import as_real


def with_tests(trial: Trial, case: Case) -> SavedCase:
    contents, bound, excuses = pte.parse(memoryview(trial.buffer)), trial.bound(), []
    is_relaxed = False
    for inputs in trial.runs:
        expected = bound.expected(inputs)
        excuses.append(excuse_for(trial.target, inputs, expected))
        outputs = expected[: len(expected) - len(inputs)]
        if trial.is_coarse and any(output.coarse for output in outputs):
            outputs, is_relaxed = [output.relaxed() for output in outputs], True
        if not all(torch.is_tensor(output.value) for output in outputs):
            raise Unsupported("a saved test holds only tensors")
        limits = [
            [(x.value, x.tolerance * _peak(x.value), 0.0)]
            + [(limit.reference, limit.absolute, limit.noise) for limit in x.limits]
            for x in outputs
        ]
        add_test(contents, "forward", inputs, [x.value for x in outputs], 0.0, 0.0, limits)
    if_right: tuple[Outcome, str] = "passed", ""
    if is_relaxed:
        if_right = "deviated", DEVIATIONS["coarse-rounding"]
    elif trial.fallback and not case.is_graph:
        if_right = "declined", trial.fallback
    return SavedCase(
        b"".join(pte.serialize(contents)),
        if_right,
        max(excuse.refused for excuse in excuses),
        max(excuse.deviation for excuse in excuses),
    )


def _peak(value: torch.Tensor) -> float:
    """The largest finite magnitude, which scales the tolerance. It is 0 for an integer tensor."""
    real = as_real(value)
    return float(finite_magnitudes(real).max()) if real.is_floating_point() and real.numel() else 0
