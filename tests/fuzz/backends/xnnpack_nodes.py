"""Blobs of one node, in forms that XNNPACK's runtime takes but our exporter does not write.

Their fields are stored even where they are 0, so that a mutation can reach them.
"""

import dataclasses
import math
import struct

from depute.format import schema as program
from depute.format.flatbuffer import u8, u32
from depute_xnnpack import schema
from depute_xnnpack.schema import (
    CHANNEL_INT4,
    CHANNEL_INT8,
    CHANNEL_INT32,
    DYNAMIC_INT8,
    FP32,
    GROUP_INT4,
    INT8,
    INT32,
    KEEP_DIMS,
    NONE,
    TRANSPOSED,
)

UINT8 = 4
_DTYPES = {FP32: 6, INT8: 1, UINT8: 0}


class _Stored(int):
    """The writer leaves out a field that equals its default."""

    def __ne__(self, other):
        return True


_Node = dataclasses.make_dataclass("Node", [("tag", u8), ("fields", schema.OneInput)])


class _Graph:
    """Inputs come first, and outputs last."""

    def __init__(self):
        self.nodes, self.values, self.arguments, self.named_data = [], [], [], {}
        self.constants, self.outputs = [schema.Constant()], 0

    def _constant(self, item, count):
        key = f"constant{len(self.constants)}"
        self.named_data[key] = item * count
        self.constants.append(schema.Constant(key=key))
        return len(self.constants) - 1

    def value(self, kind, shape, dim=0, **fields):
        tensor = schema.Tensor(
            datatype=kind, num_dims=len(shape), dims=list(shape), id=len(self.values), **fields
        )
        parameters = None
        if kind in (INT8, UINT8, INT32):
            parameters = schema.PerTensor(scale=0.5, zero_point=_Stored(0))
        elif kind == DYNAMIC_INT8:
            parameters = schema.PerRow(row_dims=dim)
        elif kind == GROUP_INT4:
            scales = self._constant(b"\0\x3f", count := math.prod(shape) // 32)
            parameters = schema.PerGroup(group_size=32, scales_index=scales, scale_count=count)
        elif kind != FP32:
            scales = self._constant(struct.pack("<f", 0.5), count := shape[dim])
            parameters = schema.PerChannel(
                channel_dim=_Stored(dim), scales_index=scales, scale_count=count
            )
        if parameters:
            tensor = schema.QuantizedTensor(tensor=tensor, parameters=parameters)
        self.values.append(schema.Value(tensor=tensor))
        return len(self.values) - 1

    def input(self, kind, *shape, flags=schema.EXTERNAL_INPUT):
        order = list(range(len(shape)))
        self.arguments.append(program.Tensor(_DTYPES[kind], 0, list(shape), order))
        return self.value(kind, shape, external_id=len(self.arguments) - 1, flags=flags)

    def output(self, kind, *shape):
        self.outputs += 1
        return self.input(kind, *shape, flags=schema.EXTERNAL_OUTPUT)

    def weight(self, kind, *shape, dim=0):
        item = b"\1\0\0\x3e" if kind in (FP32, INT32, CHANNEL_INT32) else b"\1"
        count = math.prod(shape) // (2 if kind in (CHANNEL_INT4, GROUP_INT4) else 1)
        return self.value(kind, shape, dim, constant_index=self._constant(item, count))

    def first(self, kind, *shape, row_dims=1):
        """An input, which may be quantized on the way in."""
        if kind != DYNAMIC_INT8:
            return self.input(kind, *shape)
        self.node("Convert", self.input(FP32, *shape), rows := self.value(kind, shape, row_dims))
        return rows

    def node(self, name, *numbers):
        table = dataclasses.make_dataclass(name, [(f"f{i}", u32) for i in range(len(numbers))])
        self.nodes.append(_Node(list(schema.NODES).index(name) + 1, table(*map(_Stored, numbers))))
        return self

    def blob(self):
        lists = {"nodes": self.nodes, "values": self.values, "constants": self.constants}
        graph = schema.Graph(**lists, argument_count=0, input_ids=[], output_ids=[])
        return schema.serialize(graph, extended=False)


def _weighted(x, weights, bias):
    y = FP32 if x == DYNAMIC_INT8 else x
    g = _Graph()
    operands = g.first(x, 5, 64), g.weight(weights, 19, 64), g.weight(bias, 19)
    yield g.node("FullyConnected", *operands, g.output(y, 5, 19), 0)
    if weights in (CHANNEL_INT4, GROUP_INT4):
        return
    g = _Graph()
    operands = g.first(x, 5, 21), g.weight(weights, 21, 19, dim=1), NONE
    yield g.node("FullyConnected", *operands, g.output(y, 5, 19), TRANSPOSED)
    if y == FP32:
        g = _Graph()
        operands = g.first(x, 1, 5, 21), g.weight(weights, 1, 21, 19, dim=2)
        yield g.node("BatchMatmul", *operands, g.output(y, 1, 5, 19), 0)
    for name, filters, dim, stride, groups, sides in (
        ("Conv2d", (10, 3, 2, 7), 0, 1, (7, 5, 2), (7, 10)),
        ("DepthwiseConv2d", (1, 3, 2, 14), 3, 1, (1, 1, 14), (7, 10)),
        ("ConvTranspose2d", (10, 3, 2, 7), 0, 2, (7, 5, 2), (19, 22)),
    ):
        g, channels = _Graph(), filters[dim]
        image = g.first(x, 2, 9, 11, 14, row_dims=3)
        operands = image, g.weight(weights, *filters, dim=dim), g.weight(bias, channels)
        window = 0, 0, 0, 0, 3, 2, stride, stride, 1, 1
        yield g.node(name, *window, *groups, 0, 0, *operands, g.output(y, 2, *sides, channels), 0)


def _on_images(kind):
    for name, fields, sides, flags in (
        ("MaxPool", (0, 0, 0, 0, 3, 2, 2, 1, 1, 1), (4, 10), 0),
        ("AvgPool", (0, 0, 0, 0, 3, 4, 2, 1, 0, 0), (4, 8), 0),
        ("ResizeBilinear", (13, 5), (13, 5), 0),
        ("GlobalAvgPool", (), (1, 1), KEEP_DIMS),
        ("Abs", (), (9, 11), 0),
    ):
        g = _Graph()
        yield g.node(name, *fields, g.input(kind, 2, 9, 11, 7), g.output(kind, 2, *sides, 7), flags)
    g = _Graph()
    yield g.node("Add", g.input(kind, 5, 1, 7), g.input(kind, 9, 7), g.output(kind, 5, 9, 7), 0)


def graphs():
    for kinds in (
        (FP32, FP32, FP32),
        (FP32, CHANNEL_INT4, FP32),
        (UINT8, UINT8, INT32),
        (INT8, INT8, INT32),
        (INT8, CHANNEL_INT8, CHANNEL_INT32),
        *((DYNAMIC_INT8, kind, FP32) for kind in (CHANNEL_INT8, CHANNEL_INT4, GROUP_INT4)),
    ):
        yield from _weighted(*kinds)
    for kind in _DTYPES:
        yield from _on_images(kind)
    g = _Graph()
    operands = g.input(FP32, 5, 21), g.input(FP32, 19, 21), g.input(FP32, 19)
    yield g.node("FullyConnected", *operands, g.output(FP32, 5, 19), 0)
    g = _Graph()
    operands = g.input(FP32, 2, 9, 12, 7), *(g.output(FP32, 2, 3, 6, 7) for _ in range(2))
    yield g.node("ArgMaxPool", 0, 0, 0, 0, 3, 2, *operands, 0)
    g = _Graph()
    shapes = (2, 3, 5, 7), (2, 3, 9, 7), (2, 3, 9, 11), (7,), (5, 9)
    operands = [g.input(FP32, *shape) for shape in shapes]
    yield g.node("Attention", *operands, g.output(FP32, 2, 3, 5, 11), 0)
