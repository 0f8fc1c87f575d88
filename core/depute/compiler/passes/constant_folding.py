"""Constant folding: ops that depend only on constants are computed at export."""

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from depute._torch import is_erased, quantized
from depute.graph.nodes import (
    add_constant,
    bodies_of,
    call,
    constant_of,
    first_argument,
    is_operator,
    is_random,
    leaves,
    placeholders,
    remove_unused,
    replace,
    tensors_of,
)
from depute.graph.quantization import tidy_conversions
from depute.graph.sizes import is_static
from depute.graph.views import PERMUTES

aten = torch.ops.aten

# To keep the file small, an op whose result has more bytes than this is folded only if the result
# is no larger than the op's inputs.
_MAX_FOLDED_BYTES = 1 << 20


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Run PyTorch on one thread, so that its rounding, and so the file, is the same everywhere."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)


def _size(tensors: Iterable[torch.Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def fold(node: Node) -> bool:
    """Replace a node with its value, if that is known."""
    if not is_operator(node) or any("constant" not in used.meta for used in node.all_input_nodes):
        return False
    results = tensors_of(node)
    # Do not fold a dequantize, since backends must see the quantized weights. Do not fold a custom
    # op either, since it may have side effects.
    if "dequantize" in str(node.target) or is_random(node) or not all(map(is_static, results)):
        return False
    if getattr(node.target, "namespace", "") not in _PURE:
        return False
    most = max(_MAX_FOLDED_BYTES, _size(used.meta["val"] for used in node.all_input_nodes))
    # Judge each result alone, since a norm of a weight also returns its small statistics.
    if any(_size([result]) > most for result in results):
        return False
    try:
        values = _evaluate(node, contiguous=False)
    except (RuntimeError, IndexError):
        try:
            values = _evaluate(node, contiguous=True)
        except (RuntimeError, IndexError):
            return False  # leave the error to run time, which may never reach this op
    if [(v.shape, v.dtype) for v in values] != [(r.shape, r.dtype) for r in results]:
        return False
    if len(values) != len(leaves(node.meta["val"])):
        return False
    constants = [add_constant(node.graph, value, node.name) for value in values]
    replace(node, constants[0] if isinstance(node.meta["val"], torch.Tensor) else constants)
    return True


_PURE = ("aten", "prims", "quantized_decomposed", "torchao")


def _evaluate(node: Node, contiguous: bool) -> list[torch.Tensor]:
    """Run a node eagerly on its constant inputs.

    A constant may have any strides. `contiguous` makes them row-major, as the graph assumes.
    """
    contiguous |= "as_strided" in str(node.target)

    def value(used: Node) -> torch.Tensor:
        tensor: torch.Tensor = used.meta["constant"]
        return tensor.clone(memory_format=torch.contiguous_format) if contiguous else tensor

    args, kwargs = map_arg((node.args, node.kwargs), value)
    with torch.no_grad(), one_thread():
        results = leaves(node.target(*args, **kwargs))
    return [x for x in results if isinstance(x, torch.Tensor)]


def fold_constants(graph: Graph) -> None:
    keep_integer_weights(graph)
    for node in list(graph.nodes):
        if is_erased(node):
            continue
        for body in bodies_of(node):
            _bind_constants(node, body)
            fold_constants(body)
        fold(node)
    tidy_conversions(graph)
    remove_unused(graph)


def _bind_constants(caller: Node, body: Graph) -> None:
    """Copy weights into a branch or loop body, so that backends see them as constants."""
    operands = leaves(caller.args[-1])
    for operand, node in zip(reversed(operands), reversed(placeholders(body)), strict=False):
        if node.users and (constant := constant_of(operand)) is not None:
            node.replace_all_uses_with(add_constant(body, constant, operand.name))


def keep_integer_weights(graph: Graph) -> None:
    """Rewrite `mm(x, int8_weight.float())` as a quantized linear, so the weights stay int8.

    torchao's Int8WeightOnlyConfig is captured in that form, with its scales applied afterwards.
    """
    for node in graph.find_nodes(op="call_function", target=aten.mm.default):
        x, cast = node.args
        if cast.target not in _CASTS or cast.meta["val"].dtype != torch.float32:
            continue
        source = first_argument(cast)
        is_transposed = source.target in PERMUTES
        weight = constant_of(first_argument(source) if is_transposed else source)
        if weight is not None and weight.dtype == torch.int8:
            rows = add_constant(graph, weight if is_transposed else weight.t(), cast.name)
            unscaled = rows, 1.0, 0, -128, 127, torch.int8
            real = call(node, quantized.dequantize_per_tensor.default, *unscaled)
            replace(node, call(node, aten.linear.default, x, real))
    remove_unused(graph)


_CASTS = (aten._to_copy.default, aten.to.dtype)
