"""Finding the first partition or op that gives a wrong answer."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.fx import Node

from depute.compiler import isolate
from depute.compiler.delegate import Delegate
from depute.compiler.delegation import delegate_nodes
from depute.compiler.diagnostics import describe, where
from depute.compiler.folding import is_random
from depute.compiler.interpret import Interpreter
from depute.compiler.method import Method
from depute.compiler.tolerance import (
    FP32,
    Precise,
    Rounded,
    compare,
    item_of,
    other_roundings,
    quantization_step,
    rounding_step,
)
from depute.graph.nodes import (
    is_getitem,
    is_operator,
    op_name,
    operators,
    user_outputs,
)

REMEDY = "check=False skips this check"


def find_cause(
    methods: Mapping[str, Method], replay: Callable[[Interpreter], Any], tolerance: float
) -> str:
    """`replay` repeats the runs that led to the wrong answer."""
    order = [node for method in methods.values() for node in delegate_nodes(method.graph)]
    try:
        replay(_Watcher(order, tolerance))
    except _Diverges as found:
        return str(found)
    return (
        "No partition or op is wrong by itself. Either the model amplifies rounding errors, or "
        "torch.export captured something other than it does, such as a counter kept in a Python "
        f"attribute instead of a buffer. {REMEDY}."
    )


class _Diverges(Exception):
    pass


class _Watcher(Rounded):
    """Gives each partition and portable op PyTorch's inputs, and stops at one that is wrong."""

    def __init__(self, order: list[Node], tolerance: float) -> None:
        super().__init__()
        self.order, self.tolerance = order, tolerance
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
        step = max(rounding_step(delegate.graph), delegate.spec.fp16 * torch.finfo(torch.half).eps)
        for i, (got, want) in enumerate(zip(results, expected, strict=True)):
            others = None
            if quantization_step(delegate.graph):
                others = other_roundings(lambda way: way.run(delegate.graph, inputs), i)
            problem = compare(got, want, self.tolerance, step, item_of(signal, i), others).problem
            if problem and not any(map(is_random, delegate.graph.nodes)):
                ops = list(dict.fromkeys(map(op_name, operators(delegate.graph))))
                raise _Diverges(
                    f"The first to diverge is partition {self.order.index(node)}, of the backend "
                    f'"{delegate.plugin.name}" ({", ".join(ops)}): in its output {i}, {problem}. '
                    f"Keep these ops from that backend with skip_ops, and report it; {REMEDY}."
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
                    f"The first to diverge is {describe(node)}, on the portable kernels: "
                    f"{problem}. Please report it; {REMEDY}.{where(node)}"
                )
        return expected
