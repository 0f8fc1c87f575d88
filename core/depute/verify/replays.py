"""Runs the compiler's graph in PyTorch, and measures its sensitivity to rounding.

A trial is one call of a method, with the inputs that the accuracy checks use.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from depute.compiler.ir.delegate import all_nodes
from depute.compiler.ir.interpreter import Interpreter
from depute.compiler.ir.method import Method
from depute.graph.nodes import state_of
from depute.verify.reference import seeded
from depute.verify.results import Result
from depute.verify.rounding import Jitter, Tipped
from depute.verify.tolerance import (
    Difference,
    absolute_errors,
    as_real,
    compare,
    form_problem,
    is_numeric,
)
from depute.verify.trials import Trial

_JITTERED_RUNS = 4
# A jittered run adds random rounding errors to each op. A real error may be up to this many times
# the largest error that such runs show.
_MARGIN = 2


class Replays:
    """Caches the graph's results for each trial. `methods` builds the graphs on first use."""

    def __init__(self, methods: Callable[[], Mapping[str, Method]], trials: Sequence[Trial]):
        self.methods, self.trials = functools.cache(methods), list(trials)
        self._runs: dict[Any, tuple[Interpreter, dict[Trial, list[Any]]]] = {}

    @functools.cached_property
    def has_state(self) -> bool:
        return any(state_of(n) for m in self.methods().values() for n in all_nodes(m.graph))

    def history(self, trial: Trial) -> list[Trial]:
        """The trials needed to reproduce `trial`. With state, these include all earlier ones."""
        return self.trials[: self.trials.index(trial) + 1] if self.has_state else [trial]

    def answer(self, trial: Trial, way: type[Interpreter] = Interpreter, *settings: Any) -> Any:
        """A trial's results from the interpreter `way(*settings)`."""
        if (way, settings) not in self._runs:
            self._runs[way, settings] = way(*settings), {}
        interpreter, known = self._runs[way, settings]
        for each in self.history(trial):
            if each not in known:
                known[each] = self.run(interpreter, each)
        return known[trial]

    def run(self, interpreter: Interpreter, trial: Trial) -> list[Any]:
        with seeded():
            return interpreter.run(self.methods()[trial.method].graph, trial.inputs)

    def _variant(self, trial: Trial, index: int, *way: Any) -> Any:
        """A result of a perturbed run, or None if that failed or gave it another shape."""
        try:
            value = self.answer(trial, *way)[index]
        except (RuntimeError, IndexError, AssertionError):
            return None
        return None if form_problem(value, self.answer(trial)[index]) else value

    def slack(self, trial: Trial, index: int, tolerance: float) -> torch.Tensor:
        """How far each element of a result moves if near-ties, as in argmax, fall the other way."""
        plain = as_real(self.answer(trial)[index])
        slack = torch.zeros(plain.shape, dtype=torch.float64)
        for settings in ((1, 0), (-1, 0), (1, 1), (-1, 1)):
            if (tipped := self._variant(trial, index, Tipped, tolerance, *settings)) is not None:
                slack = slack.maximum(absolute_errors(as_real(tipped), plain).nan_to_num(0, 0))
        return slack

    def judge(
        self, got: Any, want: Any, trial: Trial, index: int, result: Result, tolerance: float
    ) -> Difference:
        """Compare two answers that may differ only by rounding in the graph's own dtypes.

        The graph only tells how much it amplifies rounding errors. It never supplies the expected
        value, so a wrong graph cannot pass by agreeing with itself.
        """
        found = compare(got, want, tolerance, local=True)
        if not found.problem or form_problem(got, want) or not is_numeric(want):
            return found
        plain, slack = self.answer(trial)[index], None
        if form_problem(plain, want):
            return found
        if result.discontinuous:
            slack = self.slack(trial, index, max(tolerance, result.own_epsilon))
            if not (found := compare(got, want, tolerance, local=True, slack=slack)).problem:
                return found
        # In fp32, amplification never excuses an error above `tolerance` times the peak.
        if not result.own_epsilon and compare(got, want, tolerance, slack=slack).problem:
            return found
        for seed in range(_JITTERED_RUNS):
            if (jittered := self._variant(trial, index, Jitter, seed)) is not None:
                noise = compare(jittered, plain, 0, local=True).error
                if found.error <= _MARGIN * noise < math.inf and _as_few_flips(
                    (got, want), (jittered, plain)
                ):
                    return Difference(found.error)
        return found


def _as_few_flips(actual: tuple[Any, Any], expected: tuple[Any, Any]) -> bool:
    """For integer results, whether about as few elements differ as rounding alone would change."""
    if as_real(actual[1]).is_floating_point():
        return True
    own, usual = (int((as_real(a) != as_real(b)).sum()) for a, b in (actual, expected))
    return own <= _MARGIN * usual
