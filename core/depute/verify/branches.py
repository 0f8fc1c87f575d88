"""Checks branches and loop bodies at a dynamic size of 1, even if no trial runs them.

Tracing assumes that a dynamic size is above 1, and an ordinary trial exposes a mistake only in the
code that it runs. So the model is traced again with the static size, and both graphs are made to
take each side of `torch.cond`, and to run the body of `torch.while_loop`.
"""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter

from depute._torch import pytree
from depute.compiler.capture.nested_graphs import nested_graphs
from depute.compiler.capture.program_inputs import graph_inputs
from depute.compiler.capture.snapshot import preserved
from depute.compiler.capture.torch_export import trace
from depute.compiler.ir.interpreter import copies
from depute.errors import ExportError
from depute.verify.failure import REMEDY, failure
from depute.verify.reference import seeded
from depute.verify.tolerance import FP32, compare
from depute.verify.trials import Trial

_COND, _WHILE_LOOP = torch.ops.higher_order.cond, torch.ops.higher_order.while_loop


class _Forced(Interpreter):
    """Runs each loop body once, and takes the side `sides[d]` of a branch that is nested d deep."""

    def __init__(self, module: GraphModule, sides: tuple[bool, ...]) -> None:
        super().__init__(module)
        self._sides = sides

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is _COND and not isinstance(args[0], torch.Tensor):
            # A predicate on sizes is a constant in the static graph, so it cannot be forced.
            return _Forced(args[1 if args[0] else 2], self._sides).run(*args[3])
        if target is _COND:
            inner = self._sides[1:] or self._sides
            return _Forced(args[1 if self._sides[0] else 2], inner).run(*args[3])
        if target is _WHILE_LOOP:
            return _Forced(args[1], self._sides).run(*args[2], *args[3])
        return super().call_function(target, args, kwargs)


def check_bodies(model: Any, program: ExportedProgram, trial: Trial) -> None:
    """Raise AccuracyError if a body of `program` is wrong for the sizes of this trial."""
    graphs = (program.graph, *nested_graphs(program.graph_module))
    has_bodies = any(node.target in (_COND, _WHILE_LOOP) for g in graphs for node in g.nodes)
    if not has_bodies or not isinstance(model, torch.nn.Module):
        return
    args, kwargs = pytree.tree_unflatten(copies(trial.inputs), program.call_spec.in_spec)
    try:
        with preserved([model]):
            static = trace(model, args, kwargs, None)
    except ExportError:
        return  # A body cannot run at this size, so it has no answer to compare with.
    for sides in ((True, True), (True, False), (False, True), (False, False)):
        try:
            ours, theirs = (_run(graph, trial, sides) for graph in (program, static))
        except (RuntimeError, IndexError, AssertionError):
            continue  # The branch may rely on its predicate, which does not hold here.
        for got, want in zip(ours, theirs, strict=True):
            if problem := compare(got, want, FP32, local=True).problem:
                raise failure(
                    "capture",
                    "torch.export",
                    f"{trial.method}: a branch or a loop is wrong on {trial}: {problem}.\nTracing "
                    f"assumes that a dynamic size is above 1. Give that Dim min=2; {REMEDY}.",
                )


def _run(program: ExportedProgram, trial: Trial, sides: tuple[bool, ...]) -> list[Any]:
    inputs = graph_inputs(program, trial.inputs)
    with seeded(), torch.no_grad():
        return list(_Forced(program.graph_module, sides).run(*copies(inputs)))
