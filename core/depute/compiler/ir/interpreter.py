"""Runs the compiler's graphs in PyTorch, as a reference. A partition runs as its original ops."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from depute._torch import no_autocast, pytree, quantized
from depute.compiler.ir.delegate import Delegate
from depute.graph.nodes import State, constant_of, outputs, state_of, user_inputs, writes

_ops = torch.ops.higher_order
_DEQUANTIZE_CHANNELS = quantized.dequantize_per_channel.default


def copies(inputs: Sequence[Any]) -> list[Any]:
    return [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in inputs]


def mutated_inputs(graph: Graph) -> list[int]:
    """The positions of the inputs that a graph writes to."""
    written = writes(graph)
    return [position for position, node in enumerate(user_inputs(graph)) if node in written]


class Interpreter:
    """Runs graphs, and keeps mutable buffers between runs. Subclasses observe or perturb ops."""

    def __init__(self) -> None:
        self.state: dict[State, Any] = {}

    def value(self, tensor: Any) -> Any:
        """Prepare an input, a weight or a buffer for the ops that read it."""
        return tensor.contiguous() if isinstance(tensor, torch.Tensor) else tensor

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        op: Any = node.target
        if op is _DEQUANTIZE_CHANNELS and args[2] is not None and not args[2].any():
            # The result is the same, but PyTorch would widen the whole weight to subtract zeros.
            args = (*args[:2], None, *args[3:])
        with no_autocast():
            result = op(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            return result.contiguous()
        return pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, result)

    def delegate(self, node: Node, delegate: Delegate, inputs: Sequence[Any]) -> list[Any]:
        return self.run(delegate.graph, inputs)

    @torch.no_grad()
    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        """Returns the user's outputs, and then the new value of each input that is written to."""
        given = user_inputs(graph)
        values = dict(zip(given, map(self.value, inputs), strict=True))
        last_user = {used: node for node in graph.nodes for used in node.all_input_nodes}
        for node in graph.nodes:
            if state := state_of(node):
                values[node] = self.value(self.state.get(state, state.initial))
            elif node.op == "get_attr" and "body" in node.meta:
                values[node] = node.meta["body"]
            elif node.op == "call_function":
                args, kwargs = map_arg((node.args, node.kwargs), lambda n: self._read(n, values))
                values[node] = self._call(node, args, kwargs)
                for used in node.all_input_nodes:
                    if last_user[used] is node:
                        values.pop(used, None)
        results = list(map_arg(outputs(graph), lambda node: self._read(node, values)))
        written = dict(zip(writes(graph), results, strict=False))
        for buffer, result in written.items():
            if state := state_of(buffer):
                self.state[state] = result
        return results[len(written) :] + [written[node] for node in given if node in written]

    def _read(self, node: Node, values: dict[Node, Any]) -> Any:
        constant = constant_of(node)
        return values[node] if constant is None else self.value(constant)

    def _call(self, node: Node, args: Any, kwargs: Any) -> Any:
        if isinstance(node.target, Delegate):
            return self.delegate(node, node.target, args)
        flow: dict[Any, Callable[..., Any]] = {
            _ops.cond: lambda test, yes, no, operands: self.run(yes if test else no, operands),
            _ops.while_loop: self._while_loop,
            _ops.scan: self._scan,
            _ops.map_impl: lambda body, sequences, others: self._scan(body, (), sequences, others),
        }
        return (
            flow[node.target](*args) if node.target in flow else self.operator(node, args, kwargs)
        )

    def _while_loop(self, test: Graph, body: Graph, carried: Any, others: Any) -> Any:
        while self.run(test, [*carried, *others])[0]:
            carried = self.run(body, [*carried, *others])
        return carried

    def _scan(self, body: Graph, carried: Any, sequences: Any, others: Any) -> Any:
        rows = []
        for items in zip(*sequences, strict=True):
            results = self.run(body, [*carried, *items, *others])
            carried, row = results[: len(carried)], results[len(carried) :]
            rows.append(row)
        columns = zip(*rows, strict=True)
        return [*carried, *(None if c[0] is None else torch.stack(c) for c in columns)]
