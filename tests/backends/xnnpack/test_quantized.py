"""XNNPACK runs each scheme on its integer kernels."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.partitioners import Restrict
from depute_xnnpack import XnnpackPartitioner, XnnpackQuantizer
from tests.helpers.common import Fn, snr_db
from tests.helpers.regressions import CASES
from tests.quantizers.support import Residual, assert_all_int8, blob_types, mlp, quantized, samples

IMAGE = (2, 4, 9, 8)


class Eager(XnnpackQuantizer):
    """Quantizes an op even though it stands alone."""

    integer_only = True


def layer(make, *sizes):
    return lambda: (make(), [sizes or IMAGE])


def function(op, *shapes):
    return lambda: (Fn(op), shapes or [IMAGE])


OPS = {
    "conv": layer(lambda: nn.Conv2d(4, 6, 3, stride=2, padding=1)),
    "conv, no bias": layer(lambda: nn.Conv2d(4, 6, 1, bias=False)),
    "depthwise": layer(lambda: nn.Conv2d(4, 4, 3, groups=4)),
    "grouped": layer(lambda: nn.Conv2d(4, 6, 2, groups=2, dilation=2)),
    "one channel": layer(lambda: nn.Conv2d(4, 1, 3)),
    "conv1d": layer(lambda: nn.Conv1d(4, 6, 3), 2, 4, 20),
    "transposed": layer(lambda: nn.ConvTranspose2d(4, 6, 3, stride=2)),
    "transposed groups": layer(lambda: nn.ConvTranspose2d(4, 6, 2, groups=2)),
    "conv, clamp": layer(lambda: nn.Sequential(nn.Conv2d(4, 6, 3), nn.Hardtanh(0.2, 0.5))),
    "linear": layer(lambda: nn.Linear(8, 7)),
    "linear, vector": layer(lambda: nn.Linear(8, 7), 8),
    "add": function(torch.add, IMAGE, (4, 1, 1)),
    "add, clamp": function(lambda x, y: (x + y).clamp(0.5, 2), IMAGE, IMAGE),
    "sub": function(torch.sub, IMAGE, IMAGE),
    "mul": function(torch.mul, IMAGE, (8,)),
    "constant": layer(lambda: Fn(lambda m, x: x + m.shift, shift=torch.randn(4, 1, 8))),
    "mean": function(lambda x: x.mean((1, 3))),
    "mean, clamp": function(lambda x: x.mean(-1).clamp(min=0.1)),
    "average": function(lambda x: F.adaptive_avg_pool2d(x, 1)),
    "sigmoid": function(torch.sigmoid),
    "tanh": function(torch.tanh),
    "hardswish": function(F.hardswish),
    "relu": function(torch.relu),
    "max pool": function(lambda x: F.max_pool2d(x, 3, 2, 1)),
    "cat": function(lambda x, y: torch.cat([x, y], 1), IMAGE, IMAGE),
    "pad": function(lambda x: F.pad(x, (1, 2), value=0.7)),
    "movement": function(lambda x: x.permute(0, 2, 3, 1)[:, 1:, 2].reshape(4, -1)),
}


@pytest.mark.parametrize(
    ("name", "scheme"),
    [(name, "int8") for name in OPS]
    + [(name, "int8-per-tensor") for name in ("conv", "transposed groups", "linear")],
)
def test_an_op_is_within_one_step(name, scheme):
    model, shapes = OPS[name]()
    data = [tuple(torch.randn(shape) for shape in shapes) for _ in range(4)]
    program = quantized(model, data, Eager(scheme))
    module = depute.load(assert_all_int8(program).buffer)
    step = program.graph.output_node().args[0][0].args[1]
    beyond = tuple(3 * x for x in data[0])
    for inputs in (data[1], beyond):
        error = torch.as_tensor(module.run(*inputs)[0]) - program.module()(*inputs)
        assert error.abs().max() <= 1.01 * step
    assert snr_db(module.run(*data[1])[0], model(*data[1])) > 25


@pytest.mark.parametrize("name", [name for name, build in CASES.items() if build().quantize])
def test_quantized_case(name):
    case = CASES[name]()
    program = quantized(case.model, case.runs)
    for exported in (assert_all_int8(program), depute.export(program, partitioners=[])):
        (result,) = depute.load(exported.buffer).run(*case.inputs)
        assert snr_db(result, case.model(*case.inputs)) > 30


def test_a_residual_network_with_a_dynamic_batch():
    model, data = Residual(), samples(2, 3, 12, 12)
    shapes = ({0: torch.export.Dim("batch", min=1, max=8)},)
    module = depute.load(assert_all_int8(quantized(model, data, dynamic_shapes=shapes)).buffer)
    x = torch.randn(5, 3, 12, 12)
    assert snr_db(module.run(x)[0], model(x)) > 30


@pytest.mark.parametrize(
    ("scheme", "rows", "least_db", "most_bytes"),
    [
        ("int8-dynamic", "int8", 38, 0.32),
        ("int8-weights", "float32", 42, 0.32),
        ("8da4w", "int8", 19, 0.22),
    ],
)
def test_schemes_that_need_no_calibration(scheme, rows, least_db, most_bytes, tmp_path):
    model, x = mlp(), torch.randn(2, 5, 64)
    shapes = ({1: torch.export.Dim("length", max=20)},)
    program = depute.quantize(model, (x,), quantizer=f"xnnpack:{scheme}", dynamic_shapes=shapes)
    exported, nodes = blob_types(program)
    assert not exported.report.fallbacks
    assert nodes.count(("FullyConnected", rows, "int8")) == 2
    for name, each in (("small", exported), ("large", depute.export(model, (x,)))):
        each.save(tmp_path / "model.pte", weights=tmp_path / name)
    assert (tmp_path / "small").stat().st_size < most_bytes * (tmp_path / "large").stat().st_size
    x = torch.randn(2, 17, 64)
    for each in (exported, depute.export(program, partitioners=[])):
        assert snr_db(depute.load(each.buffer).run(x)[0], model(x)) > least_db


def test_four_bits_by_channel_where_groups_do_not_fit():
    model, x = nn.Sequential(nn.Linear(50, 33), nn.Linear(33, 20)), torch.randn(30, 50)
    exported, nodes = blob_types(depute.quantize(model, (x,), quantizer="xnnpack:8da4w"))
    assert nodes.count(("FullyConnected", "int8", "int8")) == 2
    assert snr_db(depute.load(exported.buffer).run(x)[0], model(x)) > 18


def torchao_configs():
    from torchao import quantization as ao

    groups, rows = ao.PerGroup(32), ao.PerAxis(0)
    return {
        "8da4w": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, groups),
        "8da8w": ao.Int8DynamicActivationIntxWeightConfig(torch.int8, rows),
        "int8 weights": ao.IntxWeightOnlyConfig(torch.int8, rows),
        "int4 weights": ao.IntxWeightOnlyConfig(torch.int4, rows),
        "int4 groups": ao.IntxWeightOnlyConfig(torch.int4, groups),
        "Int8WeightOnly": ao.Int8WeightOnlyConfig(),
        "Int8Dynamic": ao.Int8DynamicActivationInt8WeightConfig(),
    }


@pytest.mark.parametrize(
    ("name", "on_integers"),
    [
        *(
            (name, 2)
            for name in ("8da4w", "8da8w", "int8 weights", "int4 weights", "Int8WeightOnly")
        ),
        *((name, 0) for name in ("int4 groups", "Int8Dynamic")),
    ],
)
def test_models_that_torchao_quantized(name, on_integers):
    from torchao.quantization import quantize_

    model, x = mlp(), torch.randn(20, 64)
    quantize_(model, torchao_configs()[name])
    exported, nodes = blob_types(torch.export.export(model, (x,)))
    assert sum(n[0] == "FullyConnected" and n[2] == "int8" for n in nodes) == on_integers
    for each in (exported, depute.export(model, (x,), partitioners=[])):
        assert snr_db(depute.load(each.buffer).run(x)[0], model(x)) > 36


@pytest.mark.parametrize("skipped", ["add", "max_pool2d", "conv2d", "linear"])
def test_an_op_may_fall_back(skipped):
    model, data = Residual(), samples(2, 3, 12, 12)
    partitioner = XnnpackPartitioner(skip_ops=[skipped])
    exported = depute.export(quantized(model, data), partitioners=[partitioner])
    assert any(skipped in f.op for f in exported.report.fallbacks)
    assert snr_db(depute.load(exported.buffer).run(*data[0])[0], model(*data[0])) > 30


def test_a_choice_of_modules_takes_their_conversions():
    program = quantized(Residual(), samples(2, 3, 12, 12))
    report = depute.export(
        program, partitioners=[Restrict("xnnpack", only_modules=["block"])]
    ).report
    assert [sum("conv2d" in op for op in p.ops) for p in report.partitions] == [1]


def test_scales_beyond_the_kernels_reach_run_in_float():
    model = Fn(lambda x, y: x + y)
    data = [(torch.randn(300), 1e-5 * torch.randn(300))]
    _, nodes = blob_types(quantized(model, data, Eager()))
    assert ("Add", "float32", "float32") in nodes


def test_a_large_bias_on_a_dead_channel():
    model, data = nn.Conv2d(4, 6, 3), samples(*IMAGE)
    model.weight.data[2] *= 1e-12
    module = depute.load(assert_all_int8(quantized(model, data)).buffer)
    assert snr_db(module.run(*data[0])[0], model(*data[0])) > 30
