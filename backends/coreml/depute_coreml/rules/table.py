"""The rule table, the wrapper around every rule, and the rules for quantize and dequantize."""

import copy
import functools
from typing import Any

import torch

from depute.graph import constant_of, quantization_of
from depute.partitioners import Invocation, Operand, RuleTable
from depute.plugins import Unsupported
from depute_coreml import compression, mil
from depute_coreml.builder import FP16, FP32, WIDE_INTEGERS, MilBuilder, check

rules = RuleTable(MilBuilder)


def _lower(g: MilBuilder, call: Invocation, precise: bool = False, indices: bool = False) -> Any:
    """Run a rule in floating point. Dequantize its inputs and quantize its result where needed.

    A `precise` rule computes in fp32, because its intermediates would overflow or lose precision in
    fp16. With `indices`, the op's last result holds indices, and so may be int64.
    """
    results = g.used_results()
    _start(g, results, precise, indices)
    quantizations = [x.quantization for x in (*g.operands, *results) if x.quantization]
    compression.widen_for_small_scales(g, quantizations)
    if q := getattr(g.result, "quantization", None):
        g.result = _as_floats(g.result)
    made = call.run(functools.partial(_dequantized, g))
    made = g.map_results(lambda var, result: _fit(g, result, var), made)
    return compression.quantize(g, made, q) if q else made


rule = rules.decorator(_lower, quantized=True)


def _start(g: MilBuilder, results: list[Operand], precise: bool, indices: bool) -> None:
    """Decline types that Core ML lacks, and choose the floating type to compute in."""
    for x in (*g.operands, *results):
        check(x)
    if all(constant_of(x) is not None for x in g.node.all_input_nodes):
        raise Unsupported("it is a constant, too large to store")
    for x in results:
        if x.dtype == torch.int64 and not (
            indices and x is results[-1] and x.dtype != g.operands[0].dtype
        ):
            raise Unsupported(WIDE_INTEGERS)
        if x.dtype in (torch.int8, torch.uint8, torch.int16) and not x.quantization:
            raise Unsupported(f"Core ML does not compute in {x.dtype}")
    floats = [x.dtype for x in results if x.dtype.is_floating_point]
    floats = floats or [x.dtype for x in g.operands if x.dtype.is_floating_point]
    precise = precise or "needs_fp32" in g.node.meta
    g.real = FP16 if not precise and (g.fp16 or set(floats) == {torch.float16}) else FP32


def _as_floats(x: Operand) -> Operand:
    floats = copy.copy(x)
    floats.dtype, floats.constant, floats.quantization = torch.float32, None, None
    return floats


def _dequantized(g: MilBuilder, x: Operand) -> Operand:
    # Dequantize only an operand that this node reads through a dequantize node. If it reads the
    # operand directly, any quantization on it came from another op's dequantize node.
    if not x.quantization or x.node in g.node.all_input_nodes:
        return x
    floats = _as_floats(x)
    floats.value = compression.dequantize(g, x, x.quantization)
    return floats


def _fit(g: MilBuilder, result: Operand, var: Any) -> Any:
    """Check a rule's value against PyTorch's shape, and round it if the result is fp16."""
    var = var if var.rank else g.emit("expand_dims", x=var, axes=[0])
    shape = result.shape or (1,)
    pairs = zip(var.shape, shape, strict=False)
    if var.rank != len(shape) or any(isinstance(n, int) and n != size for n, size in pairs):
        found = mil.unnumbered(list(var.shape))
        raise Unsupported(f"coremltools gives it the shape {found}, but PyTorch {result}")
    g.sizes.add_tensor(var, shape)
    return g.cast(var, FP16) if result.dtype == torch.float16 else var


def _conversions(kind: str) -> list[Any]:
    op = getattr(torch.ops.quantized_decomposed, f"{kind}_per_tensor")
    return [op.default, op.tensor]


def _node_quantization(g: MilBuilder, x: Operand) -> Any:
    check(x)
    if x.constant is not None or not (quantization := quantization_of(g.node)):
        raise Unsupported("Core ML takes a quantized weight only together with its op")
    return quantization


@rules.op(*_conversions("quantize"))
def quantize(g: MilBuilder, x: Operand, *_: Any) -> Any:
    quantization = _node_quantization(g, x)
    # Rounding an fp32 input to fp16 first would change some quantized values by 1.
    g.real = FP32 if x.value.dtype == mil.types.fp32 or not g.fp16 else FP16
    compression.widen_for_small_scales(g, [quantization])
    return compression.quantize(g, g.get(x), quantization)


@rules.op(*_conversions("dequantize"))
def dequantize(g: MilBuilder, x: Operand, *_: Any, out_dtype: Any = None) -> Any:
    check(g.result)
    g.real = FP32
    return _fit(g, g.result, compression.dequantize(g, x, _node_quantization(g, x)))
