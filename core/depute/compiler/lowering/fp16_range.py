"""Finds the ops whose values fp16 cannot hold, from the graph and from the example's values.

Such an op gets `meta["needs_fp32"]`, with the reason. It is then left to the next partitioner,
unless the backend can compute single ops in fp32.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Graph, Node

from depute._torch import pytree
from depute.compiler.ir.interpreter import Interpreter, copies
from depute.compiler.ir.method import Method
from depute.compiler.lowering.fp16_rewrites import fuse_rms_norms, rescale_masks, squared
from depute.compiler.lowering.value_flow import COMPARISONS, Masks, name_of
from depute.graph.nodes import (
    add_note,
    all_graphs,
    arguments,
    constant_of,
    operators,
    state_of,
    user_inputs,
    writes,
)
from depute.graph.quantization import quantized_forms
from depute.graph.sizes import upper_bound

LARGEST, _SMALLEST_NORMAL = torch.finfo(torch.float16).max, torch.finfo(torch.float16).tiny
# Other inputs may give larger values, so the example's values must stay below fp16's maximum
# divided by this.
_HEADROOM = 4
# These ops neither compress nor bound their operands, so a value out of range stays out of range.
_NAMES = """add sub rsub mul div neg square pow sum mean cumsum amax amin max min maximum minimum
clamp clamp_min where masked_fill view squeeze unsqueeze expand repeat permute transpose t slice
select cat stack tril triu _to_copy clone matmul mm bmm outer einsum"""
_UNBOUNDED = frozenset(_NAMES.split())
# These ops bring a very large or very small operand back into range. Their result would fit in
# fp16, but it is wrong if the operand has already overflowed or underflowed.
_COMPRESSING = ("sqrt", "rsqrt", "reciprocal", "log", "log2", "log10", "log1p")
# These ops give a result that is as large as their scalar operand.
_TAKING_SCALARS: tuple[str, ...] = ("add", "sub", "rsub", "mul", "where", "masked_fill")
_TAKING_SCALARS += ("full", "full_like", "scalar_tensor")


def is_fp32(node: Node) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) == torch.float32


def _numbers(node: Node) -> list[float]:
    """An op's scalar operands, including constants of one element."""
    given = (constant_of(x) if isinstance(x, Node) else x for x in node.args[1:])
    found = [x.item() if isinstance(x, torch.Tensor) and x.numel() == 1 else x for x in given]
    return [x for x in found if isinstance(x, (int, float))]


def _peak(value: Any) -> float:
    """The largest finite magnitude of an fp32 tensor, or 0 for anything else."""
    if getattr(value, "dtype", None) != torch.float32 or not value.numel():
        return 0.0
    low, high = map(float, value.aminmax())
    is_finite = math.isfinite(low) and math.isfinite(high)
    return max(-low, high) if is_finite else float(value.abs().nan_to_num(0, 0, 0).max())


def _passes_on(node: Node, operand: Node) -> bool:
    """Whether an op's result is out of range if this operand is."""
    return is_fp32(node) and name_of(node) in _UNBOUNDED and not _compresses(node, operand)


def _compresses(node: Node, operand: Node) -> bool:
    if name_of(node) == "pow":
        return any(exponent < 1 for exponent in _numbers(node))
    return name_of(node) in _COMPRESSING or (name_of(node) == "div" and node.args[1] is operand)


def _paths(
    graph: Graph,
    starts: Callable[[Node], bool],
    ends: Callable[[Node, Node], bool],
    adjacent: bool = True,
) -> set[Node]:
    """Return the ops on each path from a `starts` op, through _UNBOUNDED ops, to an `ends` op.

    Unless `adjacent` is true, at least one op must lie between the start and the end.
    """
    sources = {node for node in graph.nodes if is_fp32(node) and starts(node)}
    carried: set[Node] = set()
    ops = operators(graph) if sources else []
    for node in ops:
        reached = (x for x in node.all_input_nodes if x in sources or x in carried)
        if any(_passes_on(node, x) for x in reached):
            carried.add(node)
    found: set[Node] = set()
    for node in reversed(ops):
        for operand in node.all_input_nodes:
            on_path = operand in carried or operand in sources
            if on_path and node in found and node in carried and _passes_on(node, operand):
                found.add(operand)
            elif on_path and (adjacent or operand in carried) and ends(node, operand):
                found |= {node, operand}
    return found


def _is_unshifted_exp(node: Node) -> bool:
    """Whether this is an `exp` whose argument is not known to be at most 0."""
    if name_of(node) != "exp":
        return False
    x: Any = node.args[0]
    names = [name_of(n) for n in (x, *x.all_input_nodes)]
    return not (names[:1] == ["neg"] and "abs" in names) and not (
        names[:1] == ["sub"] and _depends_on_a_maximum(x.args[1])
    )


def _depends_on_a_maximum(node: Any, depth: int = 3) -> bool:
    if not isinstance(node, Node) or node.op != "call_function" or not depth:
        return False
    is_maximum = "max" in str(node.target)
    return is_maximum or any(_depends_on_a_maximum(x, depth - 1) for x in node.all_input_nodes)


def _has_tiny_eps(node: Node) -> bool:
    is_floor = name_of(node) in ("add", "clamp", "clamp_min", "maximum")
    return is_floor and any(0 < x < _SMALLEST_NORMAL for x in _numbers(node))


def _reads_integers(node: Node) -> bool:
    values = (x.meta["val"] for x in node.all_input_nodes if constant_of(x) is None)
    kinds = (torch.int16, torch.int32, torch.int64)
    is_unbounded = name_of(node) in _UNBOUNDED
    return is_unbounded and any(getattr(x, "dtype", None) in kinds for x in values)


def _holds_integers(node: Node) -> bool:
    """Whether an fp32 value comes from integers, which fp16 holds exactly only up to 2048."""
    return name_of(node) == "arange" or _reads_integers(node)


def _is_input(node: Node) -> bool:
    return node.op == "placeholder" and constant_of(node) is None


def _is_discrete(node: Node, _: Node) -> bool:
    is_integer_cast = name_of(node) == "_to_copy" and not node.meta["val"].is_floating_point()
    return is_integer_cast or name_of(node) in ("floor", "ceil", "round", "trunc", *COMPARISONS)


def _accumulation(graph: Graph, buffer: Node, new: Node) -> set[Node]:
    """Return the ops that add to a mutable buffer's old value. Their rounding errors build up."""
    path = _paths(graph, lambda node: node is buffer, lambda node, _: node is new)
    # `old * (1 - mask) + new * mask` replaces values, as a KV cache's update may.
    readers = path.intersection(buffer.users)
    if all(name_of(x) == "mul" and "rsub" in map(name_of, x.all_input_nodes) for x in readers):
        return set()
    return path if any(name_of(node) in ("add", "sub", "rsub") for node in path) else set()


def _wide_values(graph: Graph, known: Iterable[Node] = ()) -> set[Node]:
    """Return the values that exceed fp16's range because of a large constant, such as a mask."""
    wide = set(known)
    for node in filter(is_fp32, graph.nodes):
        if node.op != "call_function":
            if _peak(constant_of(node)) > LARGEST:
                wide.add(node)
        elif name_of(node).startswith("clamp") and any(abs(x) <= LARGEST for x in _numbers(node)):
            continue
        else:
            has_huge = name_of(node) in _TAKING_SCALARS and _has_huge_scalar(node)
            if has_huge or any(x in wide and _passes_on(node, x) for x in node.all_input_nodes):
                wide.add(node)
    return wide


def _has_huge_scalar(node: Node) -> bool:
    """Whether a scalar operand can exceed fp16's range. A dynamic size counts with its maximum."""
    given = (x.meta["val"] if isinstance(x, Node) else x for x in node.args)
    bounds = (upper_bound(x) if isinstance(x, torch.SymInt) else x for x in given)
    return any(isinstance(x, (int, float)) and LARGEST < abs(x) < math.inf for x in bounds)


def _mask_inputs(graph: Graph) -> list[Node]:
    """Return the float inputs that are attention masks, and so may hold a value such as -1e9."""
    attentions = (x for x in operators(graph) if name_of(x) == "scaled_dot_product_attention")
    used, masks = {arguments(x)["attn_mask"] for x in attentions} - {None}, Masks(graph)
    sources = set(used)
    for node in reversed(graph.nodes):
        if node in sources:
            sources.update(x for x in node.all_input_nodes if _passes_on(node, x))
    inputs = filter(is_fp32, sources.intersection(user_inputs(graph)))
    return [node for node in inputs if all(masks.accepts(user, node) for user in node.users)]


def mark(nodes: Iterable[Node], reason: str) -> None:
    for node in nodes:
        # Skip a quantized op with an integer output, since it has no fp16 values.
        if name_of(node) and not any(form.output for form in quantized_forms(node)):
            node.meta.setdefault("needs_fp32", reason)


def mark_by_structure(graph: Graph) -> None:
    """Mark the ops that can leave fp16's range on ordinary inputs, whatever the example holds."""

    def is_periodic(node: Node, _: Node) -> bool:
        return name_of(node) in ("sin", "cos")

    def is_probability(node: Node) -> bool:
        return name_of(node) in ("sigmoid", "softmax", "_softmax")

    def is_logarithm(node: Node, _: Node) -> bool:
        return name_of(node) in ("log", "log2", "log10", "log1p")

    squares = _paths(graph, lambda node: bool(squared(node)), _compresses, adjacent=False)
    mark(squares, "a sum of squares")
    mark(_paths(graph, _is_unshifted_exp, _compresses), "a sum of exponentials")
    mark(_paths(graph, is_probability, is_logarithm), "the logarithm of a probability")
    mark(_paths(graph, _has_tiny_eps, _compresses), "an eps below 6e-5")
    mark(_paths(graph, _is_input, is_periodic, adjacent=False), "angles from positions")
    mark(_paths(graph, _holds_integers, is_periodic), "angles from positions")
    mark(_paths(graph, _holds_integers, _is_discrete), "integers above 2048")
    for buffer, new in writes(graph).items():
        if state_of(buffer):
            mark(_accumulation(graph, buffer, new), "a buffer that accumulates")
    quotients = (node for node in operators(graph) if name_of(node) == "div")
    mark(filter(_has_huge_scalar, quotients), "a divisor past 65504")
    _mark_wide(_wide_values(graph))


def _mark_wide(values: Iterable[Node]) -> None:
    for value in values:
        mark([value, *value.users], "a mask or a constant past 65504")


class _RangeSurvey(Interpreter):
    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        result = super().operator(node, args, kwargs)
        values = pytree.tree_leaves((args, kwargs, result))
        # Mark the op if a value is too near fp16's maximum. A mask such as -30000 only has to fit,
        # since it is the same for every input.
        tensors = [x for x in values if _peak(x) > LARGEST / _HEADROOM]
        if any(_peak(x) > LARGEST or not _is_large_only_as_a_mask(x) for x in tensors):
            mark([node], "the example's values, which near or pass 65504")
        return result


def _is_large_only_as_a_mask(tensor: torch.Tensor) -> bool:
    large = tensor[tensor.isfinite() & (tensor.abs() > LARGEST / _HEADROOM)]
    return bool(large.max() < 0 and large.max() - large.min() < LARGEST / 16)


def prepare_for_fp16(method: Method, accepts: Callable[[Node], Any]) -> None:
    """Rewrite RMS norms and masks to fit in fp16, and mark the other ops that need fp32."""
    given = zip(user_inputs(method.graph), method.example or (), strict=False)
    wide_inputs = [node for node, value in given if _peak(value) > LARGEST]
    masks = _mask_inputs(method.graph)
    counts: Counter[str] = Counter()
    for graph in all_graphs(method.graph):
        counts["RMS norms"] += fuse_rms_norms(graph, accepts)
        counts["attention masks"] += rescale_masks(graph, _wide_values(graph, wide_inputs + masks))
        mark_by_structure(graph)
    _mark_wide(_wide_values(method.graph, masks))
    if +counts:
        listed = ", ".join(f"{kind} ({count})" for kind, count in (+counts).items())
        add_note(method.graph, f"Rewritten to stay within fp16's range: {listed}")
    run_example(method, _RangeSurvey())


def run_example(method: Method, survey: Interpreter) -> None:
    """Run the method's example, if it has one, through an interpreter that inspects its values."""
    if method.example is not None:
        # If the graph fails on its example, verification says so with a better message.
        with torch.random.fork_rng(devices=[]), contextlib.suppress(Exception):
            survey.run(method.graph, copies(method.example))
