"""Infers facts about values from a graph's structure: bounds, and where infinity is expected."""

import math
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from depute.graph.nodes import (
    arguments,
    base_name,
    constant_of,
    is_getitem,
    operators,
    state_of,
    user_inputs,
    with_getitems,
)
from depute.graph.quantization import is_quantize

Bounds = tuple[float, float]
_ANY = (-math.inf, math.inf)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each element of these ops' results is an element of their first argument.
_SELECTING = _names("""view squeeze unsqueeze expand repeat permute transpose t slice select clone
flip roll index index_select gather split split_with_sizes unbind amax amin max_pool2d""")
# Each element of these ops' results is an element of one of their arguments.
_MERGING = _names("""cat stack where masked_fill maximum minimum max min pad constant_pad_nd tril
triu _to_copy copy index_put slice_scatter select_scatter max_pool2d_with_indices""")
_COPYING = _SELECTING | _MERGING
COMPARISONS = _names("eq ne lt le gt ge")
# These ops give the same result for -inf as for any very negative number.
_ABSORBING = COMPARISONS | _names("""softmax _softmax exp sigmoid hardsigmoid tanh relu relu6 elu
softplus hardtanh clamp_min argmax sign""")
# These ops can turn NaN or an infinity into a finite result.
_REPAIRING = _ABSORBING | _names("""where masked_fill nan_to_num isnan isinf isfinite clamp
clamp_max maximum minimum fmax fmin atan erf""")
# A mask that is scaled by less than this may no longer hide its scores.
_LEAST_FACTOR = 2.0**-8


def name_of(node: Node) -> str:
    """An ATen op's name without its overload, or "" for any other node."""
    return base_name(node) if getattr(node.target, "namespace", "") == "aten" else ""


def is_float(value: Any) -> bool:
    """Whether an argument is a tensor in fp32 or fp16."""
    dtype = getattr(value.meta.get("val"), "dtype", None) if isinstance(value, Node) else None
    return dtype in (torch.float32, torch.float16)


def bounds_of(value: Any, depth: int = 8) -> Bounds:
    """Return bounds on an argument's elements that hold for any input. Looks `depth` ops back."""
    if isinstance(value, (int, float)):
        return value, value
    if (known := constant_of(value)) is not None and known.numel() and is_float(value):
        return float(known.min()), float(known.max())
    if not depth or not isinstance(value, Node) or not (name := name_of(value)):
        return _ANY
    given = arguments(value)
    if name in ("abs", "square") or (name == "pow" and given.get("exponent") == 2):
        return 0, math.inf
    if name in ("exp", "softplus", "sqrt", "sigmoid", "tanh"):
        return -1 if name == "tanh" else 0, 1 if name in ("sigmoid", "tanh") else math.inf
    low, high = bounds_of(given.get("self"), depth - 1)
    if name in _SELECTING or name == "mean":
        return low, high
    if name == "neg":
        return -high, -low
    if name == "add" and given["alpha"] == 1:
        least, most = bounds_of(given["other"], depth - 1)
        return low + least, high + most
    if name in ("relu", "clamp", "clamp_min", "clamp_max"):
        floor, ceiling = 0 if name == "relu" else given.get("min"), given.get("max")
        if floor is not None:
            least, most = bounds_of(floor, depth - 1)
            low, high = max(low, least), max(high, most)
        if ceiling is not None:
            least, most = bounds_of(ceiling, depth - 1)
            low, high = min(low, least), min(high, most)
        return low, high
    return _ANY


class Masks:
    """Finds where a very negative number can stand in for -inf, as in an attention mask."""

    def __init__(self, graph: Graph) -> None:
        # The values in which replacing -inf by a very negative number changes no output.
        self._absorbed: set[Node] = set()
        # Those values, and also the ones from which the very negative number reaches an output and
        # is still very negative there.
        self._harmless: set[Node] = set()
        for node in reversed(graph.nodes):
            if all(self._absorbs(user, node) for user in node.users):
                self._absorbed.add(node)
            if all(self.accepts(user, node) for user in node.users):
                self._harmless.add(node)

    def accepts(self, user: Node, value: Node) -> bool:
        """Whether `user` may read a very negative number from `value` in place of -inf."""
        is_passed_on = user in self._harmless and _shifts_or_copies(user, value)
        return user.op == "output" or is_passed_on or self._absorbs(user, value)

    def _absorbs(self, user: Node, value: Node) -> bool:
        name = name_of(user)
        if name in _ABSORBING or is_quantize(user) or not (user.users or user.op == "output"):
            return True
        given = arguments(user) if name else {}
        if name == "scaled_dot_product_attention":
            return value is given["attn_mask"]
        if name == "clamp" and given["min"] is not None:
            return True
        return user in self._absorbed and _keeps_masks(user, value)


def _copies(node: Node) -> bool:
    return is_getitem(node) or name_of(node) in _COPYING


def _shifts_or_copies(node: Node, operand: Node) -> bool:
    name = name_of(node)
    if name in ("add", "sub") and node.args[1] is operand:
        return name == "add" and arguments(node)["alpha"] == 1
    return _copies(node) or name in ("add", "sub", "clamp", "log_softmax", "_log_softmax")


def _keeps_masks(node: Node, operand: Node) -> bool:
    """Whether an op's result is very negative wherever this operand is."""
    name = name_of(node)
    if name in ("mul", "div") and node.args[0] is operand:
        low, high = bounds_of(node.args[1], 1)
        return low >= _LEAST_FACTOR if name == "mul" else 0 < low <= high <= 1 / _LEAST_FACTOR
    return _shifts_or_copies(node, operand)


def masked_at_run_time(graph: Graph) -> set[Node]:
    """Return the values that may hold -inf at positions that depend on the graph's inputs."""
    found = set(user_inputs(graph))
    for node in operators(graph):
        if name_of(node) in ("where", "masked_fill"):
            condition = node.args[name_of(node) == "masked_fill"]
            if constant_of(condition) is None and any(map(_holds_minus_infinity, node.args)):
                found.add(node)
        floats = (x for x in node.all_input_nodes if x in found and is_float(x))
        is_passed_on = name_of(node) == "log" or any(_keeps_masks(node, x) for x in floats)
        if is_passed_on and bounds_of(node)[0] == -math.inf:
            found.add(node)
    return found


def _holds_minus_infinity(value: Any) -> bool:
    is_fixed = not isinstance(value, Node) or constant_of(value) is not None
    return is_fixed and bounds_of(value)[0] == -math.inf


def _is_elementwise(node: Node) -> bool:
    return _copies(node) or torch.Tag.pointwise in getattr(node.target, "tags", ())


def only_quantized(graph: Graph) -> set[Node]:
    """Return the values that are only ever quantized, directly or after elementwise ops."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        leads_there = (is_quantize(u) or (u in found and _is_elementwise(u)) for u in node.users)
        if node.users and all(leads_there):
            found.add(node)
    return found


def repairs(graph: Graph, sources: Container[Node]) -> set[Node]:
    """Return the ops on each elementwise path from one of `sources` to an op in _REPAIRING.

    On such a path, the model replaces a NaN or an infinity with a finite value. Examples are
    `log(x).clamp(min=-20)` and `where(y == 0, 0, x / y)`.
    """
    reached: set[Node] = set()
    ends: set[Node] = set()
    for node in graph.nodes:
        follows = any(x in reached for x in node.all_input_nodes)
        if follows and name_of(node) in _REPAIRING:
            ends.add(node)
        if node in sources or (follows and node not in ends and _is_elementwise(node)):
            reached.add(node)
    found = set(ends)
    for node in reversed(graph.nodes):
        if node in reached and not found.isdisjoint(node.users):
            found.add(node)
    return found


def float_inputs(partition: Sequence[Node], holds_state: bool) -> list[Node]:
    """Return the float tensors that a partition gets in each run."""
    inside = set(with_getitems(partition))
    read = dict.fromkeys(x for op in partition for x in op.all_input_nodes if x not in inside)
    given = (x for x in read if constant_of(x) is None and not (holds_state and state_of(x)))
    return list(filter(is_float, given))
