"""Finds why an exported file gives other results than its graph does in PyTorch.

The cause may be the file writer, a backend, or one of the runtime's own (portable) kernels.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from depute._torch import pytree
from depute.compiler import standalone
from depute.compiler.diagnostics import describe, where
from depute.compiler.ir.delegate import Delegate, delegate_nodes, delegates_of
from depute.compiler.ir.interpreter import Interpreter
from depute.compiler.ir.method import Method
from depute.format import pte
from depute.graph.nodes import (
    constant_of,
    is_getitem,
    is_operator,
    is_random,
    op_name,
    operators,
    user_outputs,
)
from depute.program import Program, view_of
from depute.verify.ancestry import NARROW, Ancestry
from depute.verify.failure import REMEDY
from depute.verify.replays import Replays
from depute.verify.rounding import OTHER_TIES, Fp16, OtherTies, Precise
from depute.verify.tolerance import FP32, compare, compare_noise
from depute.verify.trials import Trial


def find_cause(
    program: Program, replays: Replays, trial: Trial, results: list[Any], tolerance: float
) -> tuple[str, str]:
    """The stage at fault and a description, given the wrong `results` of the file."""
    methods = replays.methods()
    if lost := _lost_data(program, methods):
        return "writer", f"The file does not hold {lost}. Please report it; {REMEDY}."
    order = [node for method in methods.values() for node in delegate_nodes(method.graph)]
    watcher, chain = _Watcher(order, tolerance), _Chain()
    try:
        for each in replays.history(trial):
            replays.run(watcher, each)
    except _Diverges as found:
        return found.args[0], found.args[1]
    chained = [replays.run(chain, each) for each in replays.history(trial)][-1]
    pairs = zip(results, chained, strict=True)
    if any(compare(got, want, FP32, local=True).problem for got, want in pairs):
        return "writer", (
            "The partitions and the kernels give another answer when they run one by one, so the "
            f"file's instructions or its memory plan are wrong. Please report it; {REMEDY}."
        )
    return "rounding", (
        "No partition or op is wrong by itself, so the model amplifies their rounding errors on "
        f"these inputs. Give typical inputs, or trained weights; {REMEDY}."
    )


def _lost_data(program: Program, methods: Mapping[str, Method]) -> str:
    """Name a weight or a blob whose bytes are missing from the file, or return ""."""
    contents = pte.parse(view_of(program))

    def holds(stored: Sequence[memoryview], data: Any) -> bool:
        if isinstance(data, torch.Tensor):
            data = data.detach().resolve_conj().contiguous().flatten().view(torch.uint8).numpy()
        return any(pte.same_bytes(item, memoryview(bytes(data))) for item in stored)

    for name, method in methods.items():
        for call in delegates_of(method.graph):
            if not holds(contents.blobs, call.result.blob):
                return f'the blob that the backend "{call.plugin.name}" compiled'
            for key, data in call.result.named_data.items():
                if not holds([contents.named_data.get(key, memoryview(b""))], data):
                    return f'the weights that the backend "{call.plugin.name}" gave it'
        for node in program._lowered[0][name][0].graph.nodes:
            constant = constant_of(node)
            is_stored = constant is not None and constant.numel() and node.users
            if is_stored and not holds(contents.constants, constant):
                return f'the value of the constant "{node.name}"'
    return ""


class _Diverges(Exception):
    """Stops the search. The arguments are the stage at fault and a description."""


def _run_on_kernels(node: Node, args: Any, kwargs: Any) -> dict[Node, Any]:
    flat = map(pytree.tree_leaves, ((node.args, node.kwargs), (args, kwargs)))
    values = {used: value for used, value in zip(*flat, strict=True) if isinstance(used, Node)}
    return standalone.run_portable(node, values)


class _Chain(Interpreter):
    """Runs each partition and each portable op on the runtime, as a program of its own."""

    def delegate(self, node: Node, delegate: Delegate, inputs: Sequence[Any]) -> list[Any]:
        return standalone.run_delegate(delegate, inputs)

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        if not is_operator(node):
            return super().operator(node, args, kwargs)
        results = _run_on_kernels(node, args, kwargs)
        return results[node] if node in results else {n.args[1]: x for n, x in results.items()}


class _Watcher(Fp16):
    """Runs the graph in PyTorch, and repeats each partition and op on the runtime.

    Both get the same inputs. The first result that differs raises _Diverges.
    """

    def __init__(self, order: list[Node], tolerance: float) -> None:
        super().__init__()
        self.order, self.tolerance = order, tolerance
        self.inside = False
        self.modules: dict[Delegate, Any] = {}

    def delegate(self, node: Node, delegate: Delegate, inputs: Sequence[Any]) -> list[Any]:
        before = dict(self.state)

        def rerun(way: Interpreter) -> list[Any]:
            way.state = dict(before)
            return way.delegate(node, delegate, inputs)

        self.inside = True
        expected = super().delegate(node, delegate, inputs)
        self.inside = False
        if delegate not in self.modules:
            self.modules[delegate] = standalone.load_delegate(delegate)
        results = self.modules[delegate].run(*inputs)
        precise, ancestry = functools.cache(lambda: rerun(Precise())), Ancestry([delegate.graph])
        for i, output in enumerate(user_outputs(delegate.graph)):
            epsilon = max(
                ancestry.epsilon(output), delegate.spec.fp16 * torch.finfo(torch.half).eps
            )
            others = (rerun(OtherTies(seed))[i] for seed in range(OTHER_TIES))
            problem = compare_noise(
                results[i],
                expected[i],
                self.tolerance,
                epsilon,
                lambda i=i: precise()[i],  # type: ignore[misc]
                others if output in ancestry.quantized else None,
                local=True,
            ).problem
            if problem and output not in ancestry.random:
                ops = list(dict.fromkeys(map(op_name, operators(delegate.graph))))
                raise _Diverges(
                    "backend",
                    f"The first to diverge is partition {self.order.index(node)}, of the backend "
                    f'"{delegate.plugin.name}" ({", ".join(ops)}): in its output {i}, {problem}. '
                    f"Keep these ops from that backend with skip_ops, and report it; {REMEDY}."
                    f"{where(output)}",
                )
        return expected

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        expected = super().operator(node, args, kwargs)
        if self.inside or not is_operator(node) or is_random(node):
            return expected
        for result, got in _run_on_kernels(node, args, kwargs).items():
            want = expected[result.args[1]] if is_getitem(result) else expected
            narrow = isinstance(want, torch.Tensor) and want.dtype in NARROW
            tolerance = 4 * torch.finfo(want.dtype).eps if narrow else FP32
            if problem := compare(got, want, tolerance, local=True).problem:
                raise _Diverges(
                    "portable kernel",
                    f"The first to diverge is {describe(node)}, on the portable kernels: "
                    f"{problem}. Please report it; {REMEDY}.{where(node)}",
                )
        return expected
