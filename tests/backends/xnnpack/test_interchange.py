"""Files go both ways between depute and ExecuTorch."""

import os
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.plugins import Partitioner, PreprocessResult
from depute_xnnpack.partitioner import XnnpackPreprocess
from tests.backends.xnnpack.cases import CASES, IMAGE, Both, inputs_for, layers
from tests.backends.xnnpack.support import assert_matches, eager, export
from tests.backends.xnnpack.test_runtime import run_damaged
from tests.helpers.common import as_module

pytest.importorskip("executorch", reason="ExecuTorch is the other side of these tests")


@pytest.fixture(autouse=True)
def flatc_on_path(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


def run_on_executorch(file, inputs):
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(bytes(file))
    return [result.clone() for result in program.load_method("forward").execute(inputs)]


def export_with_executorch(model, inputs, dynamic_shapes=None):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    exported = torch.export.export(model, tuple(inputs), dynamic_shapes=dynamic_shapes)
    edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    return edge.to_executorch().buffer


class Together(nn.Module):
    def __init__(self, names):
        super().__init__()
        self.models = nn.ModuleList(as_module(CASES[name][0]) for name in names)
        self.counts = [len(CASES[name][1]) for name in names]

    def forward(self, *inputs):
        rest, results = iter(inputs), []
        for model, count in zip(self.models, self.counts, strict=True):
            result = model(*(next(rest) for _ in range(count)))
            results += result if isinstance(result, (tuple, list)) else [result]
        return results


def test_our_files_run_on_executorch():
    model, inputs = Together(CASES), [x for name in CASES for x in inputs_for(name)]
    program = export(model, inputs, runtime="executorch")
    assert b"XND1" not in bytes(program.buffer)
    assert all("ExecuTorch" in fallback.reason for fallback in program.report.fallbacks)
    assert_matches(run_on_executorch(program.buffer, inputs), eager(model, inputs))


def test_our_half_files_run_on_executorch():
    model, inputs = nn.Linear(2048, 8).half(), [torch.randn(3, 2048).half()]
    program = export(model, inputs, runtime="executorch")
    assert_matches(run_on_executorch(program.buffer, inputs), eager(model, inputs), 1e-3)


def test_executorch_refuses_our_extensions():
    inputs = [torch.randn(3, 4)]
    with pytest.raises(RuntimeError):
        run_on_executorch(export(lambda x: x.sum(1), inputs).buffer, inputs)


def every_node(layers, x):
    y = layers(x)
    size = y.abs() + 0.5
    functions = (torch.sin, torch.cos, torch.exp, torch.tanh, torch.neg, torch.sigmoid, F.gelu,
                 F.elu, F.leaky_relu, F.hardswish, F.hardtanh)  # fmt: skip
    unary = [f(y) for f in functions] + [size.log(), size.sqrt(), size.rsqrt(), y**2]
    mixed = torch.maximum(unary[0], y) * torch.minimum(unary[1], y) / size - y
    rows = F.pad(mixed, (1, 2))[:, 1:3].reshape(4, 5, 7).permute(0, 2, 1)
    return (
        *(torch.cat(unary[a:b], 1) for a, b in ((0, 2), (2, 5), (5, 9), (9, 14))),
        unary[-1],
        x.floor() + x.ceil(),
        torch.bmm(rows, rows.permute(0, 2, 1)).softmax(-1),
        y.mean((2, 3), keepdim=True),
    )


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-5), pytest.param(torch.float16, 3e-3, marks=pytest.mark.slow)],
)
def test_executorch_files_run_here(dtype, tolerance):
    torch.manual_seed(0)
    model = Both(layers(), every_node).eval().to(dtype)
    inputs = [torch.randn(IMAGE).to(dtype)]
    file = export_with_executorch(model, inputs)
    assert b"XnnpackBackend" in file
    assert_matches(depute.load(file).run(*inputs), eager(model, inputs), tolerance)


def test_dynamic_shapes_in_executorch_files():
    model = nn.Sequential(nn.Conv2d(6, 2, 3), nn.Flatten(), nn.Linear(126, 3))
    runs = [[torch.rand(batch, 6, 9, 11)] for batch in (2, 4, 1)]
    shapes = ({0: torch.export.Dim("batch", max=4)},)
    module = depute.load(export_with_executorch(model, runs[0], shapes))
    for inputs in runs:
        assert_matches(module.run(*inputs), eager(model, inputs))


@pytest.mark.parametrize(
    "scheme",
    [
        pytest.param({}, marks=pytest.mark.slow),
        {"is_per_channel": True},
        pytest.param({"is_per_channel": True, "is_dynamic": True}, marks=pytest.mark.slow),
    ],
)
def test_quantized_executorch_files_run_here(scheme):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xq
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    torch.manual_seed(0)
    if scheme.get("is_dynamic"):
        model = nn.Sequential(nn.Conv2d(6, 8, 3), nn.Flatten(), nn.Linear(504, 5))
    else:
        inner = Both(nn.Conv2d(8, 8, 3, 1, 1, groups=8), lambda conv, x: F.relu(x + conv(x)))
        model = nn.Sequential(nn.Conv2d(6, 8, 3), nn.ReLU(), inner, nn.Linear(9, 5))
    inputs = (torch.randn(IMAGE),)
    quantizer = xq.XNNPACKQuantizer().set_global(xq.get_symmetric_quantization_config(**scheme))
    prepared = prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)
    prepared(*inputs)
    file = export_with_executorch(convert_pt2e(prepared), inputs)
    assert_matches(depute.load(file).run(*inputs), run_on_executorch(file, inputs), 1e-2)
    assert run_damaged(file, inputs, 500) > 100


def blob_by_executorch(node, inputs, outputs, constant=None):
    """One node, whose values are numbered in turn: inputs, outputs, then an inline constant."""
    from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as s
    from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import (
        serialize_xnnpack_binary,
    )

    roles = [(x, 1) for x in inputs] + [(y, 2) for y in outputs]
    roles += [] if constant is None else [(constant, 0)]
    fp32, count = s.XNNDatatype.xnn_datatype_fp32, len(inputs) + len(outputs)
    values = [
        s.XValue(s.XNNTensorValue(fp32, x.dim(), list(x.shape), int(not flags), i, flags, i))
        for i, (x, flags) in enumerate(roles)
    ]
    data = b"" if constant is None else constant.numpy().tobytes()
    places = [s.ConstantDataOffset(0, 0), s.ConstantDataOffset(0, len(data))]
    ids = list(range(len(inputs))), list(range(len(inputs), count))
    graph = s.XNNGraph("0", [s.XNode(node(s), 0)], values, count, *ids, places)
    return serialize_xnnpack_binary(graph, bytearray(data))


class TakesAll(Partitioner):
    backend_id = "XnnpackBackend"

    def supports(self, node):
        return True


def run_blob(monkeypatch, blob, stand_in, inputs):
    """Put a blob in the place of a model with the same arguments."""
    monkeypatch.setattr(XnnpackPreprocess, "preprocess", lambda *_: PreprocessResult(blob))
    return depute.load(export(stand_in, inputs, TakesAll()).buffer).run(*inputs)


@pytest.mark.parametrize("identifier", [b"XN00", b"XN01"])
def test_inline_constants(monkeypatch, identifier):
    x, constant = torch.randn(2, 8), torch.randn(8)
    blob = blob_by_executorch(lambda s: s.XNNAdd(0, 2, 1, 0), [x], [x], constant)
    results = run_blob(monkeypatch, blob.replace(b"XN01", identifier), torch.relu, [x])
    assert_matches(results, [x + constant])


def test_argmax(monkeypatch):
    x = torch.randn(2, 11, 3, 5)
    expected = list(x.max(1, keepdim=True))
    blob = blob_by_executorch(
        lambda s: s.XNNArgMaxPooling2d(0, 0, 0, 0, 11, 1, 0, 1, 2, 0), [x], expected
    )
    assert_matches(run_blob(monkeypatch, blob, lambda x: tuple(x.min(1, True)), [x]), expected)


def test_attention(monkeypatch):
    shapes = [(2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), (8,), (5, 7)]
    q, k, v, scale, mask = inputs = [torch.randn(shape) for shape in shapes]
    blob = blob_by_executorch(lambda s: s.XNNScaledDotProductAttention(*range(6), 0), inputs, [q])
    results = run_blob(monkeypatch, blob, lambda *xs: sum(x.sum() for x in xs) * xs[0], inputs)
    assert_matches(results, [F.scaled_dot_product_attention(q * scale, k, v, mask, scale=1)])
