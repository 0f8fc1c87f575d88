"""The partitioner's settings, deployment targets, dynamic shapes, state and compression."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.plugins import conformance
from depute_coreml import CoreMLPartitioner, palettize
from depute_coreml.kernels import KERNELS
from tests.backends.coreml.support import blobs, export, is_whole, op_types, package, reasons
from tests.helpers.common import Fn, assert_close, snr_db

X = torch.ones(2, 64)
N = torch.export.Dim("n", min=1, max=16)


def quantized(scheme, model=None):
    model, data = model or nn.Linear(64, 256), [(torch.randn(2, 64),) for _ in range(4)]
    return depute.quantize(model, data[0], quantizer=f"coreml:{scheme}", calibration=data)


def running_maximum(initial):
    return Fn(lambda self, x: self.total.copy_(self.total.maximum(x)) * 2, total=initial)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(compute_units="npu"), "compute_units is 'npu'; give one of 'all'"),
        (dict(precision="int8"), "precision is 'int8'"),
        (dict(minimum_deployment_target="iOS14"), "give one of 'iOS15', 'macOS12'"),
        (dict(enumerated_shapes=[(1, 2)]), "give one such as"),
        (dict(enumerated_shapes={"x": [(1, 2)]}), "from 2 to 128"),
        (dict(skip_ops=["rellu"]), 'Did you mean "relu"'),
    ],
)
def test_a_bad_setting(options, message):
    with pytest.raises(depute.ExportError, match=message):
        CoreMLPartitioner(**options)


def test_settings_reach_the_file_also_as_enums():
    import coremltools as ct

    enums = dict(compute_units=ct.ComputeUnit.CPU_AND_NE, precision=ct.precision.FLOAT32)
    program = export(nn.ReLU(), (X,), minimum_deployment_target=ct.target.macOS13, **enums)
    specs = {spec.key: spec.value for spec in blobs(program)[0].compile_specs}
    assert (
        specs["compute_units"] == b"cpu_and_ne" and specs["model_compute_precision"] == b"float32"
    )
    assert package(program).spec.specificationVersion == ct.target.iOS16.value


def test_the_stand_in_rounds_as_the_precision_says():
    model, x = nn.Linear(64, 64), torch.randn(8, 64)
    half, full = (depute.load(export(model, (x,), precision=p).buffer) for p in ("fp16", "fp32"))
    assert 60 < snr_db(half(x), model(x)) < 80 and snr_db(full(x), model(x)) > 120
    assert np.array_equal(half(x), half(x).astype(np.float16))


@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (lambda x: x + 1, torch.tensor([2**40]), "integers have 32 bits"),
        (lambda x: x + 1, torch.ones(1, 1, 1, 1, 1, 2), "rank 6"),
        (lambda x: x + 1, X.double(), "no torch.float64"),
        (lambda x: F.max_pool2d(x, 2, dilation=2), torch.ones(1, 1, 8, 8), "dilation"),
        (lambda x: x & x, X.int(), "coremltools refuses its logical_and"),
    ],
)
def test_a_node_is_declined_with_its_reason(function, x, reason):
    assert reason in reasons(export(Fn(function), (x,)))


def test_skipped_ops():
    program = export(nn.Sequential(nn.Linear(64, 8), nn.ReLU()), (X,), skip_ops=["relu"])
    assert reasons(program) == "coreml: it is in skip_ops" and "relu" not in op_types(program)


@pytest.mark.parametrize(
    ("make", "x", "since", "feature", "op"),
    [
        (lambda: quantized("int4-weights"), X, 18, "a 4-bit weight", "constexpr_blockwise"),
        (lambda: quantized("int8"), X, 17, "a quantized activation", "quantize"),
        (lambda: quantized("int8-weights"), X, 16, "a quantized weight", "constexpr_affine"),
        (lambda: running_maximum(X * 0), X, 18, "Core ML state", "write_state"),
        (lambda: nn.PixelUnshuffle(2), torch.ones(1, 1, 2, 2), 16, "pixel_unshuffle", "pixel_un"),
    ],
)
def test_a_feature_is_declined_before_its_target(make, x, since, feature, op):
    model, x = make(), torch.randn_like(x)
    old = export(model, (x,), minimum_deployment_target=f"iOS{since - 1}")
    assert f"{feature} needs minimum_deployment_target iOS{since}" in reasons(old)
    assert f"but it is iOS{since - 1}" in reasons(old)
    assert not any("linear" in op for part in old.report.partitions for op in part.ops)
    new = export(model, (x,), minimum_deployment_target=f"iOS{since}")
    assert is_whole(new) and any(name.startswith(op) for name in op_types(new))


@pytest.mark.parametrize("target", ["iOS15", "iOS18"])
def test_grouped_attention_is_not_fused_and_repeats_no_keys(target):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    def inputs(rows, keys):
        shapes = (2, 6, rows, 8), (2, 2, keys, 8), (2, 3, keys, 4)
        return *map(torch.randn, shapes), torch.randn(2, 6, rows, keys) > 0

    n, m = torch.export.Dim("n", max=16), torch.export.Dim("m", max=16)
    shapes = {"args": ({2: n}, {2: m}, {2: m}, {2: n, 3: m})}
    program = export(Fn(attend), inputs(5, 7), shapes, minimum_deployment_target=target)
    assert is_whole(program)
    (block,) = package(program).spec.mlProgram.functions["main"].block_specializations.values()
    assert max(x.type.tensorType.rank for op in block.operations for x in op.outputs) == 4
    assert not {"scaled_dot_product_attention", "tile"} & set(op_types(program))
    other = inputs(9, 2)
    assert snr_db(depute.load(program.buffer)(*other), attend(*other)) > 55


def test_attention_with_scores_and_masks_at_the_edge_of_fp16():
    q, k, v = torch.randn(3, 1, 2, 4, 64).half()
    lowest, hidden = torch.finfo(torch.float16).min, -torch.inf
    rows = [0, lowest, hidden, 0], [lowest] * 4, [lowest, lowest, hidden, hidden], [hidden] * 4
    mask = torch.tensor(rows).half()
    model = Fn(F.scaled_dot_product_attention)
    program = depute.export(model, (q, k, v, mask), partitioners=["coreml"], check=False)
    # In the second run, the scores would overflow before they are scaled.
    for inputs in (q, k, v, mask), (q * 40, q * 40, v, torch.zeros_like(mask)):
        expected = F.scaled_dot_product_attention(*(x.double() for x in inputs))
        assert snr_db(depute.load(program.buffer)(*inputs), expected) > 55


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_attention_whose_scores_are_too_noisy_in_fp16_is_exported_in_fp32(dtype, precision):
    inputs = tuple((torch.randn(3, 1, 2, 32, 64) * 3).half().to(dtype))
    program = export(Fn(F.scaled_dot_product_attention), inputs, precision=precision)
    assert is_whole(program)
    assert ("the accuracy of an output" in str(program.report)) == (precision == "fp16")


def test_softplus_stays_below_the_input_at_which_the_neural_engine_overflows(monkeypatch):
    monkeypatch.setitem(KERNELS, "softplus", lambda x: np.logaddexp(x, 0) * (x < 10.4))
    x = torch.linspace(-20, 40, 256)
    conformance.check("coreml", Fn(F.softplus), [(x,)])


def test_ranged_shapes():
    model = nn.Linear(64, 8)
    program = export(model, (torch.randn(3, 64),), [{0: N}], precision="fp32")
    (feature,) = package(program).inputs.values()
    ranges = [(r.lowerBound, r.upperBound) for r in feature.shapeRange.sizeRanges]
    assert ranges == [(1, 16), (64, 64)] and list(feature.shape) == [3, 64]
    module = depute.load(program.buffer)
    for x in (torch.randn(1, 64), torch.randn(16, 64)):
        assert_close(module.run(x), model(x))


def test_a_table_is_cut_to_a_dynamic_length():
    model = Fn(lambda self, x: x + self.table[: x.shape[0]], table=torch.randn(20, 64))
    assert is_whole(export(model, (torch.randn(3, 64),), {"args": ({0: N},)}))


def test_a_size_that_only_the_runtime_knows_is_an_input():
    model = Fn(lambda x, y: (x.round(), y.expand(x.shape[0] * 2, -1) + 1))
    inputs, shapes = (torch.randn(3, 2), torch.randn(1, 2)), {"args": ({0: N}, None)}
    program = export(model, inputs, shapes)
    assert len(package(program).inputs) == 2
    assert "cannot pass the size" in reasons(export(model, inputs, shapes, "executorch"))


class Sum(nn.Module):
    def forward(self, x, y):
        return (x + y).relu().flatten()


def test_enumerated_shapes():
    listed, dynamic = [(2, 64), (7, 64), (13, 64)], [{0: N}, {0: N}]
    options = dict(enumerated_shapes={"x": listed}, precision="fp32")
    program = export(Sum(), (X, -X / 2), dynamic, **options)
    for feature in package(program).inputs.values():
        assert [tuple(item.shape) for item in feature.enumeratedShapes.shapes] == listed
    module, (x, y) = depute.load(program.buffer), torch.randn(2, 13, 64)
    assert_close(module.run(x, y), Sum()(x, y))
    with pytest.raises(depute.InputError, match=r"\(3, 64\), but enumerated_shapes gave"):
        module.run(x[:3], y[:3])
    old = export(Sum(), (X, -X), dynamic, minimum_deployment_target="iOS17", **options)
    assert "more than one enumerated input needs minimum_deployment_target iOS18" in reasons(old)


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ({"z": [(2, 64), (3, 64)]}, "names ..z.., but the inputs with dynamic sizes are ..x"),
        ({"x": [(2, 64), (3, 65)]}, "does not fit"),
        ({"x": [(2, 64), (17, 64)]}, "does not fit"),
    ],
)
def test_enumerated_shapes_that_the_model_lacks(listed, message):
    with pytest.raises(depute.ExportError, match=message):
        export(Sum(), (X, X[:1]), [{0: N}, None], enumerated_shapes=listed)


def test_an_index_out_of_range_is_an_error():
    module = depute.load(export(nn.Embedding(5, 4), (torch.tensor([1]),)).buffer)
    for index, message in ((5, "index 5 is out of range"), (2**32, "have 32 bits")):
        with pytest.raises(depute.InputError, match=message):
            module.run(torch.tensor([index]))


def test_fp32_buffers_are_not_rounded_to_make_state():
    program = export(running_maximum(X / 3), (X,), precision="fp32")
    assert 'Core ML state is fp16, not torch.float32; use precision="fp16"' in reasons(program)


def test_executorch_gets_only_state_that_it_keeps_right():
    assert package(export(running_maximum(X * 0), (X,), runtime="executorch")).states
    started = export(running_maximum(X.clone()), (X,), runtime="executorch")
    assert not package(started).states and "starts Core ML state at zero" in str(started.report)
    method = torch.export.export(running_maximum(X * 0), (X,))
    with pytest.raises(depute.ExportError, match='several methods use the mutable buffer "total"'):
        export({"first": method, "second": method}, (), runtime="executorch")


@pytest.mark.parametrize(
    ("scheme", "bits", "least"), [("int8-weights", 8, 40), ("int4-weights", 4, 18)]
)
def test_quantized_weights_stay_small(scheme, bits, least):
    model, x = nn.Linear(64, 256, bias=False), torch.randn(2, 64)
    program = export(quantized(scheme, model), (x,))
    assert len(package(program).weights) < model.weight.numel() * (bits + 1.1) / 8
    assert snr_db(depute.load(program.buffer)(x), model(x)) > least


@pytest.mark.parametrize(
    ("bits", "target"), [(4, "iOS18"), (6, "iOS16"), (8, "iOS18"), (1, "iOS17")]
)
def test_palettized_weights(bits, target):
    model = nn.Sequential(nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64)).eval()
    nn.init.normal_(model[0].weight)
    nn.init.uniform_(model[1].weight, 0.5, 2)
    before, x = copy.deepcopy(model), torch.randn(1, 32, 5, 5)
    small = palettize(model, bits)
    assert torch.equal(model[0].weight, before[0].weight)
    # The best that any palette does for a normal distribution, less 1 dB.
    assert snr_db(small[0].weight, model[0].weight) > {1: 4.4, 4: 20.2, 6: 31.9, 8: 43.8}[bits] - 1
    program = export(small, (x,), minimum_deployment_target=target, precision="fp32")
    assert len(package(program).weights) < model[0].weight.numel() * bits / 8 + 3500
    assert_close(depute.load(program.buffer).run(x), small(x))


def test_palettes_need_ios_16_and_a_size_that_core_ml_has():
    program = export(palettize(nn.Linear(64, 64)), (X,), minimum_deployment_target="iOS15")
    assert "a palette needs minimum_deployment_target iOS16" in str(program.report)
    with pytest.raises(depute.ExportError, match="bits is 5"):
        palettize(nn.Linear(64, 64), 5)
