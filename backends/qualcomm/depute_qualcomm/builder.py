"""Writes a partition as ONNX, which is the form that Qualcomm's compiler takes.

Float ops run in fp16. A quantized op is an fp32 op between DequantizeLinear and QuantizeLinear
nodes, which compile to one integer op. Activations are unsigned, as the HTP (the NPU) prefers.
"""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.fx import Node

from depute.graph import Quantization, arguments, base_name, quantization_of
from depute.partitioners import Builder, Operand
from depute.plugins import CompileSpec, PreprocessResult, Unsupported
from depute_qualcomm.blob import Blob, Port
from depute_qualcomm.chips import find_chip

BOOL, INT32 = TensorProto.BOOL, TensorProto.INT32
FP16, FP32 = TensorProto.FLOAT16, TensorProto.FLOAT
FP16_MAX = 65504.0
# Attention masks are clamped to this, since an overflow gives NaN on HTP version 79 and later.
MASK = -30000.0
_MAX_RANK = 5
# The HTP has 32-bit addresses, and ONNX limits its files to the same size.
_MAX_BYTES = 2**31
# A constant below this is taken for an attention mask, so it may round to -inf in fp16.
_MASKED = -1e8
_DTYPES = {
    torch.float32: FP16,
    torch.float16: FP16,
    torch.bool: BOOL,
    **dict.fromkeys((torch.int32, torch.int64), INT32),
    **dict.fromkeys((torch.int8, torch.uint8), TensorProto.UINT8),
    **dict.fromkeys((torch.int16, torch.uint16), TensorProto.UINT16),
}


@dataclass(frozen=True)
class Value:
    name: str
    dtype: int
    # If set, the ONNX tensor holds integers, even where PyTorch's tensor is dequantized.
    quantization: Quantization | None = None


def check(x: Operand) -> Operand:
    """Raise Unsupported if a tensor's dtype, rank or size is beyond the HTP's limits."""
    if x.dtype not in _DTYPES:
        raise Unsupported(f"it has {x}, and the HTP has no such dtype")
    if x.rank > _MAX_RANK:
        raise Unsupported(f"{x} has rank {x.rank}, past the HTP's limit of {_MAX_RANK}")
    size = math.prod(x.shape) * helper.tensor_dtype_to_np_dtype(_DTYPES[x.dtype]).itemsize
    if not size:
        raise Unsupported(f"{x} is empty")
    if size >= _MAX_BYTES:
        raise Unsupported(f"{x} would take {size / 2**30:.1f} GiB, past the HTP's limit of 2")
    return x


def sizes(shape: Sequence[int]) -> list[int]:
    """Return a shape for the HTP, which has no rank 0, so a scalar becomes [1]."""
    return list(shape) or [1]


def _integers(name: str, q: Quantization) -> Value:
    """Describe a quantized tensor that may hold any integer of its dtype."""
    if not q.is_per_tensor or _DTYPES.get(q.dtype, INT32) == INT32:
        raise Unsupported("the HTP's activations have 8 or 16 bits, and one scale that is fixed")
    whole = dataclasses.replace(q, low=torch.iinfo(q.dtype).min, high=torch.iinfo(q.dtype).max)
    return Value(name, _DTYPES[q.dtype], whole)


def _layer_kind(node: Node) -> tuple[str, bool]:
    """Return the kind of layer that a node is. Only layers of one kind may share a stored weight.

    An embedding counts as a linear layer, so that a language model's tied weights are stored once.
    """
    name = base_name(node)
    return "linear" if name == "embedding" else name, bool(arguments(node).get("transposed"))


def _zero_point(q: Quantization) -> int:
    return int(q.zero_point - torch.iinfo(q.dtype).min)


def _port(value: Value, operand: Operand) -> Port:
    port, q = Port(value.name, value.dtype, sizes(operand.shape)), value.quantization
    return dataclasses.replace(port, scale=q.scale, zero_point=_zero_point(q)) if q else port


class OnnxBuilder(Builder):
    def __init__(self, compile_specs: Sequence[CompileSpec]) -> None:
        super().__init__(compile_specs)
        self.chip = find_chip(self.compile_specs["soc"].decode())
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        self.handles: dict[int, list[int]] = {}
        self._names: dict[Any, str] = {}
        self._casts: dict[tuple[Value, int], Value] = {}
        self._transposed_inputs: set[str] = set()

    def input(self, operand: Operand) -> Value:
        value = Value(f"input{len(self.inputs)}", _DTYPES[check(operand).dtype])
        wanted = list(map(quantization_of, operand.node.users))
        if operand.dtype == torch.float32 and any(wanted):
            # Rounding to fp16 first would cost a 16-bit quantization most of its bits.
            value = Value(value.name, FP32)
            if (first := wanted[0]) and all(q and q.same_steps(first) for q in wanted):
                value = _integers(value.name, first)
        self.inputs[value.name] = _port(value, operand)
        return value

    def constant(self, operand: Operand) -> Value:
        tensor: Any = check(operand).constant
        tensor = tensor.reshape(sizes(operand.shape))
        if tensor.is_floating_point():
            return self.floats(tensor)
        if _DTYPES[operand.dtype] in (BOOL, INT32):
            return self.array(tensor.bool() if operand.dtype == torch.bool else tensor.int())
        unsigned = tensor.int() - torch.iinfo(operand.dtype).min
        return self.array(unsigned.numpy().astype(f"u{operand.dtype.itemsize}"))

    def output(self, operand: Operand) -> None:
        value = check(operand).value
        if not value.quantization or operand.dtype == torch.float16:
            value = self.read(operand)
        # If only Transposes lie between an input and an output, ONNX Runtime strips their
        # quantization, and QNN then refuses the graph. Flattening the tensor and reshaping it back
        # prevents that, as ONNX Runtime does not look through a change of rank.
        if value.quantization and value.name in self._transposed_inputs:
            value = self.reshape(self.reshape(value, [math.prod(operand.shape)]), operand.shape)
        # Each output needs a tensor of its own.
        if value.name in self.outputs or not value.name.startswith("value"):
            value = self.reshape(value, operand.shape)
        self.outputs[value.name] = _port(value, operand)

    def finish(self) -> PreprocessResult:
        size = sum(len(weight.raw_data) for weight in self.weights)
        if size >= _MAX_BYTES * 0.99:
            raise Unsupported(
                f"its weights take {size / 2**30:.1f} GiB, past the limit of 2 for one context. "
                "Split it with QnnPartitioner(shards=...)"
            )
        ends = [
            [helper.make_tensor_value_info(port.name, port.dtype, port.shape) for port in ports]
            for ports in (self.inputs.values(), self.outputs.values())
        ]
        graph = helper.make_graph(self.nodes, "partition", ends[0], ends[1], self.weights)
        model = helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", 23)])
        blob = Blob(
            soc=self.chip.name,
            soc_model=self.chip.model,
            inputs=list(self.inputs.values()),
            outputs=list(self.outputs.values()),
            graph=model.SerializeToString(),
        )
        return PreprocessResult(bytes(blob), debug_handle_map=self.handles)

    def array(self, data: Any, dtype: int = 0, quantization: Any = None) -> Value:
        """Store a constant, once for each `quantization` and each kind of layer that reads it.

        QNN attaches the scale to the tensor, and ONNX Runtime transposes a layer's weight without
        renaming it. If two such readers shared a name, both would get the first's scale and layout.
        """
        array = np.asarray(data.detach() if torch.is_tensor(data) else data)
        dtype = dtype or helper.np_dtype_to_tensor_dtype(array.dtype)
        name = f"weight{len(self.weights)}"
        if not self.trial:
            stored = array.astype(helper.tensor_dtype_to_np_dtype(dtype), copy=False)
            reader = _layer_kind(self.node) if stored.ndim > 1 else None
            digest = hashlib.sha256(stored.tobytes()).digest()
            key = dtype, stored.shape, quantization, reader, digest
            if self._names.setdefault(key, name) == name:
                self.weights.append(numpy_helper.from_array(stored, name))
            name = self._names[key]
        return Value(name, dtype)

    def ints(self, numbers: Sequence[int]) -> Value:
        return self.array(list(numbers), TensorProto.INT64)

    def floats(self, data: Any) -> Value:
        tensor = torch.as_tensor(data).detach().float()
        low, high = tensor.aminmax()
        if not -FP16_MAX <= low <= high <= FP16_MAX:
            beyond = tensor[~((tensor.abs() <= FP16_MAX) | (tensor < _MASKED))]
            if len(beyond):
                raise Unsupported(f"it has the constant {beyond[0]:g}, which fp16 cannot hold")
        return self.array([], FP16) if self.trial else self.array(tensor.half())

    def number_like(self, number: float, shape: Sequence[int] = (1,)) -> Value:
        """Make a constant operand. For a quantized op, its scale represents the number exactly."""
        q = getattr(self.result, "quantization", None)
        if q is None:
            return self.floats(torch.full(tuple(shape), float(number)))
        if not abs(number) <= FP16_MAX:
            raise Unsupported(f"it has the constant {number:g}, which cannot be quantized")
        low, high = torch.iinfo(q.dtype).min, torch.iinfo(q.dtype).max
        scale = abs(number) / (high - low) or q.scale
        exact = Quantization(q.dtype, low, high, float(scale), high if number < 0 else low)
        return self.quantized(torch.full(tuple(shape), high if number > 0 else low), exact)

    def quantized(self, integers: torch.Tensor, q: Quantization) -> Value:
        """Store a constant with the quantization of an activation."""
        if not q.is_per_tensor:
            raise Unsupported("only a layer's weight may have a scale for each channel")
        unsigned = integers.int() - torch.iinfo(q.dtype).min
        stored = self.array(unsigned, _integers("", q).dtype, (q.scale, q.zero_point))
        return dataclasses.replace(stored, quantization=q)

    def read(self, x: Operand | Value | float) -> Value:
        """Convert an argument to what ops compute on: quantized integers, fp16 or booleans."""
        if isinstance(x, Operand):
            if x.quantization and x.constant is not None:
                return self.quantized(x.constant.reshape(sizes(check(x).shape)), x.quantization)
            if x.constant is not None and x.dtype.is_floating_point:
                return self.constant(x)
            if x.quantization:
                return dataclasses.replace(x.value, quantization=x.quantization)
            if not x.dtype.is_floating_point and x.dtype != torch.bool:
                raise Unsupported(f"it computes on {x}; the HTP gets integers only as indices")
            return x.value if x.dtype == torch.bool else self.cast(x.value, FP16)
        return x if isinstance(x, Value) else self.number_like(x)

    def indices(self, x: Operand, limit: int) -> Value:
        if _DTYPES.get(x.dtype) != INT32:
            raise Unsupported(f"its indices are {x}")
        if x.constant is not None and not 0 <= x.constant.min() <= x.constant.max() < limit:
            raise Unsupported(f"its indices are not all from 0 to {limit - 1}")
        if port := self.inputs.get(x.value.name):
            least = min(port.limit or limit, limit)
            self.inputs[port.name] = dataclasses.replace(port, limit=least)
        return self.cast(x.value, INT32)

    def cast(self, x: Value, dtype: int) -> Value:
        if (x, dtype) not in self._casts:
            real = self.dequantize(x)
            name = real.name if real.dtype == dtype else self.raw("Cast", real.name, to=dtype)
            self._casts[x, dtype] = Value(name, dtype)
        return self._casts[x, dtype]

    def raw(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Add one ONNX node. Its name includes the debug handle, for profiles."""
        number, handle = len(self.nodes), self.node.meta.get("debug_handle", 0)
        self.handles[handle] = [handle]
        name = f"{self.node.name}_handle{handle}_{number}"
        self.nodes.append(helper.make_node(kind, inputs, [f"value{number}"], name, **attributes))
        return f"value{number}"

    def _scale_and_zero(self, q: Quantization) -> tuple[str, str]:
        zero = self.array(_zero_point(q), _integers("", q).dtype)
        return self.array(q.scale, FP32).name, zero.name

    def dequantize(self, x: Value) -> Value:
        if x.quantization is None:
            return x
        scale, zero = self._scale_and_zero(x.quantization)
        return Value(self.raw("DequantizeLinear", x.name, scale, zero), FP32)

    def quantize(self, x: Value, q: Quantization) -> Value:
        return _integers(self.raw("QuantizeLinear", x.name, *self._scale_and_zero(q)), q)

    def _emit(self, kind: str, inputs: list[Value], q: Quantization | None, given: Any) -> Value:
        name = self.raw(kind, *(self.dequantize(x).name for x in inputs), **given)
        return self.quantize(Value(name, FP32), q) if q else Value(name, inputs[0].dtype)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """Add an op that computes. If quantized, it gets the scale of the current result."""
        q = getattr(self.result, "quantization", None)
        return self._emit(kind, list(map(self.read, inputs)), q, attributes)

    def move(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """Add an op that only selects elements, and so keeps the scale of its first input."""
        values = list(map(self.read, inputs))
        moved = self._emit(kind, values, values[0].quantization, attributes)
        source = values[0].name
        if kind == "Transpose" and (source in self.inputs or source in self._transposed_inputs):
            self._transposed_inputs.add(moved.name)
        return moved

    def reshape(self, x: Operand | Value, shape: Sequence[int]) -> Value:
        if isinstance(x, Operand) and sizes(x.shape) == sizes(shape):
            return self.read(x)
        return self.move("Reshape", x, self.ints(sizes(shape)))
