"""Finds what a model's Python code does that tracing cannot record.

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
from torch.export import ExportedProgram

from depute._torch import pytree
from depute.compiler.capture.caught_errors import CAUGHT_AT
from depute.compiler.ir.interpreter import copies
from depute.verify.failure import REMEDY, failure
from depute.verify.tolerance import FP32, as_real, compare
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


def refuse_caught_error(method: str, program: ExportedProgram) -> None:
    if source := program.graph_module.meta.get(CAUGHT_AT):
        raise failure(
            "capture",
            "torch.export",
            f"{method} branches on a tensor's value inside a `try`. Tracing cannot follow that, so "
            "the file would always take the `except` path. Use `torch.where` or `torch.cond`. If "
            f"that path gives the same answer, {REMEDY}\n  at {source}",
        )


def _is_returned(value: Any, outputs: list[Any]) -> bool:
    """Whether an output holds all of a value's elements, as it does if the value was stacked."""
    if not torch.is_tensor(value):
        return any(x is value for x in outputs)
    tensors = (x for x in outputs if torch.is_tensor(x) and x.dtype == value.dtype)
    return any(torch.isin(as_real(value).double(), as_real(x).double()).all() for x in tensors)


def check_assigned_inputs(call: Call, trial: Trial, spec: Any) -> list[str]:
    """Return a note if the model assigns to a dict or a list that it is given.

    Raises AccuracyError if the new entry is state that a second call reads, and is not returned.
    """
    if all(argument.is_leaf() for side in spec.children() for argument in side.children()):
        return []
    given = pytree.tree_unflatten(inputs := copies(trial.inputs), spec)
    before = dict(pytree.tree_leaves_with_path(given))
    outputs = call(given)
    entries = pytree.tree_leaves_with_path(given)
    assigned = [(path, x) for path, x in entries if before.get(path) is not x]
    if not assigned:
        return []
    lost = [path for path, x in assigned if not _is_returned(x, outputs)]
    path = lost[0] if lost else assigned[0][0]
    name = ("args", "kwargs")[path[0].idx] + pytree.keystr(path[1:])
    what = f"{trial.method} assigns to its input {name}, which the file cannot do"
    # If the container holds all the tensors, it is a batch, which no caller passes twice.
    if lost and any(torch.is_tensor(x) and other[:2] != path[:2] for other, x in entries):
        fresh, problem = copies(call(pytree.tree_unflatten(copies(inputs), spec))), ""
        with contextlib.suppress(Exception):
            problem = _problem(call(given), fresh)
        if problem:
            raise failure(
                "capture",
                "torch.export",
                f"{what}. A second call with the same arguments reads that value ({problem}). "
                "Return it, or update the tensor in place. If it is not needed, give the model a "
                f"copy of the container, or {REMEDY}",
            )
    return [f"{what}. If a later call needs that value, take it from the outputs"]
