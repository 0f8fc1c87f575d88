"""The accuracy check: run the file and PyTorch side by side, and find the cause if they differ."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch.utils._pytree as pytree
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from depute.compiler.delegation import delegate_nodes
from depute.compiler.diagnostics import show
from depute.compiler.divergence import REMEDY, find_cause
from depute.compiler.examples import other_sizes
from depute.compiler.interpret import Interpreter
from depute.compiler.method import Method
from depute.compiler.randomness import random_nodes
from depute.compiler.reference import Reference
from depute.compiler.tolerance import (
    FP32,
    Precise,
    Rounded,
    all_nodes,
    compare,
    form_problem,
    item_of,
    other_roundings,
    quantization_step,
    rounding_step,
    uses_fp16,
)
from depute.compiler.watching import copies
from depute.errors import AccuracyError, Error, ExportError, InputError
from depute.graph.nodes import (
    state_of,
    user_inputs,
    user_outputs,
    writes,
)
from depute.program import Program, view_of
from depute.runtime.adapter import why_not_runnable
from depute.runtime.module import load


def check_accuracy(
    program: Program,
    methods: Mapping[str, Method],
    reference: Reference,
    examples: Mapping[str, Any],
) -> None:
    report = program.report
    delegates: list[Any] = [n.target for m in methods.values() for n in delegate_nodes(m.graph)]
    plugins = {delegate.plugin.name: delegate.plugin for delegate in delegates}
    for name, plugin in plugins.items():
        if plugin.slow:
            report.unchecked[name] = "runs only on a slow emulator here"
        elif why := why_not_runnable(plugin):
            report.unchecked[name] = f"cannot run here ({why})"
    if report.unchecked:
        return
    tolerance = max([FP32, *(plugin.tolerance for plugin in plugins.values())])
    check = _Check(program, methods, reference, tolerance)
    given = {
        name: flatten_example(name, methods[name], x)
        for name, x in examples.items()
        if x is not None
    }
    for name in examples.keys() - given.keys():
        report.unchecked[f"the method {name}"] = "has no example inputs"
    for name, inputs in given.items():
        check.run(name, inputs)
    try:
        for name, inputs in given.items():
            check.another_run(name, inputs)
        for name, inputs in given.items():
            check.run_at_size_one(name, inputs)
    except _Unusable as why:
        report.notes.append(f"The check stopped early: {why}")


def flatten_example(name: str, method: Method, example: Any) -> list[Any]:
    args, kwargs = example
    order = method.in_spec.child(1).context
    if set(order) == set(kwargs):
        kwargs = {key: kwargs[key] for key in order}
    inputs = pytree.tree_leaves((tuple(args), kwargs))
    if len(inputs) != len(user_inputs(method.graph)):
        raise ExportError(
            f"{name}: got {len(inputs)} example inputs, but the program takes "
            f"{len(user_inputs(method.graph))}. Give those that it was captured with, or none"
        )
    return inputs


class _Check:
    def __init__(
        self,
        program: Program,
        methods: Mapping[str, Method],
        reference: Reference,
        tolerance: float,
    ) -> None:
        self.report, self.methods, self.tolerance = program.report, methods, tolerance
        self.module = load(view_of(program))
        self.states = {s for m in methods.values() for s in map(state_of, all_nodes(m.graph)) if s}
        self.reference = reference
        reference.start({state.identity for state in self.states})
        graphs = [method.graph for method in methods.values()]
        self.random = random_nodes(graphs)
        self.step = max(map(rounding_step, graphs))
        self.uses_fp16 = any(map(uses_fp16, graphs))
        self.is_quantized = any(map(quantization_step, graphs))
        self.history: list[tuple[str, list[Any]]] = []

    def another_run(self, name: str, example: list[Any]) -> None:
        """Only that shows other sizes, and what the first run left in the buffers."""
        inputs = next(other_sizes(self.methods[name], example), None)
        if inputs or self.states:
            self.run(name, inputs or example, invented=True)

    def run_at_size_one(self, name: str, example: list[Any]) -> None:
        """Tracing takes a dynamic size to be above 1, and does not record where that mattered."""
        inputs = next(other_sizes(self.methods[name], example, ones=True), None)
        try:
            if inputs:
                self.run(name, inputs, invented=True)
        except AccuracyError as error:
            raise AccuracyError(
                f"{error}\nThis run had dynamic sizes of 1, for which the model may take a path "
                'that tracing did not see. Rule them out with Dim("name", min=2, max=...).'
            ) from None
        except ExportError as error:
            # A run that fails with a message misleads nobody.
            raise _Unusable(str(error).split("\n")[0]) from error

    def run(self, name: str, inputs: list[Any], invented: bool = False) -> None:
        theirs, ours = copies(inputs), copies(inputs)
        try:
            expected = self.reference.run(name, theirs)
        except Exception as error:
            if invented:
                raise _Unusable(
                    f"on {_shown(inputs)}, PyTorch fails with {error!r:.200}"
                ) from error
            raise ExportError(
                f"{name}: PyTorch fails on the example inputs with {type(error).__name__}: "
                f"{error}. Give inputs that the model can run; {REMEDY}"
            ) from error
        self.history.append((name, inputs))
        try:
            results = self.module.run(*ours, method=name)
        except Error as error:
            kind = ExportError if isinstance(error, InputError) else type(error)
            raise kind(f"the exported program fails on {_shown(inputs)}: {error}") from error
        self._compare(name, inputs, results, expected, ours, theirs)

    def _compare(
        self, name: str, inputs: Any, results: Any, expected: Any, ours: Any, theirs: Any
    ) -> None:
        graph = self.methods[name].graph
        if len(results) != len(expected):
            raise AccuracyError(
                f"{name} has {len(results)} outputs, but PyTorch gives {len(expected)}: "
                f"torch.export captured something other than the model. {REMEDY}"
            )
        if self.uses_fp16:
            expected = self._replay(Rounded())
        precise = functools.cache(lambda: self._replay(Precise()))
        cases = [
            (f"output {i}", node, results[i], expected[i], item_of(precise, i))
            for i, node in enumerate(user_outputs(graph))
        ]
        written = writes(graph)
        cases += [
            (
                f"the mutated input {node.name}",
                written[node],
                ours[i],
                theirs[i],
                item_of(lambda: theirs, i),
            )
            for i, node in enumerate(user_inputs(graph))
            if node in written
        ]
        for i, (what, node, got, want, signal) in enumerate(cases):
            if node in self.random:
                # Even a size may depend on the random numbers.
                sized_by_data = free_unbacked_symbols(node.meta["val"])
                problem = "" if sized_by_data else form_problem(got, want)
            else:
                varies = self.is_quantized and i < len(results)
                others = other_roundings(self._replay, i) if varies else None
                difference = compare(got, want, self.tolerance, self.step, signal, others)
                problem = difference.problem
                self.report.error = max(self.report.error or 0.0, difference.error)
            if problem:
                raise AccuracyError(
                    f"{name}: {what} is wrong in run {len(self.history)}, on {_shown(inputs)}: "
                    f"{problem}.\n{find_cause(self.methods, self._replay, self.tolerance)}"
                )

    def _replay(self, interpreter: Interpreter) -> list[Any]:
        return [interpreter.run(self.methods[n].graph, copies(x)) for n, x in self.history][-1]


class _Unusable(Exception):
    """A run that we made up failed, and may have changed the buffers halfway."""


def _shown(inputs: Sequence[Any]) -> str:
    return f"the inputs {show(list(inputs))}"
