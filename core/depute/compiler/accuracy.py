"""The accuracy check: run the file and PyTorch side by side, and find the cause if they differ."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from depute.compiler import isolate
from depute.compiler.delegate import Delegate
from depute.compiler.delegation import delegate_nodes
from depute.compiler.diagnostics import describe, show, where
from depute.compiler.examples import other_sizes
from depute.compiler.folding import is_random
from depute.compiler.interpret import Interpreter
from depute.compiler.method import Method
from depute.compiler.reference import Reference
from depute.compiler.tolerance import (
    FP32,
    Precise,
    all_nodes,
    compare,
    form_problem,
    rounding_step,
)
from depute.errors import AccuracyError, Error, ExportError, InputError
from depute.graph.nodes import (
    State,
    bodies_of,
    is_getitem,
    is_operator,
    op_name,
    operators,
    state_of,
    user_inputs,
    user_outputs,
    writes,
)
from depute.program import Program, view_of
from depute.runtime.adapter import why_not_runnable
from depute.runtime.module import load

_REMEDY = "check=False skips this check"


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
        name: _flatten(name, methods[name], x) for name, x in examples.items() if x is not None
    }
    for name in examples.keys() - given.keys():
        report.unchecked[f"the method {name}"] = "has no example inputs"
    for name, inputs in given.items():
        check.run(name, inputs)
    try:
        for name, inputs in given.items():
            check.another_run(name, inputs)
    except _Unusable as why:
        report.notes.append(f"Only the example was checked: on another run, PyTorch gave {why}")


def _flatten(name: str, method: Method, example: Any) -> list[Any]:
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


def _copies(inputs: Sequence[Any]) -> list[Any]:
    return [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in inputs]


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
        self.random = _random_nodes([method.graph for method in methods.values()])
        self.history: list[tuple[str, list[Any]]] = []

    def another_run(self, name: str, example: list[Any]) -> None:
        """Only that shows other sizes, and what the first run left in the buffers."""
        inputs = next(other_sizes(self.methods[name], example), None)
        if inputs or self.states:
            self.run(name, inputs or example, invented=True)

    def run(self, name: str, inputs: list[Any], invented: bool = False) -> None:
        theirs, ours = _copies(inputs), _copies(inputs)
        try:
            expected = self.reference.run(name, theirs)
        except Exception as error:
            if invented:
                raise _Unusable(f"{type(error).__name__}: {error}".split("\n")[0]) from error
            raise ExportError(
                f"{name}: PyTorch fails on the example inputs with {type(error).__name__}: {error}. "
                f"Give inputs that the model can run; {_REMEDY}"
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
                f"{name} has {len(results)} outputs, but PyTorch gives {len(expected)}: torch.export "
                f"captured something other than the model. {_REMEDY}"
            )
        step = max(rounding_step(method.graph) for method in self.methods.values())
        precise = functools.cache(lambda: self._replay(Precise()))
        cases = [
            (f"output {i}", node, results[i], expected[i], lambda i=i: precise()[i])
            for i, node in enumerate(user_outputs(graph))
        ]
        written = writes(graph)
        cases += [
            (
                f"the mutated input {node.name}",
                written[node],
                ours[i],
                theirs[i],
                lambda i=i: theirs[i],
            )
            for i, node in enumerate(user_inputs(graph))
            if node in written
        ]
        for what, node, got, want, signal in cases:
            if node in self.random:
                # Even a size may depend on the random numbers.
                sized_by_data = free_unbacked_symbols(node.meta["val"])
                problem = "" if sized_by_data else form_problem(got, want)
            else:
                difference = compare(got, want, self.tolerance, step, signal)
                problem = difference.problem
                self.report.error = max(self.report.error or 0.0, difference.error)
            if problem:
                raise AccuracyError(
                    f"{name}: {what} is wrong in run {len(self.history)}, on {_shown(inputs)}: "
                    f"{problem}.\n{self._cause()}"
                )

    def _replay(self, interpreter: Interpreter) -> list[Any]:
        return [interpreter.run(self.methods[n].graph, _copies(x)) for n, x in self.history][-1]

    def _cause(self) -> str:
        order = [node for method in self.methods.values() for node in delegate_nodes(method.graph)]
        try:
            self._replay(_Watcher(order, self.tolerance, self.random))
        except _Diverges as found:
            return str(found)
        return (
            "No partition or op is wrong by itself. Either the model amplifies rounding errors, or "
            "torch.export captured something other than it does, such as a counter kept in a Python "
            f"attribute instead of a buffer. {_REMEDY}."
        )


class _Unusable(Exception):
    """PyTorch refused a run that we made up, and may have changed its buffers halfway."""


def _shown(inputs: Sequence[Any]) -> str:
    return f"the inputs {show(list(inputs))}"


def _random_nodes(graphs: list[Graph]) -> set[Node]:
    """The nodes whose values depend on random numbers, in this run or through a buffer."""
    tainted: set[Node] = set()
    states: set[State] = set()

    def sources(node: Node) -> Iterator[Node]:
        yield node
        inner = [node.target.graph] if isinstance(node.target, Delegate) else bodies_of(node)
        yield from (n for graph in inner for n in all_nodes(graph))

    while True:
        known = len(tainted)
        for graph in graphs:
            for node in graph.nodes:
                if not tainted.isdisjoint(node.all_input_nodes) or any(
                    is_random(n) or state_of(n) in states for n in sources(node)
                ):
                    tainted.add(node)
                    held = isinstance(node.target, Delegate)
                    states |= {s for s in map(state_of, sources(node)) if s and held}
            states |= {s for b, v in writes(graph).items() if v in tainted and (s := state_of(b))}
        if len(tainted) == known:
            return tainted


class _Diverges(Exception):
    pass


class _Watcher(Interpreter):
    """Gives each partition and each portable op PyTorch's inputs, and stops at one that is wrong."""

    def __init__(self, order: list[Node], tolerance: float, random: set[Node]) -> None:
        super().__init__()
        self.order, self.tolerance, self.random = order, tolerance, random
        self.inside = False
        self.modules: dict[Delegate, Any] = {}

    def delegate(self, node: Node, delegate: Delegate, inputs: Sequence[Any]) -> list[Any]:
        precise = Precise()
        precise.state = dict(self.state)
        self.inside = True
        expected = super().delegate(node, delegate, inputs)
        self.inside = False
        if delegate not in self.modules:
            self.modules[delegate] = isolate.load_delegate(delegate)
        results = self.modules[delegate].run(*inputs)
        signal = functools.cache(lambda: precise.run(delegate.graph, inputs))
        step = rounding_step(delegate.graph)
        for i, (got, want) in enumerate(zip(results, expected, strict=True)):
            problem = compare(got, want, self.tolerance, step, lambda i=i: signal()[i]).problem
            if problem and not any(map(is_random, delegate.graph.nodes)):
                ops = list(dict.fromkeys(map(op_name, operators(delegate.graph))))
                raise _Diverges(
                    f"The first to diverge is partition {self.order.index(node)}, of the backend "
                    f'"{delegate.plugin.name}" ({", ".join(ops)}): in its output {i}, {problem}. '
                    f"Keep these ops from that backend with skip_ops, and report it; {_REMEDY}."
                    f"{where(user_outputs(delegate.graph)[i])}"
                )
        return expected

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        expected = super().operator(node, args, kwargs)
        if self.inside or not is_operator(node) or is_random(node):
            return expected
        flat = zip(
            *map(pytree.tree_leaves, ((node.args, node.kwargs), (args, kwargs))), strict=True
        )
        values = {used: value for used, value in flat if isinstance(used, Node)}
        for result, got in isolate.run_portable(node, values).items():
            want = expected[result.args[1]] if is_getitem(result) else expected
            narrow = isinstance(want, torch.Tensor) and want.dtype in (torch.half, torch.bfloat16)
            tolerance = 4 * torch.finfo(want.dtype).eps if narrow else FP32
            if problem := compare(got, want, tolerance, 0, lambda: None).problem:
                raise _Diverges(
                    f"The first to diverge is {describe(node)}, on the portable kernels: {problem}. "
                    f"Please report it; {_REMEDY}.{where(node)}"
                )
        return expected
