"""Composite ops: the parts of their lowering that are the same for every backend."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from depute.graph import base_name
from depute.graph.nodes import parameters
from depute.partitioners.builder import Builder, Operand
from depute.plugins import Unsupported


def _per_result(base: Any, g: Builder, x: Any, dim: int, arguments: Iterator[Any]) -> list[Any]:
    """Call a rule once for each used result of an op, with `g.result` set to that result."""
    results, values = g.result, []
    for result, rest in zip(results, arguments, strict=False):
        g.result = result
        values.append(result and base(g, x, dim, *rest))
    g.result = results
    return values


def _split(slice_: Any, g: Builder, x: Any, sizes: Any, dim: int) -> list[Any]:
    sizes = sizes if isinstance(sizes, Sequence) else [sizes] * len(g.result)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return _per_result(slice_, g, x, dim, ((start, end, 1) for start, end in bounds))


def _pad(constant_pad: Any, g: Builder, x: Any, amounts: Any, mode: str, value: Any) -> Any:
    if mode != "constant":
        raise Unsupported(f'the mode is "{mode}"; only "constant" is supported')
    return constant_pad(g, x, amounts, value or 0)


def _variance(var: Any, g: Builder, x: Any, dims: Any, unbiased: bool, keepdim: bool) -> Any:
    return var(g, x, dims, correction=int(unbiased), keepdim=keepdim)


# Lowerings of one op in terms of another. Each function's first parameter is the backend's rule for
# the other op. Keep the list in the docstring of `RuleTable.op` in step with this table.
DERIVED: dict[str, Callable[..., Any]] = {
    "relu": lambda clamp, g, x: clamp(g, x, 0, None),
    "relu6": lambda clamp, g, x: clamp(g, x, 0, 6),
    "clamp_min": lambda clamp, g, x, low: clamp(g, x, low, None),
    "clamp_max": lambda clamp, g, x, high: clamp(g, x, None, high),
    "rsub": lambda sub, g, x, y, alpha: sub(g, y, x, alpha),
    "square": lambda mul, g, x: mul(g, x, x),
    "reciprocal": lambda div, g, x: div(g, 1, x),
    "masked_fill": lambda where, g, x, mask, value: where(g, mask, value, x),
    "embedding": lambda index_select, g, table, indices, *_: index_select(g, table, 0, indices),
    "pad": _pad,
    **dict.fromkeys(("split", "split_with_sizes"), _split),
    "unbind": lambda select, g, x, dim: _per_result(select, g, x, dim, zip(itertools.count())),
    **dict.fromkeys(("var", "std"), _variance),
    **dict.fromkeys(
        ("native_layer_norm", *(f"max_pool{n}d_with_indices" for n in "123")),
        lambda first_result, g, *args: [first_result(g, *args)],
    ),
}


@dataclass(frozen=True)
class Attention:
    """The arguments of scaled_dot_product_attention, other than the query, key and value."""

    mask: Any
    is_causal: bool
    # The scale as the model gave it, which may be None. `factor` fills in the default.
    scale: Any
    # Whether several query heads may share one head of keys and values.
    enable_gqa: bool

    @classmethod
    def of(cls, args: Sequence[Any], kwargs: Any, both_masks: bool = False) -> "Attention":
        """Read the `args` and `kwargs` that a rule gets after the query, key and value.

        Raises Unsupported for dropout, and for a mask together with `is_causal` unless `both_masks`
        is set.
        """
        mask, dropout, is_causal = args
        if dropout:
            raise Unsupported(f"dropout_p is {dropout}; only 0 is supported. Call model.eval()")
        if mask is not None and is_causal and not both_masks:
            raise Unsupported("it is both masked and causal")
        return cls(mask, is_causal, kwargs["scale"], kwargs["enable_gqa"])

    def factor(self, head_size: Any) -> Any:
        """Return the number that multiplies the scores: `scale`, or PyTorch's default."""
        return int(head_size) ** -0.5 if self.scale is None else self.scale


@dataclass(frozen=True)
class Norm:
    """The arguments of a layer, RMS, group or instance norm, so that one rule lowers all four."""

    weight: Any
    bias: Any
    eps: float
    # False for an RMS norm, which does not subtract the mean.
    centered: bool
    # For a layer or RMS norm, the last dims, which are normalized together. Otherwise empty.
    dims: list[int]
    # For a group or instance norm, the number of groups of channels. Otherwise None.
    groups: Any

    @classmethod
    def of(cls, builder: Builder, x: Any, args: Sequence[Any]) -> "Norm":
        """Read a rule's `args` after the input `x`. Raises Unsupported for running statistics."""
        op, names = base_name(builder.node), [p.name for p in parameters(builder.node.target)]
        given = dict(zip(names[1:], args, strict=True))
        if given.get("running_mean") is not None or not given.get("use_input_stats", True):
            raise Unsupported("it has running statistics")
        dims = list(range(-len(given.get("normalized_shape", ())), 0))
        groups = x.shape[1] if op == "instance_norm" else given.get("num_groups")
        return cls(given["weight"], given.get("bias"), given["eps"], op != "rms_norm", dims, groups)


def affine_terms(weight: Any, bias: Any, rank: int = 0) -> Iterator[tuple[str, Any, Any]]:
    """Yield ("mul", weight, shape) and then ("add", bias, shape), but not a term that is None.

    With `rank`, the terms are per channel, and `shape` broadcasts along dim 1 of a tensor of that
    rank. Without it, `shape` is the term's own.
    """
    for op, term in (("mul", weight), ("add", bias)):
        if term is not None:
            yield op, term, (*term.shape, *(1,) * (rank - 2))


def batch_norm_terms(args: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the fp32 scale and shift per channel that an inference batch norm amounts to.

    `args` are the arguments of _native_batch_norm_legit_no_training after the input, all constant.
    """
    *terms, _momentum, eps = args
    weight, bias, mean, variance = (
        term.require_constant("statistic").float() if isinstance(term, Operand) else absent
        for term, absent in zip(terms, (1, 0, 0, 1), strict=True)
    )
    scale = weight / torch.sqrt(variance + eps)
    return scale, bias - mean * scale


def activation_formulas(op: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    """Return `formula(x, *arguments)` for each of the usual activations, by the op's name.

    The backend's values must overload arithmetic and `>`, also with numbers. `op(name, *args)`
    applies "erf", "exp", "log1p", "maximum", "minimum", "sigmoid", "tanh" or "where".
    """

    def relu6(x: Any) -> Any:
        return op("minimum", op("maximum", x, 0), 6)

    def gelu(x: Any, approximate: str) -> Any:
        if approximate == "tanh":
            return x * 0.5 * (op("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
        return x * 0.5 * (op("erf", x * math.sqrt(0.5)) + 1)

    def softplus(x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
        scaled = x * beta
        return op("where", scaled > threshold, x, op("log1p", op("exp", scaled)) / beta)

    return {
        "gelu": gelu,
        "hardsigmoid": lambda x: relu6(x + 3) / 6,
        "hardswish": lambda x: x * relu6(x + 3) / 6,
        "leaky_relu": lambda x, slope: op("where", x > 0, x, x * slope),
        "silu": lambda x: x * op("sigmoid", x),
        "softplus": softplus,
    }
