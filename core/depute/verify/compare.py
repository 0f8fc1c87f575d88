"""`depute.compare`: finds the first op whose value in a run differs from PyTorch's."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from depute._torch import pytree
from depute.compiler.capture.model import captured
from depute.compiler.emit.debug_info import nodes_by_event
from depute.compiler.ir.delegate import Delegate
from depute.compiler.ir.interpreter import Interpreter
from depute.compiler.ir.method import Method
from depute.compiler.locking import exclusive
from depute.compiler.passes.normalize import import_programs
from depute.devtools.comparison import Comparison, Layer
from depute.errors import InputError
from depute.graph.nodes import (
    is_getitem,
    is_operator,
    module_of,
    op_name,
    producer,
    source_of,
    user_outputs,
    with_getitems,
)
from depute.graph.quantization import is_conversion
from depute.program import Program, view_of
from depute.runtime.module import load
from depute.verify.ancestry import Ancestry
from depute.verify.bisection import Bisection, leading
from depute.verify.magnitudes import masked
from depute.verify.rounding import Fp16, Precise
from depute.verify.tolerance import FP32, as_real, compare_noise, form_problem
from depute.verify.tolerance import compare as compare_values
from depute.verify.trials import flatten_example
from depute.verify.watching import (
    Outcome,
    Shown,
    arrangements,
    in_initial_state,
    outcome_of_model,
    values_in_pytorch,
    values_on_runtime,
)

_PORTABLE = "portable"
_DEPARTS = "the exported graph is not the model"


@exclusive
def compare(
    model: torch.nn.Module | ExportedProgram,
    program: Program,
    inputs: Any = (),
    kwargs: Any = None,
    *,
    method: str = "forward",
    tolerance: float | None = None,
) -> Comparison:
    """Run a program once, and compare each value that the runtime exposes with PyTorch's.

    The result's `first` is the first op that diverges or makes a NaN. Inside a partition, that op
    is found from the values that the backend logs, and by compiling parts of the partition.
    `tolerance` is the allowed error, as a fraction of the largest element nearby. The default is
    the tolerance of export's accuracy check.
    """
    if not isinstance(model, (torch.nn.Module, ExportedProgram)):
        raise InputError(f"the model is a {type(model).__name__}, not a Module or ExportedProgram")
    if not isinstance(program, Program) or not all(program._lowered):
        raise InputError(
            "compare needs the Program that export returned, as a file does not hold the graph. "
            "Export again, with check=False if the check refuses it"
        )
    if not (tolerance is None or (isinstance(tolerance, (int, float)) and tolerance >= 0)):
        raise InputError(f"the tolerance is {tolerance!r}, but a number of 0 or more was expected")
    module = load(view_of(program), verify=False)
    module.meta(method)
    lowered, instruction_nodes = program._lowered[module.alternative][method]
    args = (inputs,) if isinstance(inputs, (torch.Tensor, np.ndarray)) else tuple(inputs)
    flat = flatten_example(method, lowered.in_spec, (args, dict(kwargs or {})))
    flat = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in flat]
    shown, outputs = values_on_runtime(module, method, flat)
    expected = outcome_of_model(model, lowered, flat)
    if len(outputs) != len(expected.outputs):
        raise InputError(
            f"the model gives {len(expected.outputs)} outputs, but the program {len(outputs)}. "
            "Give the model that it was exported from"
        )
    comparer = _Comparer(lowered, flat, tolerance)
    for index, seen in shown.items():
        if instruction_nodes[index] is not None:
            comparer.instruction(instruction_nodes[index], seen)
    faults = [comparer.fault, comparer.departure(model, expected)]
    if any(map(_has_nan, outputs)):
        faults.append(comparer.first_nan())
    first = min(filter(None, faults), key=lambda x: comparer.order[x[0]], default=(None, None))[1]
    ratios = list(map(_snr_db, outputs, expected.outputs))
    return Comparison(comparer.layers, first, ratios, comparer.is_quantized)


def _has_nan(value: Any) -> bool:
    return any(bool((x != x).any()) for x in pytree.tree_leaves(value) if hasattr(x, "shape"))


def _snr_db(got: Any, want: Any) -> float:
    if not isinstance(want, torch.Tensor) or form_problem(got, want):
        return math.inf if not hasattr(got, "shape") and got == want else -math.inf
    ours, theirs = as_real(got).double(), as_real(want).double()
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    noise = float(torch.linalg.vector_norm((ours - theirs).masked_fill(same, 0)))
    # A mask value such as -1e9 is no signal, unless it is itself what differs.
    is_signal = theirs.isfinite() & ~(masked(theirs) & same)
    signal = float(torch.linalg.vector_norm(theirs.where(is_signal, 0)))
    if not noise:
        return math.inf
    return 20 * math.log10(signal / noise) if signal and math.isfinite(noise) else -math.inf


def _maker(node: Node) -> Node:
    return producer(node) if is_getitem(node) else node


def _computing_op(node: Node) -> Node:
    """The op that computed a value, looking back through quantize and dequantize ops."""
    start = node = _maker(node)
    while is_conversion(node) and is_operator(before := _maker(node.all_input_nodes[0])):
        node = before
    return start if is_conversion(node) else node


def _named(node: Node) -> dict[str, Any]:
    return {"op": op_name(node), "module": module_of(node), "source": source_of(node)}


def _key(node: Node) -> tuple[Any, ...]:
    """Identifies an op of the model across separate captures."""
    return module_of(node), node.meta.get("origin"), node.meta.get("call_index")


class _Comparer:
    """Compares the runtime's values with those of the lowered graph as run in PyTorch."""

    def __init__(self, method: Method, inputs: list[Any], tolerance: float | None) -> None:
        self.method, self.inputs, graph = method, inputs, method.graph
        self.ancestry = ancestry = Ancestry([graph])
        delegates = [n.target for n in ancestry.nodes if isinstance(n.target, Delegate)]
        self.backends = {n: d.plugin.name for d in delegates for n in d.graph.nodes}
        self.epsilon = max(map(ancestry.epsilon, ancestry.nodes))
        self.is_quantized = bool(ancestry.quantized)
        allowed = [FP32, 4 * self.epsilon, *(d.plugin.tolerance for d in delegates)]
        self.tolerance = max(allowed) if tolerance is None else tolerance
        self.values, self.outcome = values_in_pytorch(Fp16, graph, inputs)
        self.order = {node: position for position, node in enumerate(self.values)}
        self.precise = functools.cache(lambda: values_in_pytorch(Precise, graph, inputs)[0])
        self.random = ancestry.random
        self.layers: list[Layer] = []
        self.fault: tuple[Node, Layer] | None = None

    def _layer(self, node: Node, got: Any, want: Any = None) -> Layer:
        want = self.values[node] if want is None else want
        others = () if self.is_quantized else None

        def precise() -> Any:
            return self.precise().get(node, want)

        found = compare_noise(got, want, self.tolerance, self.epsilon, precise, others, local=True)
        return Layer(
            **_named(_computing_op(node)),
            backend=self.backends.get(node, _PORTABLE),
            error=found.error,
            snr_db=_snr_db(got, want),
            problem=found.problem,
        )

    def _can_judge(self, node: Node) -> bool:
        return node in self.values and node not in self.random

    def instruction(self, node: Node, shown: Shown) -> None:
        if isinstance(node.target, Delegate):
            return self._partition(node, node.target, shown) if node not in self.random else None
        if not is_operator(node):
            return
        several = not isinstance(node.meta["val"], torch.Tensor)
        for result in filter(self._can_judge, node.users if several else [node]):
            layer = self._layer(result, shown.results[result.args[1] if several else 0])
            self.layers.append(layer)
            if layer.problem and not self.fault:
                self.fault = node, layer

    def _partition(self, call: Node, delegate: Delegate, shown: Shown) -> None:
        results = zip(user_outputs(delegate.graph), shown.results, strict=False)
        ends = {node: self._layer(node, got) for node, got in results if self._can_judge(node)}
        logged = list(self._logged(delegate, shown))
        wrong_end = next((layer for layer in ends.values() if layer.problem), None)
        if not self.fault:
            self.fault = self._locate(delegate, logged, wrong_end)
        # A backend may log internal values that match no op. Before the first fault, ignore them.
        start = self.order[self.fault[0]] if self.fault else math.inf
        inner = {n: x for _, n, x in logged if not x.problem or self.order[n] >= start}
        every = inner | ends
        if self.fault and self.fault[0].graph is delegate.graph:
            every.setdefault(*self.fault)
        self.layers += [every[node] for node in sorted(every, key=self.order.__getitem__)]

    def _logged(self, delegate: Delegate, shown: Shown) -> Iterator[tuple[list[Node], Node, Layer]]:
        """For each group of fused ops, the logged value that best matches the group's result."""
        event_nodes, arrays = nodes_by_event(delegate), defaultdict(list)
        for handle, array in shown.inner:
            arrays[tuple(event_nodes.get(handle, ()))].append(array)
        for group, own in arrays.items():
            members = with_getitems(group)
            results = [n for n in members if self._can_judge(n) and n.users.keys() - members]
            readings = [
                (_snr_db(got, self.values[node]), node, got)
                for node in results
                for array in own
                for got in arrangements(array, self.values[node])
            ]
            if readings:
                _, node, got = max(readings, key=lambda reading: reading[0])
                yield list(group), node, self._layer(node, got)

    def _locate(
        self, delegate: Delegate, logged: list[Any], wrong_end: Layer | None
    ) -> tuple[Node, Layer] | None:
        def is_wrong(node: Node, got: Any) -> bool:
            return self._can_judge(node) and bool(self._layer(node, got).problem)

        search = Bisection(delegate, self.values, is_wrong)
        counts = {node: position + 1 for position, node in enumerate(search.nodes)}
        marks = sorted((counts[_maker(node)], bool(x.problem)) for _, node, x in logged)
        suspects = [count for count, is_suspect in marks if is_suspect][:1]
        for count in suspects + [len(search.nodes)] * bool(wrong_end):
            guess = max((c for c, is_suspect in marks if c < count and not is_suspect), default=0)
            if found := search.culprit(count, guess):
                node, evidence = found
                return node, dataclasses.replace(self._layer(*evidence), **_named(node))
        if not wrong_end:
            return None
        # Bisection found no prefix of the partition that is wrong when run alone. This happens if
        # the backend makes a faulty fusion only in the whole partition.
        for group, _, layer in logged:
            if layer.problem:
                return leading(group), dataclasses.replace(layer, **_named(leading(group)))
        whole = f"a partition of {len(search.nodes)} ops, no part of which is wrong alone"
        return search.nodes[0], dataclasses.replace(wrong_end, op=whole)

    def first_nan(self) -> tuple[Node, Layer] | None:
        """The first op whose NaN reaches an output when the graph runs in PyTorch."""
        has_nan = {node: _has_nan(value) for node, value in self.values.items()}
        outputs = user_outputs(self.method.graph)
        for node in filter(has_nan.get, filter(is_operator, self.values)):
            carriers = self.ancestry.descendants([node], lambda x: not has_nan.get(x, True))
            if not carriers.isdisjoint(outputs):
                given = any(map(has_nan.get, node.all_input_nodes))
                problem = "it is given a NaN" if given else "it makes a NaN, as it does in PyTorch"
                backend = self.backends.get(node, _PORTABLE)
                where = op_name(node), module_of(node), source_of(node), backend
                return node, Layer(*where, 0.0, math.inf, problem)
        return None

    def _problems(self, got: Outcome, want: Outcome) -> Iterator[str]:
        nodes = user_outputs(self.method.graph)
        outputs = zip(nodes, got.outputs, want.outputs, strict=True)
        pairs = [(ours, theirs) for node, ours, theirs in outputs if node not in self.random]
        if not self.random:
            pairs += zip(got.inputs, want.inputs, strict=True)
            pairs += [(got.buffers.get(k, k.initial), x) for k, x in want.buffers.items()]
        return (compare_values(*pair, self.tolerance, local=True).problem for pair in pairs)

    def departure(self, model: Any, expected: Outcome) -> tuple[Node, Layer] | None:
        """The first op at which the lowered graph differs from the model, as after a wrong pass."""
        if isinstance(model, torch.nn.Module) and any("quant" in op_name(n) for n in self.values):
            # A quantized graph's values are expected to differ from its float model's.
            forms = map(form_problem, self.outcome.outputs, expected.outputs)
            return self._at_the_end(problem) if (problem := next(filter(None, forms), "")) else None
        values, outcome = self.values, self.outcome
        if self.ancestry.fp16:
            values, outcome = values_in_pytorch(Interpreter, self.method.graph, self.inputs)
        if not (problem := next(filter(None, self._problems(outcome, expected)), "")):
            return None
        example = pytree.tree_unflatten(self.inputs, self.method.in_spec)
        with in_initial_state(model, self.method):
            program = captured("forward", model, example, None, allow_training_mode=True)
            original = import_programs({"forward": program})["forward"].graph
        theirs = values_in_pytorch(Interpreter, original, self.inputs)[0]
        wanted = {_key(node): value for node, value in theirs.items() if is_operator(node)}
        # The ops of one decomposition share a key, and the last of them gives the result.
        last = {_key(node): node for node in values if is_operator(node)}
        for key, node in last.items():
            got, want = values[node], wanted.get(key)
            if "fused" in node.meta or node in self.random or not torch.is_tensor(want):
                continue
            if not form_problem(got, want) and (x := self._layer(node, got, want)).problem:
                # If an op that feeds this one is not in the original graph, a pass inserted it, so
                # blame that op instead.
                while new := [
                    u for u in node.all_input_nodes if is_operator(u) and _key(u) not in wanted
                ]:
                    node = new[0]
                problem = f"{_DEPARTS}: {x.problem}"
                return node, dataclasses.replace(x, **_named(node), problem=problem)
        return self._at_the_end(problem)

    def _at_the_end(self, problem: str) -> tuple[Node, Layer]:
        """A difference from the model that no op can be blamed for."""
        end = [*self.order][-1] if self.order else self.method.graph.output_node()
        self.order.setdefault(end, 0)
        return end, Layer(
            "an output", "", "", "any backend", math.inf, -math.inf, f"{_DEPARTS}: {problem}"
        )
