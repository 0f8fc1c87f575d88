"""Writing a Model as a TFLite FlatBuffer, with LiteRT's own schema."""

from typing import Any

import flatbuffers
import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema

from depute.graph import dtype_name, pack_nibbles
from depute.plugins import Unsupported
from depute_mediatek.model import OPTIONS, Model, Op, Tensor

_ALIGNMENT = 16
_MOST_DATA = 2**31 - 2**24
# The deprecated one-byte opcode field holds this value for every newer op.
_LAST_OLD_CODE = 127


class _Buffer:
    """Replaces `schema.BufferT`, which does not align its data."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, len(self.data))
        vector = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        if self.data:
            schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


def _table(kind: str, **fields: Any) -> Any:
    table = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        getattr(table, name)  # Raises for a misspelled field, which would otherwise be ignored.
        setattr(table, name, value)
    return table


def _bytes(tensor: Tensor) -> bytes:
    if tensor.data is None:
        return b""
    items = tensor.data.detach().flatten()
    if tensor.is_packed:
        items = pack_nibbles(torch.nn.functional.pad(items, (0, len(items) % 2)))
    return bytes(items.numpy().tobytes())


def _tensor(tensor: Tensor, name: str, buffer: int) -> Any:
    kind = "INT4" if tensor.is_packed else dtype_name(tensor.dtype).upper()
    fields: dict[str, Any] = {"type": getattr(schema.TensorType, kind), "hasRank": True}
    if quantization := tensor.quantization:
        scales = torch.as_tensor(quantization.scale, dtype=torch.float32)
        fields["quantization"] = _table(
            "QuantizationParameters",
            scale=scales.flatten().numpy(),
            zeroPoint=np.full(scales.numel(), quantization.zero_point, np.int64),
            quantizedDimension=int(np.argmax(scales.shape or 0)),
        )
    # LiteRT leaves a rank-0 output unwritten, so a scalar gets the shape [1].
    return _table("Tensor", name=name, shape=list(tensor.shape) or [1], buffer=buffer, **fields)


def _operator(op: Op, code: int, index: dict[Tensor, int]) -> Any:
    inputs, outputs = [index[x] for x in op.inputs], [index[op.output]]
    table = _table("Operator", opcodeIndex=code, inputs=inputs, outputs=outputs)
    if kind := OPTIONS[op.code]:
        table.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
        table.builtinOptions = _table(f"{kind}Options", **op.options)
    return table


def serialize(model: Model) -> bytes:
    ops = model.live_ops()
    used = dict.fromkeys([*model.inputs, *(x for op in ops for x in (*op.inputs, op.output))])
    index = {tensor: i for i, tensor in enumerate(used)}
    buffers = {b"": 0}
    tensors = [
        _tensor(tensor, f"t{i}", buffers.setdefault(_bytes(tensor), len(buffers)))
        for tensor, i in index.items()
    ]
    if (size := sum(map(len, buffers))) > _MOST_DATA:
        raise Unsupported(f"its weights take {size} bytes, and a TFLite model holds under 2 GiB")
    codes = sorted({op.code for op in ops})
    numbers = [getattr(schema.BuiltinOperator, code) for code in codes]
    graph = _table(
        "SubGraph",
        name="main",
        tensors=tensors,
        inputs=[index[x] for x in model.inputs],
        outputs=[index[x] for x in model.outputs],
        operators=[_operator(op, codes.index(op.code), index) for op in ops],
    )
    root = _table(
        "Model",
        version=3,
        description="depute",
        subgraphs=[graph],
        buffers=list(map(_Buffer, buffers)),
        operatorCodes=[
            _table("OperatorCode", builtinCode=n, deprecatedBuiltinCode=min(n, _LAST_OLD_CODE))
            for n in numbers
        ],
    )
    builder = flatbuffers.Builder(size + (1 << 16))
    builder.Finish(root.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def array_spans(model: bytes, least: int) -> list[tuple[int, int]]:
    """Return the byte ranges of a serialized model's weight, scale and zero point arrays.

    Arrays of fewer than `least` bytes are left out.
    """
    root = schema.Model.GetRootAs(model)
    arrays = [root.Buffers(i).DataAsNumpy() for i in range(root.BuffersLength())]
    graph = root.Subgraphs(0)
    for i in range(graph.TensorsLength()):
        if q := graph.Tensors(i).Quantization():
            arrays += [q.ScaleAsNumpy(), q.ZeroPointAsNumpy()]
    # Each array is a view of the model's bytes. For an absent array, the reader returns 0.
    base = np.frombuffer(model, np.uint8).ctypes.data
    large = (x for x in arrays if isinstance(x, np.ndarray) and x.nbytes >= least)
    return sorted((x.ctypes.data - base, x.ctypes.data - base + x.nbytes) for x in large)
