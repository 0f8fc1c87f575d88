"""Serializes nodes as a blob, with the constants stored separately by key as named data."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from depute.graph import max_size, pack_nibbles
from depute.plugins import Unsupported
from depute_xnnpack import schema
from depute_xnnpack.emitter import UNCLAMPED, Buffer, Node

_BLOB_TYPES = {torch.float32: schema.FP32, torch.float16: schema.FP16}


def max_sizes(sizes: Sequence[Any]) -> list[int]:
    bounds = list(map(max_size, sizes))
    if max(bounds, default=0) >= schema.NONE:
        raise Unsupported(f"the shape {list(sizes)} has no upper bound that fits in 32 bits")
    return bounds


def pack_5_bits(weight: torch.Tensor) -> torch.Tensor:
    """Pack 5-bit weights, after adding 16 to make them unsigned.

    Each row holds the low 4 bits of every weight, then the top bits of the even columns, and then
    the top bits of the odd columns.
    """
    unsigned = (weight + 16).byte()
    tops = torch.cat([unsigned[:, ::2], unsigned[:, 1::2]], 1) >> 4
    top_bytes = np.packbits(tops.numpy(), 1, bitorder="little")
    return torch.cat([pack_nibbles(unsigned & 15), torch.from_numpy(top_bytes)], 1)


class Writer:
    """Numbers the buffers that nodes use, and names constants by their content."""

    def __init__(self, inputs: Sequence[Buffer | None], outputs: Sequence[Buffer]) -> None:
        self.named_data: dict[str, Any] = {}
        self._input_count = len(inputs)
        self._argument_count = len(inputs) + len(outputs)
        self._places = {buffer: i for i, buffer in enumerate((*inputs, *outputs))}
        self._tensors: dict[Buffer, schema.Tensor] = {}
        self._values: list[schema.Value] = []
        self._constants = [schema.Constant()]

    def _id(self, buffer: Buffer) -> int:
        if buffer not in self._tensors:
            datatype, parameters = self._type(buffer)
            tensor = self._tensors[buffer] = schema.Tensor(
                datatype=datatype,
                num_dims=len(buffer.sizes),
                dims=max_sizes(buffer.sizes),
                external_id=self._places.get(buffer, schema.NONE),
                id=len(self._tensors),
            )
            if buffer.data is not None:
                data = buffer.data.to(buffer.dtype)
                # XNNPACK stores a 4-bit weight unsigned, with a zero point of 8.
                data = pack_nibbles((data + 8).byte()) if buffer.bits == 4 else data
                data = pack_5_bits(data) if buffer.bits == 5 else data
                tensor.constant_index = self._store(data)
            elif buffer in self._places:
                is_input = tensor.external_id < self._input_count
                tensor.flags = schema.EXTERNAL_INPUT if is_input else schema.EXTERNAL_OUTPUT
            value = parameters and schema.QuantizedTensor(tensor=tensor, parameters=parameters)
            self._values.append(schema.Value(tensor=value or tensor))
        return self._tensors[buffer].id

    def _type(self, buffer: Buffer) -> tuple[int, Any]:
        q, is_bias = buffer.quantization, buffer.dtype == torch.int32
        if q is None:
            return _BLOB_TYPES[buffer.dtype], None
        if q.is_dynamic:
            return schema.DYNAMIC_INT8, schema.PerRow(row_dims=1)
        if q.is_per_tensor:
            parameters = schema.PerTensor(scale=q.scale, zero_point=q.zero_point)
            return schema.INT32 if is_bias else schema.INT8, parameters
        index = self._store(q.scale.contiguous().view(torch.uint8))
        scales = {"scales_index": index, "scale_count": q.scale.numel()}
        if q.scale.dim() == 2:
            size = buffer.sizes[1] // q.scale.shape[1]
            datatype = schema.GROUP_INT5 if buffer.bits == 5 else schema.GROUP_INT4
            return datatype, schema.PerGroup(group_size=size, **scales)
        narrow = schema.CHANNEL_INT4 if buffer.bits == 4 else schema.CHANNEL_INT8
        return schema.CHANNEL_INT32 if is_bias else narrow, schema.PerChannel(**scales)

    def _store(self, data: torch.Tensor) -> int:
        array = data.contiguous().view(-1).numpy()
        key = hashlib.sha256(array.data).hexdigest()
        self.named_data.setdefault(key, array)
        self._constants.append(schema.Constant(size=array.nbytes, key=key))
        return len(self._constants) - 1

    def _node(self, handle: int, node: Node) -> schema.Node:
        fields = {
            name: self._id(value) if isinstance(value, Buffer) else value
            for name, value in (node.fields | {"output": node.output}).items()
        }
        low, high = node.clamp
        clamp = None if node.clamp == UNCLAMPED else schema.Range(low=low, high=high)
        return schema.Node(operation=schema.NODES[node.kind](**fields), handle=handle, clamp=clamp)

    def blob(self, nodes: Sequence[Node]) -> bytes:
        written = [self._node(handle, node) for handle, node in enumerate(nodes)]
        tensors = self._tensors.values()
        graph = schema.Graph(
            nodes=written,
            values=self._values,
            argument_count=self._argument_count,
            input_ids=[t.id for t in tensors if t.flags == schema.EXTERNAL_INPUT],
            output_ids=[t.id for t in tensors if t.flags == schema.EXTERNAL_OUTPUT],
            constants=self._constants,
        )
        stored = {t.datatype for t in tensors if t.constant_index}
        extended = bool(stored & {schema.FP16, schema.GROUP_INT5})
        extended |= any(node.kind in schema.EXTENSIONS for node in nodes)
        return schema.serialize(graph, extended)
