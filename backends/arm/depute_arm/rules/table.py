"""The rule table, and what lets one function lower an op both in floating point and quantized."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._pytree as pytree

from depute.partitioners import Operand, RuleTable
from depute.plugins import Unsupported
from depute_arm.builder import TosaBuilder, standing_for
from depute_arm.targets import QUANTIZE_FIRST

rules = RuleTable(TosaBuilder)
Rule = Callable[..., Any]


def rule(
    names: str, *, plain: bool = True, quantized: bool = True, weighted: bool = False
) -> Callable[[Rule], Rule]:
    """Register a function that gets Values for tensors, and returns a Value in any steps or dtype.

    With `weighted`, its constants after the first argument may have a scale for each channel.
    """

    def register(function: Rule) -> Rule:
        if plain:
            rules.op(names)(_plain(function))
        if quantized:
            rules.quantized(names)(_quantized(function, weighted))
        return function

    return register


def _tensors(g: TosaBuilder) -> list[Operand]:
    return [*g.operands, *filter(None, pytree.tree_leaves(g.result))]


def _plain(function: Rule) -> Rule:
    @functools.wraps(function)
    def lower(g: TosaBuilder, *args: Any, **kwargs: Any) -> Any:
        floats = any(x.dtype.is_floating_point for x in _tensors(g))
        if floats and "FP" not in g.target.features:
            raise Unsupported(f"{g.target.name} has no floating point. {QUANTIZE_FIRST}")
        args, kwargs = pytree.tree_map_only(Operand, lambda x: x.value, (args, kwargs))
        found = function(g, *args, **kwargs)
        if not isinstance(g.result, list):
            return g.store(found).reshape(*g.shape)
        return [
            result and x and g.store(x, result).reshape(*result.shape or (1,))
            for x, result in zip(found, g.result, strict=False)
        ]

    return lower


def _quantized(function: Rule, weighted: bool) -> Rule:
    @functools.wraps(function)
    def lower(g: TosaBuilder, *args: Any, **kwargs: Any) -> Any:
        def read(x: Operand) -> Any:
            steps = x.quantization
            if steps is None:
                if x.dtype.is_floating_point and x.constant is None:
                    raise Unsupported(f"its input {x} is not quantized")
                return x.value
            is_weight = weighted and x is not args[0] and x.constant is not None
            value = standing_for(x.value, steps)
            if not is_weight and not steps.is_per_tensor:
                raise Unsupported(f"its input {x} has several scales")
            if not is_weight and value.dtype not in ("int8", "int16"):
                raise Unsupported(f"its input is quantized to {value.dtype}; int8 and int16 work")
            return value

        if "INT" not in g.target.features:
            raise Unsupported(f"it is quantized, and {g.target.name} lacks +INT")
        if g.result.quantization is None and g.result.dtype != torch.bool:
            raise Unsupported("its result is not quantized")
        sides = _tensors(g)
        is_16_bit = any(x.quantization and x.dtype == torch.int16 for x in sides)
        if is_16_bit and "int16" not in g.target.features:
            raise Unsupported(f"it has 16 bits, and {g.target.name} lacks +int16")
        values, named = pytree.tree_map_only(Operand, read, (args, kwargs))
        found = function(g, *values, **named)
        if g.result.quantization and not found.is_quantized:
            raise Unsupported("its input is not quantized")
        return g.store(found).reshape(*g.shape).bare()

    return lower
