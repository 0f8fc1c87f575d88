"""The lowering check: compares the exported file with its graph, run in PyTorch.

The graph runs in the same precision as the file, so a loss from fp16 or quantization passes.
"""

from collections.abc import Collection, Mapping
from typing import Any

import torch

from depute.compiler.ir.delegate import delegates_of
from depute.compiler.ir.interpreter import Interpreter
from depute.compiler.ir.method import Method
from depute.format import pte
from depute.plugins import BackendInfo
from depute.program import Program, view_of
from depute.runtime.adapter import why_not_runnable
from depute.runtime.module import Module, load
from depute.verify.capture import random_difference
from depute.verify.divergence import find_cause
from depute.verify.failure import failure
from depute.verify.magnitudes import masked
from depute.verify.replays import Replays
from depute.verify.results import Result
from depute.verify.rounding import OTHER_TIES, Fp16, OtherTies, Precise
from depute.verify.tolerance import (
    FP32,
    Difference,
    as_real,
    compare,
    compare_noise,
    form_problem,
)
from depute.verify.trials import Trial


def backends_of(method: Method) -> dict[str, BackendInfo]:
    return {delegate.plugin.name: delegate.plugin for delegate in delegates_of(method.graph)}


def why_unchecked(backend: BackendInfo) -> str | None:
    if backend.slow:
        return "runs only on a slow emulator here"
    why = why_not_runnable(backend)
    return why and f"cannot run here ({why})"


def load_without(program: Program, left_out: Collection[str]) -> Module:
    """Load the file without some methods, since one missing backend would fail the whole load."""
    if not left_out:
        return load(view_of(program), verify=False)
    contents = pte.parse(view_of(program))
    own = pte.read_metadata(contents)
    contents.plans = [plan for plan in contents.plans if plan.name not in left_out]
    pte.write_metadata(contents, [m for m in own.methods if m.name not in left_out] if own else [])
    return load(b"".join(pte.serialize(contents)), verify=False)


class LoweringCheck:
    def __init__(
        self, program: Program, replays: Replays, results: Mapping[str, list[Result]]
    ) -> None:
        self.program, self.replays, self.results = program, replays, results

    def check(self, trial: Trial, ours: list[Any]) -> float:
        """Returns the largest error of the file's results, or raises AccuracyError."""
        methods = self.replays.methods().values()
        tolerance = max([FP32, *(b.tolerance for m in methods for b in backends_of(m).values())])
        results, errors = self.results[trial.method], [0.0]
        if len(ours) != len(results):
            message = f"{trial.method} gives {len(ours)} results in the file, not {len(results)}"
            raise failure("lowering", "writer", f"{message}. Please report it.")
        for index, result in enumerate(results):
            difference = self._difference(ours[index], trial, index, tolerance)
            if difference.problem:
                stage, cause = find_cause(self.program, self.replays, trial, ours, tolerance)
                raise failure(
                    "lowering",
                    stage,
                    f"{trial.method}: {result.name} is wrong in run "
                    f"{self.replays.trials.index(trial) + 1}, on {trial}: {difference.problem}.\n"
                    f"{cause}",
                )
            errors.append(difference.error)
        return max(errors)

    def _difference(self, got: Any, trial: Trial, index: int, tolerance: float) -> Difference:
        replays, result = self.replays, self.results[trial.method][index]
        want = replays.answer(trial, Fp16 if result.fp16 else Interpreter)[index]
        if result.random:
            return random_difference(got, want, result)
        if not result.epsilon:
            return replays.judge(got, want, trial, index, result, tolerance)
        if form_problem(got, want) or not torch.is_tensor(want) or not want.numel():
            return compare(got, want, tolerance)
        got = as_real(got) if want.is_complex() else torch.as_tensor(got)
        # Integers rounded from floats carry the floats' noise, so compare them as floats.
        is_number = result.rounded and not result.selected and want.dtype != torch.bool
        convert = (lambda x: as_real(x).float()) if is_number or want.is_complex() else as_real
        got, want = convert(got), convert(want)
        if result.fp16 and want.is_floating_point():
            # In fp16 a mask such as -1e9 becomes -inf or -65504, which masks just as well.
            got = got.where(~(masked(want) & (got < -6e4)), want)
        others = None
        if result.quantized:
            others = (
                convert(replays.answer(trial, OtherTies, n)[index]) for n in range(OTHER_TIES)
            )
        found = compare_noise(
            got,
            want,
            tolerance,
            result.epsilon,
            lambda: convert(replays.answer(trial, Precise)[index]),
            others,
            local=True,
        )
        if found.problem and result.discontinuous:
            slack = replays.slack(trial, index, 4 * result.epsilon)
            if slack.shape == want.shape:
                tipped = compare(got, want, 4 * result.epsilon, local=True, slack=slack)
                if not tipped.problem and (is_number or not want.is_floating_point()):
                    return tipped
        return found
