"""Finds two effects of a call that tracing cannot record.

A model may draw from Python's or NumPy's random generator, or assign to a dict or a list that it is
given. Both are often harmless, so the model is called again to see whether its answer changes.
"""

import contextlib
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from depute._torch import pytree
from depute.compiler.ir.interpreter import copies
from depute.verify.failure import REMEDY, failure
from depute.verify.tolerance import FP32, compare
from depute.verify.trials import Trial

# Calls the model from its initial state with (args, kwargs), and returns its flattened outputs.
Call = Callable[[Any], list[Any]]

# A branch that is taken once in 20 calls is missed with a chance of under 4%.
_DRAWS = 64


def generator_states() -> bytes:
    """A value that changes whenever Python's or NumPy's global generator is used."""
    return pickle.dumps((random.getstate(), np.random.get_state()))


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _problem(results: list[Any], expected: list[Any]) -> str:
    pairs = zip(results, expected, strict=False)
    problems = (compare(got, want, FP32, local=True).problem for got, want in pairs)
    return next(filter(None, problems), "").replace("PyTorch gives", "another call gave")


def refuse_python_randomness(call: Call, trial: Trial, spec: Any) -> None:
    """Raise AccuracyError if a draw from `random` or `numpy.random` can change the answer."""
    first = None
    for seed in range(_DRAWS):
        with _seeded(seed):
            results = copies(call(pytree.tree_unflatten(copies(trial.inputs), spec)))
        if problem := _problem(results, first := first or results):
            raise failure(
                "capture",
                "torch.export",
                f"{trial.method} depends on Python's or NumPy's random numbers ({problem}), and "
                "tracing keeps one draw for all runs. Draw with `torch.rand`, and choose with "
                f"`torch.where`. To export the one draw, {REMEDY}",
            )


def check_assigned_inputs(call: Call, trial: Trial, spec: Any) -> Iterator[str]:
    """Yield a note for each entry of an input that the model assigns, and does not return.

    Raises AccuracyError if such an entry carries state from one call to the next.
    """
    if all(argument.is_leaf() for side in spec.children() for argument in side.children()):
        return
    given = pytree.tree_unflatten(inputs := copies(trial.inputs), spec)
    known = {id(x) for x in inputs + call(given)}
    entries = [x for x in pytree.tree_leaves_with_path(given) if torch.is_tensor(x[1])]
    assigned = [path for path, x in entries if id(x) not in known]
    for path in assigned[:1]:
        name = ("args", "kwargs")[path[0].idx] + pytree.keystr(path[1:])
        lost = f"{trial.method} assigns to its input {name}, which the file cannot do"
        # If the container is the only argument, it is a batch that no caller passes twice.
        if any(other[:2] != path[:2] for other, _ in entries):
            problem = ""
            fresh = copies(call(pytree.tree_unflatten(copies(inputs), spec)))
            with contextlib.suppress(Exception):
                problem = _problem(call(given), fresh)
            if problem:
                raise failure(
                    "capture",
                    "torch.export",
                    f"{lost}. A second call with the same arguments reads that value ({problem}). "
                    "Return it, or update the tensor in place. If it is not needed, give the model "
                    f"a copy of the container, or {REMEDY}",
                )
        yield f"{lost}. Return that value if the caller needs it"
