"""Finds the ops that must stay in fp32 when a backend's fp16 ruins an output."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from depute._torch import pytree
from depute.compiler.ir.interpreter import Interpreter
from depute.graph.nodes import is_operator
from depute.verify import metrics
from depute.verify.loss import LOWERING_ALLOWANCE_DB
from depute.verify.magnitudes import masked
from depute.verify.replays import Replays
from depute.verify.results import Result
from depute.verify.rounding import Fp16
from depute.verify.search import fewest_to_keep
from depute.verify.tolerance import is_numeric

_LARGEST = torch.finfo(torch.float16).max


class _Survey(Fp16):
    """Runs the graph in fp32, and measures the SNR that each op would have in fp16 by itself.

    Ops are identified by their debug handles.
    """

    def __init__(self) -> None:
        super().__init__(overflow=True)
        self.alone_db: dict[int, float] = {}
        self.overflowing: set[int] = set()

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        exact = Interpreter.operator(self, node, args, kwargs)
        if self.in_fp16 and is_operator(node):
            handle = node.meta.get("debug_handle", 0)
            pairs = zip(*map(_floats, (super().operator(node, args, kwargs), exact)), strict=True)
            figures = [metrics.snr_db([pair]) for pair in pairs]
            for tensor in _floats((args, kwargs, exact)):
                if (beyond := tensor.isfinite() & (tensor.abs() > _LARGEST)).any():
                    figures.append(-math.inf)
                    # An attention mask such as -1e9 overflows to -inf. That is usually harmless, so
                    # it does not force the op to fp32.
                    if (beyond & ~masked(tensor)).any():
                        self.overflowing.add(handle)
            self.alone_db[handle] = min([self.alone_db.get(handle, math.inf), *figures])
        return exact


def _floats(values: Any) -> list[Tensor]:
    return [x for x in pytree.tree_leaves(values) if getattr(x, "dtype", None) == torch.float32]


def ops_needing_fp32(
    replays: Replays, results: Mapping[str, list[Result]], floor_db: float
) -> frozenset[int]:
    """Simulate fp16, and return the debug handles of the ops to keep in fp32, if there are any."""

    def snr_db(interpreter: Interpreter) -> float:
        figures = [math.inf]
        for trial in replays.trials:
            answers = replays.run(interpreter, trial), replays.answer(trial)
            for result, got, want in zip(results[trial.method], *answers, strict=True):
                if result.fp16 and not result.random and is_numeric(want):
                    figures.append(metrics.snr_db([(got, want)]))
        return min(figures)

    survey = _Survey()
    for trial in replays.trials:
        replays.run(survey, trial)
    # The target SNR is the higher of two: a margin below what fp16 would give if nothing
    # overflowed, and the same margin above the floor.
    target = max(snr_db(Fp16()) - LOWERING_ALLOWANCE_DB, floor_db + LOWERING_ALLOWANCE_DB)
    if snr_db(Fp16(overflow=True)) >= target:
        return frozenset()
    rest = {op: db for op, db in survey.alone_db.items() if op not in survey.overflowing}
    more = fewest_to_keep(rest, lambda kept: snr_db(Fp16(True, kept | survey.overflowing)), target)
    return frozenset(survey.overflowing | more)
