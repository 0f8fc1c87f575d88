"""Collects a partition's TOSA graph, and compiles it for its target."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from depute import ExportError
from depute.graph import Quantization, dtype_name
from depute.partitioners import Builder, Operand
from depute.plugins import CompileSpec, PreprocessResult, Unsupported
from depute_arm import blobs, fixed, tosa
from depute_arm.targets import Target
from depute_arm.values import Value, literal

_DTYPES = ("bool", "int8", "int16", "int32", "float16", "float32")


def dtype_of(operand: Operand) -> str:
    name = dtype_name(operand.dtype)
    if name not in _DTYPES:
        raise Unsupported(f"it has {operand}, but the dtypes are {', '.join(_DTYPES)}")
    if 0 in operand.shape:
        raise Unsupported(f"it has {operand}, and TOSA has no empty tensors")
    return name


def with_quantization(x: Value, q: Quantization) -> Value:
    if q.is_dynamic:
        raise Unsupported("it is quantized at run time, and TOSA's scales are fixed")
    zero = q.zero_point if q.is_per_tensor else 0
    if (x.dtype != "int8" or not q.is_per_tensor) and not q.is_symmetric:
        raise Unsupported("only int8 with one scale may have a zero point")
    scale = q.scale if q.is_per_tensor else q.scale.double().numpy()
    return replace(x, scale=scale, zero=zero, low=q.low, high=q.high)


class TosaBuilder(Builder):
    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        targets = [spec for spec in compile_specs if isinstance(spec, Target)]
        if not targets:
            raise ExportError("take the compile specs of a TosaPartitioner or an EthosUPartitioner")
        self.target = targets[0]
        self.inputs: list[tosa.Tensor] = []
        self.outputs: list[tosa.Tensor] = []

    @property
    def shape(self) -> tosa.Shape:
        """The shape of the current result, with a scalar as (1,)."""
        return self.result.shape or (1,)

    @property
    def bits(self) -> int:
        """The precision in bits for exp and log, which keeps their error far below one LSB."""
        return 20 if self.result.dtype == torch.int16 else 13

    def input(self, operand: Operand) -> Value:
        self.inputs.append(tosa.Tensor("", dtype_of(operand), operand.shape or (1,)))
        return Value.of(self.inputs[-1])

    def constant(self, operand: Operand) -> Value:
        known: Any = operand.constant
        if known.dtype == torch.int64 and known.numel() and torch.equal(known, known.int()):
            return literal(known.numpy(), "int32")
        dtype = dtype_of(operand)
        return literal(known.detach().numpy(), dtype)

    def store(self, x: Value, result: Operand | None = None) -> Value:
        """Requantize or cast a value to the result's dtype and scale."""
        result = result or self.result
        dtype, q = dtype_of(result), result.quantization
        if q is None or not x.is_quantized:
            return x.cast(dtype)
        if dtype != "int8" and (dtype != "int16" or q.zero_point):
            raise Unsupported(f"its result is {dtype}; int8, or int16 with no zero point, works")
        return clamped(fixed.rescale(x, q.scale, dtype, q.zero_point), q.low, q.high)

    def as_result(self, x: Value) -> Value:
        """Attach the result's scale and zero point to `x`, without requantizing it."""
        q = self.result.quantization
        return with_quantization(x, q) if q else x

    def output(self, operand: Operand) -> None:
        self.outputs.append(operand.value.stored())
        if self.trial:
            needed = list(tosa.walk(self.outputs[-1:]))
            for tensor in needed:
                tosa.check(tensor, self.target)
            if self.target.vela:
                inputs = [tensor for tensor in self.inputs if tensor in needed]
                self.target.vela.require(tosa.serialize(inputs, self.outputs[-1:]))

    def finish(self) -> PreprocessResult:
        for tensor in tosa.walk(self.outputs):
            tosa.check(tensor, self.target)
        graph = tosa.serialize(self.inputs, self.outputs)
        kept = self._keep(graph)
        if self.target.vela is None:
            return PreprocessResult(blobs.TOSA.seal(graph))
        compiled, estimates = self.target.vela.compile(graph, kept)
        for kind, tensors in ("input", self.inputs), ("output", self.outputs):
            sizes = [math.prod(shape) for shape in compiled[f"{kind}_shape"]]
            if sizes != [math.prod(tensor.shape) for tensor in tensors]:
                raise Unsupported(f"Vela changed its {kind}s")
        blob = blobs.ethos_u_blob(compiled, graph)
        copy = {blobs.host_copy_key(blob): blobs.TOSA.seal(graph)} if self.target.host_copy else {}
        return PreprocessResult(blob, copy, notes=[estimates])

    def _keep(self, graph: bytes) -> Path | None:
        if (folder := self.target.intermediates) is None:
            return None
        stem = folder / hashlib.sha256(graph).hexdigest()[:12]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stem.with_suffix(".tosa").write_bytes(graph)
        except OSError as error:
            raise ExportError(f"cannot keep intermediate files in {folder}: {error}") from None
        return stem


def clamped(x: Value, low: int, high: int) -> Value:
    """Clamp quantized integers, unless their known range already fits."""
    if low <= x.low and x.high <= high:
        return x
    return replace(x.then("CLAMP", x.shape, min_val=low, max_val=high), low=low, high=high)
