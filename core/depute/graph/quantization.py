"""Recognizing quantized ops in a graph.

PyTorch writes a quantized op as the float op, with a dequantize on each input and a quantize on its
result. Those conversions have many overloads, and this module describes them all in one way.
"""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from depute._torch import is_erased
from depute.errors import Unsupported
from depute.graph.fusion import clamp_range
from depute.graph.nodes import (
    arguments,
    constant_of,
    first_argument,
    is_getitem,
    operators,
    producer,
    remove_unused,
    replace,
)
from depute.graph.sizes import expressions


@dataclass(frozen=True, eq=False)
class Quantization:
    """Integers from `low` to `high` stand for `(integer - zero_point) * scale`."""

    dtype: torch.dtype
    low: int
    high: int
    # The scale and the zero point are numbers for per-tensor quantization, and None for dynamic
    # quantization. Otherwise they are tensors of the quantized tensor's rank, with an item for each
    # block.
    scale: Any
    zero_point: Any
    # The sizes of the blocks that share a scale, or None for the whole tensor.
    block: tuple[int, ...] | None = None

    @property
    def is_dynamic(self) -> bool:
        return self.scale is None

    @property
    def is_per_tensor(self) -> bool:
        """Whether there is one scale for the whole tensor, and it is known at export."""
        return isinstance(self.scale, float)

    @property
    def is_symmetric(self) -> bool:
        return not self.is_dynamic and not torch.as_tensor(self.zero_point).any()

    def channel_scales(self, axis: int, count: int) -> torch.Tensor:
        """Return one scale for each of the `count` channels along `axis`.

        Raises Unsupported if the scales are dynamic, or vary along another axis.
        """
        if self.is_per_tensor:
            return torch.full((count,), self.scale)
        if self.is_dynamic or not self.scale.shape[axis] == self.scale.numel() == count:
            raise Unsupported(f"its scales are for blocks of {self.block}, not for channels")
        return self.scale.flatten().float()

    def same_steps(self, other: "Quantization") -> bool:
        """Whether both are per tensor, with the same dtype, scale and zero point."""
        ours, theirs = ((q.dtype, q.scale, q.zero_point) for q in (self, other))
        return self.is_per_tensor and other.is_per_tensor and ours == theirs

    def reals(self, integers: torch.Tensor) -> torch.Tensor:
        """Dequantize a constant: to float32, or to float64 for integers of more than 16 bits."""
        dtype = torch.float64 if integers.dtype.itemsize > 2 else torch.float32
        scale, zero = (torch.as_tensor(x, dtype=dtype) for x in (self.scale, self.zero_point))
        for dim, size in enumerate(self.block or ()):
            if 1 < size < integers.shape[dim]:
                scale, zero = (x.repeat_interleave(size, dim) for x in (scale, zero))
        return (integers.to(dtype) - zero) * scale

    def integer(self, value: float) -> int:
        """Quantize one number. The quantization must be per tensor."""
        integers = (torch.tensor(float(value)) * (1 / self.scale)).round().double()
        return int((integers + self.zero_point).clamp(self.low, self.high))


def quantize_bias(bias: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """Quantize a float bias to int32. `scales` are the input's scale times the weight's."""
    integers = (bias.double() / scales.double()).round()
    # The bias shares an int32 accumulator with the dot product, so it may use half of the range.
    if not integers.abs().max() <= 2**30:
        raise Unsupported(
            f"its quantized bias, {integers.abs().max():.3g}, is too large for 32 bits"
        )
    return integers.to(torch.int32)


def pack_nibbles(integers: torch.Tensor) -> torch.Tensor:
    """Pack pairs of 4-bit values into bytes along the last dim, the first in the low bits."""
    return (integers[..., ::2] & 15) | (integers[..., 1::2] << 4)


def _kind(node: Node) -> str:
    if getattr(node.target, "namespace", "") not in ("quantized_decomposed", "torchao"):
        return ""
    name: str = node.target.__name__
    kind = name.partition("_")[0]
    return kind if kind in ("quantize", "dequantize", "choose") else ""


def is_quantize(node: Node) -> bool:
    """Whether a node turns floats into integers, with any of PyTorch's quantize ops."""
    return _kind(node) == "quantize"


def is_dequantize(node: Node) -> bool:
    """Whether a node turns quantized integers back into floats."""
    return _kind(node) == "dequantize"


def is_conversion(node: Node) -> bool:
    """Whether a node quantizes, dequantizes, or chooses quantization parameters."""
    return bool(_kind(node))


def quantization_of(node: Node) -> Quantization | None:
    """Return a quantize or dequantize node's parameters. None for other or unsupported nodes."""
    if not (is_quantize(node) or is_dequantize(node)):
        return None
    given = arguments(node)
    integers = (node if is_quantize(node) else given["input"]).meta["val"]
    shape = expressions(integers)
    scale: Any = given.get("scale", given.get("scales"))
    zero: Any = given.get("zero_point", given.get("zero_points"))
    low, high = given["quant_min"], given["quant_max"]
    if isinstance(low, Node) or integers.is_floating_point():
        return None
    limits = torch.iinfo(integers.dtype)
    low, high = int(limits.min if low is None else low), int(limits.max if high is None else high)
    block = given.get("block_size", shape)
    if "axis" in given:
        block = [1 if dim == given["axis"] % len(shape) else n for dim, n in enumerate(shape)]
    elif "group_size" in given:
        block = (1, min(given["group_size"], shape[-1]))
    elif "token" in str(node.target):
        block = (*(1,) * (len(shape) - 1), shape[-1])
    block = None if tuple(block) == shape else tuple(block)
    known: list[Any] = [constant_of(x) if isinstance(x, Node) else x or 0 for x in (scale, zero)]
    scale, zero = known
    if scale is None or zero is None:
        return Quantization(integers.dtype, low, high, None, None, block)
    if block is None:
        whole = float(zero).is_integer()
        return Quantization(integers.dtype, low, high, float(scale), int(zero)) if whole else None
    grid = [1 if n == size else n // size for n, size in zip(shape, block, strict=True)]
    if not all(isinstance(count, int) for count in grid):
        return None
    zero = zero.reshape(grid) if torch.is_tensor(zero) else torch.zeros(grid, dtype=torch.int8)
    return Quantization(integers.dtype, low, high, scale.reshape(grid), zero, block)


def _chain(dequantize: Node) -> list[Node]:
    """Return the nodes that make up one dequantized input.

    For dynamic quantization these are choose_qparams, its two getitems, the quantize and the
    dequantize. Otherwise there is only the dequantize.
    """
    source, *rest = dequantize.all_input_nodes
    if len(rest) == 2 and all(map(is_getitem, rest)) and is_quantize(source):
        chooser = producer(rest[0])
        picks = [(producer(item), item.args[1]) for item in rest]
        if (
            _kind(chooser) == "choose"
            and picks == [(chooser, 0), (chooser, 1)]
            and source.all_input_nodes == [first_argument(chooser), *rest]
        ):
            return [chooser, *rest, source, dequantize]
    return [dequantize]


@dataclass(frozen=True)
class QuantizedOp:
    """An op together with the quantize and dequantize nodes that only this op uses."""

    op: Node
    # For each dequantized input: the node of the integers (or of the floats, if the quantization is
    # dynamic), and the quantization.
    inputs: dict[Node, tuple[Node, Quantization]]
    # The result's quantization, or None for floats. A following ReLU or clamp narrows its range.
    output: Quantization | None
    # All the nodes, in topological order. The last node gives the result.
    nodes: tuple[Node, ...]


def quantized_forms(op: Node) -> Iterator[QuantizedOp]:
    """Yield the ways to match a quantized op: with a quantized result, then with a float one."""
    inputs: dict[Node, tuple[Node, Quantization]] = {}
    before: list[Node] = []
    for used in filter(is_dequantize, () if is_conversion(op) else op.all_input_nodes):
        chain, quantization = _chain(used), quantization_of(used)
        private = all(set(node.users) <= {op, *chain} for node in chain)
        if quantization and private and quantization.is_dynamic == (len(chain) > 1):
            inputs[used] = first_argument(chain[0]), quantization
            before += chain
    if not inputs:
        return
    after, bounds = [op], [op.meta["clamp"]] if "clamp" in op.meta else []
    while len(after[-1].users) == 1:
        after.append(user := next(iter(after[-1].users)))
        if is_quantize(user) and (output := quantization_of(user)) and output.is_per_tensor:
            for low, high in bounds[::-1]:
                low, high = output.integer(low), output.integer(high)
                output = dataclasses.replace(output, low=low, high=high)
            yield QuantizedOp(op, inputs, output, (*before, *after))
        if len(after) > 2 or not (clamp := clamp_range(user)):
            break
        bounds.append(clamp)
    yield QuantizedOp(op, inputs, None, (*before, op))


def ops_around(node: Node) -> list[Node]:
    """Return the ops that could match as a quantized op that includes this node."""
    found = [node]
    while len(found) < 3 and (is_quantize(found[-1]) or clamp_range(found[-1])):
        found.append(first_argument(found[-1]))
    while (is_conversion(node) or is_getitem(node)) and node.users:
        node = next(iter(node.users))
    return list(dict.fromkeys([*found[::-1], node]))


def with_conversions(op: Node) -> tuple[Node, ...]:
    """Return the nodes of the QuantizedOp that `op` matches, or only `op` if it matches none."""
    form = next(quantized_forms(op), None)
    return form.nodes if form else (op,)


def conversion_leaders(nodes: Collection[Node]) -> dict[Node, Node]:
    """Map each quantized op's nodes to its last node, so `acyclic_groups` keeps them together."""
    leaders: dict[Node, Node] = {}
    for op in nodes:
        for form in quantized_forms(op):
            if all(node in nodes or is_getitem(node) for node in form.nodes):
                leaders |= dict.fromkeys(form.nodes[:-1], form.nodes[-1])
                break
    return leaders


def tidy_conversions(graph: Graph) -> None:
    """Drop each quantize that only undoes a dequantize, and copy each dequantize for each user.

    No two ops then share a dequantize, so each can go to a backend together with its own.
    """
    for node in [node for node in graph.nodes if is_quantize(node)]:
        _place_like(node, source := first_argument(node))
        if is_dequantize(source) and source.meta["val"].dtype == torch.float32:
            old, new = quantization_of(source), quantization_of(node)
            if old and new and old.same_steps(new) and new.low <= old.low <= old.high <= new.high:
                replace(node, first_argument(source))
    dequantizes = [node for node in graph.nodes if is_dequantize(node)]
    for node in dequantizes:
        chain = _chain(node)
        # Make no copy for a user that is itself a conversion. If the tensor is quantized again at
        # run time, choose_qparams and the quantize must keep reading the same node.
        for user in [user for user in node.users if not is_conversion(user)]:
            copies: dict[Node, Node] = {}
            with graph.inserting_before(user):
                for old_node in chain:
                    copies[old_node] = graph.node_copy(old_node, lambda n, c=copies: c.get(n, n))
                    _place_like(copies[old_node], user)
            user.replace_input_with(node, copies[node])
    if dequantizes:
        remove_unused(graph)
        _place_edges(graph)


def _place_edges(graph: Graph) -> None:
    """Attribute an input's conversion to its first reader, and an output's to its producer."""
    for node in reversed(graph.nodes):
        if is_conversion(node) and first_argument(node).op == "placeholder" and node.users:
            _place_like(node, min(node.users))
    for node in filter(is_dequantize, graph.output_node().all_input_nodes):
        _place_like(node, first_argument(node))


def _place_like(conversion: Node, op: Node) -> None:
    """Give a conversion the module and source line of an op, so that reports group the two."""
    keys = ("nn_module_stack", "stack_trace") if op.op == "call_function" else ()
    conversion.meta.update({key: op.meta[key] for key in keys if key in op.meta})


def fold_quantize_pairs(graph: Graph, ops: Collection[Any] | None = None) -> None:
    """Fold the dequantize and quantize nodes around each op, or each of `ops`, into the op.

    The op then works on integers, so PyTorch can no longer run the graph. `meta["quantization"]`
    describes the result, and its range includes any fused ReLU or clamp.
    `meta["input_quantizations"]` maps each argument's name to its Quantization, in the argument's
    nesting, with None for a tensor that has none. A backend that is written with a `RuleTable` uses
    `RuleTable.quantized` instead of this pass.
    """
    tidy_conversions(graph)
    for node in operators(graph):
        if is_erased(node) or (ops is not None and node.target not in ops):
            continue
        form = next(quantized_forms(node), None)
        if form is None or form.output is None:
            continue
        known = {used: quantization for used, (_, quantization) in form.inputs.items()}
        node.meta["input_quantizations"] = dict(map_arg(arguments(node), known.get))
        node.meta.update(quantization=form.output, val=form.nodes[-1].meta["val"])
        node.meta.pop("clamp", None)
        for used, (source, _) in form.inputs.items():
            node.replace_input_with(used, source)
        form.nodes[-1].replace_all_uses_with(node)
        for gone in reversed(form.nodes):
            if gone is not node:
                graph.erase_node(gone)
    remove_unused(graph)
