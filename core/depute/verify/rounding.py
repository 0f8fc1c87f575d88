"""Interpreters that round in different ways, to show how far apart two correct results can be."""

from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_aggregate

from depute._torch import OpOverload, pytree
from depute.compiler.ir.delegate import Delegate
from depute.compiler.ir.interpreter import Interpreter
from depute.graph.quantization import is_conversion, is_dequantize, is_quantize, quantization_of
from depute.graph.views import alias_offset
from depute.verify.ancestry import NARROW
from depute.verify.discontinuities import is_cast, is_discontinuous, ranks, rounds_to_integer
from depute.verify.magnitudes import finite_magnitudes, without_outliers
from depute.verify.unfused import unfused_result

# A quantized file that mismatches is compared with this many runs of `OtherTies`, each with its own
# seed, before it fails the check.
OTHER_TIES = 8


class Fp16(Interpreter):
    """Simulates fp16 inside the partitions that compute in it, by rounding every value.

    A value past fp16's range becomes infinite only if `overflow` is set. The ops whose debug
    handles are in `exempt` stay in fp32.
    """

    def __init__(self, overflow: bool = False, exempt: Container[int] = ()) -> None:
        super().__init__()
        self.overflow, self.exempt, self.in_fp16 = overflow, exempt, False
        self.unfused: bool | Sequence[Any] = False

    def narrowed(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or value.dtype != torch.float32:
            return value
        rounded = value.half().float()
        if self.overflow or not (beyond := rounded.isinf() & value.isfinite()).any():
            return rounded
        mantissa, exponent = torch.frexp(value.double())
        wide = torch.ldexp(mantissa.half().double(), exponent).float()
        return rounded.where(~beyond, wide.where(wide.isfinite(), value))

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        is_exempt = "needs_fp32" in node.meta or node.meta.get("debug_handle") in self.exempt
        if is_exempt or not self.in_fp16:
            return super().operator(node, args, kwargs)
        args, kwargs = map_aggregate((args, kwargs), self.narrowed)
        if (result := unfused_result(node.target, args, kwargs, self.unfused)) is not None:
            return self.narrowed(result)
        return pytree.tree_map(self.narrowed, super().operator(node, args, kwargs))

    def delegate(self, node: Node, delegate: Delegate, inputs: Sequence[Any]) -> list[Any]:
        self.in_fp16, self.unfused = delegate.spec.fp16, delegate.spec.unfused
        results = super().delegate(node, delegate, inputs)
        self.in_fp16 = False
        return results


class Precise(Interpreter):
    """Runs an fp16, bf16 or quantized graph in fp32, as the reference for measuring noise.

    Weights stay quantized, so their error does not count as noise and cannot loosen the tolerance.
    """

    def value(self, tensor: Any) -> Any:
        narrow = isinstance(tensor, Tensor) and tensor.dtype in NARROW
        return super().value(tensor.float() if narrow else tensor)

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        def widen(value: Any) -> Any:
            return torch.float32 if isinstance(value, torch.dtype) and value in NARROW else value

        args, kwargs = map_aggregate((args, kwargs), widen)
        if node.target is torch.ops.aten._softmax.default:
            args = (*args[:2], False)
        if is_dequantize(node) and hasattr(args[0], "unrounded"):
            return args[0].unrounded
        result = super().operator(node, args, kwargs)
        if is_quantize(node):
            result.unrounded = args[0]
        return result


class OtherTies(Fp16):
    """Runs a quantized graph, rounding values near a tie up or down at random, as a backend may."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        if is_quantize(node) and (q := quantization_of(node)):
            args = (_jittered(args[0], 0.1 / max(q.high - q.low, 1), self.generator), *args[1:])
        return super().operator(node, args, kwargs)


class Jitter(Interpreter):
    """Adds to each op's result the random error that another order of summation could cause."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        result = super().operator(node, args, kwargs)
        if not isinstance(node.target, OpOverload) or is_conversion(node):
            return result
        is_exact = alias_offset(node) is not None or is_cast(node)
        return result if is_exact else pytree.tree_map_only(Tensor, self._jitter, result)

    def _jitter(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point() or _is_whole(tensor):
            return tensor
        # PyTorch accumulates fp16 and bf16 in fp32, so only their final rounding can differ.
        units = 1 if tensor.dtype in NARROW else 8
        return _jittered(tensor, units * torch.finfo(tensor.dtype).eps, self.generator)


class Tipped(Interpreter):
    """Shifts the input of each discontinuous op, so that near-ties fall the other way.

    The shift is `tolerance` times the input's scale, in the direction of `sign`. A float that is
    rounded to an integer moves by at most 0.5, so the integer changes by at most 1.
    """

    def __init__(self, tolerance: float, sign: int, seed: int) -> None:
        super().__init__()
        self.tolerance, self.sign = tolerance, sign
        self.generator = torch.Generator().manual_seed(seed)

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        if is_discontinuous(node):
            args = [self._tipped(node, x, position) for position, x in enumerate(args)]
        return super().operator(node, args, kwargs)

    def _tipped(self, node: Node, x: Any, position: int) -> Any:
        if not isinstance(x, Tensor) or not x.is_floating_point() or _is_whole(x):
            return x
        distance = self.tolerance * float(without_outliers(finite_magnitudes(x)).max())
        if rounds_to_integer(node):
            shift: Any = min(distance, 0.5)
        elif ranks(node):
            shift = torch.empty(x.shape).uniform_(-distance, distance, generator=self.generator)
        else:
            # The two sides of a comparison move apart.
            shift = -distance if position else distance
        # An exact zero, as from a ReLU, is zero in every implementation.
        return (x + self.sign * shift * (x != 0)).to(x.dtype)


def _is_whole(tensor: Tensor) -> bool:
    """Floats that are all whole numbers are counts, positions or masks, and have no error."""
    return bool((tensor == tensor.round()).all())


def _jittered(tensor: Tensor, most: float, generator: torch.Generator) -> Tensor:
    wide = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
    factors = torch.empty_like(wide).uniform_(-most, most, generator=generator)
    moved = (wide * (1 + factors)).to(tensor.dtype)
    return moved.where(moved.isfinite(), tensor)
