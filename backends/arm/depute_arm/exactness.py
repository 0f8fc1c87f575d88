"""Finds float ops whose error in the last bit would change the result of a later discrete op.

TOSA has no float division, square root or log2. With x * (1 / 61) in place of x / 61, 61 becomes
0.99999994, which a cast to an integer then turns into 0.
"""

import math

from torch.fx import Node

from depute.graph import arguments, base_name, is_quantize

# PyTorch gives an exact result for these ops where one exists, but their TOSA formulas may not.
_INEXACT = {
    *("div", "sqrt", "log2", "log10", "exp2", "hardsigmoid", "hardswish", "mean", "var", "std"),
    *("avg_pool1d", "avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d"),
    "_adaptive_avg_pool2d",
}
_DISCRETE = {
    *("floor", "ceil", "trunc", "round", "frac", "floor_divide", "remainder", "fmod"),
    *("eq", "ne", "lt", "le", "gt", "ge", "sign", "heaviside", "threshold", "hardshrink"),
    *("bucketize", "searchsorted", "histc", "isin"),
}
# These ops add rounding errors of their own, so a model cannot rely on their results' last bit.
_LAYERS = {
    *("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "scaled_dot_product_attention"),
    *("convolution", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"),
    *("softmax", "_softmax", "layer_norm", "rms_norm", "group_norm", "instance_norm"),
}


def _is_inexact(node: Node) -> bool:
    name, given = base_name(node), arguments(node)
    if name == "pow" and isinstance(exponent := given["exponent"], (int, float)):
        return exponent < 0 or exponent % 1 != 0
    if name == "div" and isinstance(divisor := given["other"], (int, float)):
        # The reciprocal of a power of two is exact.
        return abs(math.frexp(divisor)[0]) != 0.5
    return name in _INEXACT


def _is_discrete(node: Node) -> bool:
    if base_name(node) in ("_to_copy", "copy"):
        return not node.meta["val"].is_floating_point()
    return base_name(node) in _DISCRETE or bool(node.kwargs.get("rounding_mode"))


def exposing_op(node: Node) -> Node | None:
    """Return a discrete op that an inexact op's result reaches before any layer, or else None."""
    pending, seen = [node] if _is_inexact(node) else [], set()
    while pending:
        for user in pending.pop().users:
            if _is_discrete(user):
                return user
            if user not in seen and base_name(user) not in _LAYERS and not is_quantize(user):
                seen.add(user)
                pending.append(user)
    return None
