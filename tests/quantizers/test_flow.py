"""depute.quantize: settings, data, errors, the report, and training."""

import copy
import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

import depute
from depute.cli.main import main
from depute.quantizers import SCHEMES, FixedRange, Role, TableQuantizer, calibrate
from depute_xnnpack import XnnpackQuantizer
from tests.helpers.common import BOTH, Fn, snr_db
from tests.quantizers.support import (
    Residual,
    assert_all_int8,
    fragile,
    mlp,
    ops_of,
    quantized,
    samples,
)


def run(program, *inputs, partitioners=None):
    return depute.load(depute.export(program, partitioners=partitioners).buffer).run(*inputs)[0]


def inputs_of(program, op):
    """For each such op, how its first two arguments are quantized."""
    return [
        tuple(str(x.target).partition("dequantize_per_")[2].split(".")[0] for x in node.args[:2])
        for node in program.graph.nodes
        if str(node.target).startswith(f"aten.{op}.")
    ]


def scales_of(program):
    return [n.args[1:3] for n in program.graph.nodes if ".quantize_per_tensor" in str(n.target)]


def test_the_model_is_left_unchanged():
    model = Residual().eval()
    before = copy.deepcopy(model.state_dict())
    program = quantized(model, samples(1, 3, 8, 8))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not [x for x in program.state_dict.values() if x.dim() > 1 and x.is_floating_point()]


def test_settings_by_name_class_and_op():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(32, 32)) for _ in range(3)), nn.Conv1d(4, 4, 1))
    quantizer = XnnpackQuantizer(
        "int8-weights",
        modules={"0": None, "1.0": "8da4w", nn.Linear: "int8-dynamic"},
        ops={"linear": "int8", torch.ops.aten.conv1d.default: "int8-per-tensor"},
    )
    data = samples(2, 4, 32)
    program = quantized(model, data, quantizer)
    expected = [("", ""), ("token", "channel_group"), ("token", "channel")]
    assert inputs_of(program, "linear") == expected
    assert inputs_of(program, "conv1d") == [("tensor", "tensor")]
    assert snr_db(run(program, *data[0]), model(*data[0])) > 20


def test_quantizers_compose():
    model, data = Residual(), samples(2, 3, 8, 8)
    program = quantized(model, data, ["xnnpack:int8-dynamic", "xnnpack"])
    assert inputs_of(program, "linear") == [("token", "channel")]
    assert inputs_of(program, "conv2d") == [("tensor", "channel")] * 2
    exported = depute.export(program)
    assert not exported.report.fallbacks
    assert snr_db(depute.load(exported.buffer).run(*data[0])[0], model(*data[0])) > 30


@pytest.mark.parametrize(
    ("scheme", "least_db"), [("16a16w", 75), ("16a8w", 42), ("16a4w", 18), ("int4-weights", 19)]
)
def test_other_schemes_run_on_the_portable_kernels(scheme, least_db):
    model, data = mlp(), samples(16, 64)
    program = quantized(model, data, f"portable:{scheme}")
    for partitioners in BOTH:
        assert snr_db(run(program, *data[0], partitioners=partitioners), model(*data[0])) > least_db


def test_a_backend_s_table():
    class Npu(TableQuantizer):
        schemes = {"16a8w": dataclasses.replace(SCHEMES["16a8w"], activations=torch.uint16)}
        table = {FixedRange(0, 1): "sigmoid", Role.COMPUTES: "mul"}
        integer_only = True

    model, data = Fn(lambda x: x.sigmoid() * x), samples(50)
    program = quantized(model, data, Npu())
    assert scales_of(program)[1] == (2**-16, 0)
    assert len(scales_of(program)) == 3
    assert snr_db(run(program, *data[0]), model(*data[0])) > 70


@pytest.mark.parametrize(("bits", "least_db"), [(8, 40), (4, 19), (2, 7)])
def test_embeddings_stay_packed(bits, least_db):
    model, ids = nn.Embedding(1000, 128), torch.randint(1000, (2, 9))
    program = depute.quantize(model, (ids,), quantizer=f"xnnpack:embedding{bits}", min_snr_db=7)
    exported = depute.export(program)
    assert len(exported.buffer) < 128_000 * (bits + 1.3) / 8
    assert exported.report.arena_bytes < 20_000
    (result,) = (module := depute.load(exported.buffer)).run(ids)
    np.testing.assert_array_equal(result, program.module()(ids))
    assert snr_db(result, model(ids)) > least_db
    with pytest.raises(depute.Error, match="1000 is out of range"):
        module.run(torch.full_like(ids, 1000))


def test_indices_and_masks_are_never_quantized():
    def forward(m, ids, keep):
        scores = m.project(m.table(ids + 1))
        return ((scores + m.mask).softmax(-1) * keep).sum(0), ids * 2

    mask = torch.full((8, 8), -torch.inf).triu(1)
    model = Fn(forward, table=nn.Embedding(400, 16), project=nn.Linear(16, 8), mask=mask)
    data = [(torch.randint(399, (8,)), torch.rand(8, 8) < 0.7) for _ in range(8)]
    program = quantized(model, data)
    assert len(scales_of(program)) == 2
    scores, doubled = depute.load(depute.export(program).buffer).run(*data[0])
    assert snr_db(scores, model(*data[0])[0]) > 35
    np.testing.assert_array_equal(doubled, data[0][0] * 2)


def test_an_integer_device_still_masks():
    class Npu(TableQuantizer):
        integer_only = True

    model, mask = Fn(lambda x, mask: (x + mask).softmax(-1)), torch.full((8, 8), -torch.inf).triu(1)
    data = [(x, mask) for (x,) in samples(8, 8)]
    assert snr_db(run(quantized(model, data, Npu("16a8w")), *data[0]), model(*data[0])) > 50


def test_writes_through_views_and_to_buffers_are_kept():
    def forward(m, x):
        y = m.first(x)
        y[:, :4] += 5
        m.total.add_(m.second(y) + m.second(x))
        return m.total * 1

    model = Fn(forward, first=nn.Linear(8, 8), second=nn.Linear(8, 8), total=torch.zeros(3, 8))
    data = samples(3, 8)
    program = quantized(model, data)
    assert inputs_of(program, "linear") == [("tensor", "channel")] * 3
    assert not model.total.any()
    # PT2E alone sees the writes, and must leave the layers around them alone.
    prepared = prepare_pt2e(
        torch.export.export(copy.deepcopy(model), data[0]).module(), XnnpackQuantizer()
    )
    with torch.no_grad():
        for inputs in data:
            prepared(*inputs)
    prepared.total.zero_()
    programs = depute.export(program), depute.export(convert_pt2e(prepared), data[0])
    modules = [depute.load(each.buffer) for each in programs]
    with torch.no_grad():
        for inputs in data[:3]:
            expected = model(*inputs)
            assert min(snr_db(module.run(*inputs)[0], expected) for module in modules) > 35


def test_an_exported_program_keeps_its_dynamic_sizes():
    model, data = mlp(), samples(4, 64)
    shapes = ({0: torch.export.Dim("rows", min=1, max=9)},)
    captured = torch.export.export(model, data[0], dynamic_shapes=shapes)
    program = depute.quantize(captured, quantizer="xnnpack", calibration=[*data, torch.ones(7, 64)])
    for x in (torch.randn(1, 64), torch.randn(9, 64)):
        assert snr_db(run(program, x), model(x)) > 25


def test_an_outlier_does_not_set_the_range():
    data = samples(4000, 64, count=20)
    data[3][0][0, 0] = 100
    (scale, _), *_ = scales_of(quantized(mlp(), data))
    assert scale < 0.4 * 100 / 255


def test_biases_take_back_the_shift_of_rounded_weights():
    model, data = nn.Conv1d(32, 8, 3), [(x / 100 + 1,) for (x,) in samples(4, 32, 20)]
    program = quantized(model, data, "portable:16a4w")
    assert snr_db(run(program, *data[0]), model(*data[0])) > 50


def test_calibration_from_a_file(tmp_path):
    model, data = mlp(), samples(2, 64)
    expected = scales_of(quantized(model, data))
    stacked = np.stack([x for (x,) in data])
    for arrays in ({"input": stacked, "labels": np.zeros(8)}, {"any": stacked.reshape(16, 64)}):
        np.savez(tmp_path / "data.npz", **arrays)
        settings = {"quantizer": "xnnpack", "calibration": tmp_path / "data.npz"}
        assert scales_of(depute.quantize(model, data[0], **settings)) == expected


def tiny():
    return Residual().eval(), (torch.randn(2, 3, 8, 8),)


def test_the_command_calibrates_from_images(tmp_path, capsys):
    (tmp_path / "photos").mkdir()
    for i in range(3):
        pixels = np.random.default_rng(i).integers(256, size=(8, 12, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{i}.png")
    torch.export.save(torch.export.export(*tiny()), tmp_path / "tiny.pt2")
    words = ["export", str(tmp_path / "tiny.pt2"), "-o", str(tmp_path / "tiny.pte"), "--json"]
    words += ["--quantize", "int8", "--strict", "--accuracy-report"]
    assert main([*words, "--calibration", str(tmp_path / "photos")]) == 0
    report = json.loads(capsys.readouterr().out)["quantization"]
    assert report["snr_db"] > 30
    assert {"stem.0", "block.0", "head"} < {layer["module"] for layer in report["layers"]}
    assert main(words) != 0
    assert "--calibration" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"calibration": None}, "needs calibration data"),
        ({"calibration": []}, "calibration data is empty"),
        ({"calibration": iter(())}, "calibration data is empty"),
        (
            {"calibration": [torch.full((2, 64), torch.nan)]},
            "input in calibration sample 0 holds NaN",
        ),
        ({"calibration": [(torch.ones(2, 64), 7)]}, "has 2 inputs, but the model takes 1"),
        ({"calibration": [torch.ones(2, 63)]}, r"sample 0, of sizes \[\[2, 63\]\]"),
        ({"calibration": [torch.ones(2, 64).long()]}, "is torch.int64, but the model takes"),
        ({"calibration": torch.ones(2, 64)}, "Give an iterable of input tuples"),
        ({"calibration": "absent.npz"}, "cannot read calibration data from absent.npz"),
        ({"quantizer": "xnnpack:16a8w"}, "no scheme '16a8w'. It has int8, int8-per-tensor"),
        ({"quantizer": "xnnpack:embedding4"}, "found nothing to quantize"),
        ({"quantizer": "absent"}, 'no installed plugin provides the backend "absent"'),
        ({"quantizer": XnnpackQuantizer}, "is not a quantizer"),
        ({"quantizer": XnnpackQuantizer(modules={"haed": None})}, 'no op is in a module "haed"'),
    ],
)
def test_errors(settings, message):
    settings = {"quantizer": "xnnpack", "calibration": samples(2, 64), **settings}
    with pytest.raises(depute.Error, match=message):
        depute.quantize(mlp(), (torch.ones(2, 64),), **settings)


def test_the_report_and_the_search_find_the_fragile_layers():
    model, data = fragile(), samples(64, 32)
    calibrated = calibrate(model, data[0], quantizer="xnnpack", calibration=data)
    calibrated.meet(0)
    report = calibrated.report()
    assert {layer.module for layer in report.layers[:2]} == {"1", "2"}
    assert str(report).splitlines()[2].split()[0] in "12"
    measured = snr_db(run(calibrated.exported_program(), *data[0]), model(*data[0]))
    assert report.snr_db == pytest.approx(measured, abs=1) and measured < 15

    calibrated.meet(30)
    assert {x.module for x in calibrated.report().layers if not x.is_quantized} == {"1", "2"}
    program = quantized(model, data, min_snr_db=30)
    assert [weight for _, weight in inputs_of(program, "linear")].count("channel") == 3
    assert snr_db(run(program, *data[0]), model(*data[0])) > 30
    untouched = quantized(model, data, min_snr_db=200)
    assert not any("quantize" in op for op in ops_of(untouched))
    assert torch.equal(untouched.module()(*data[0]), model(*data[0]))


@pytest.mark.parametrize("scheme", ["int8", "8da4w"])
def test_training_recovers_accuracy(scheme):
    teacher, x = mlp(), torch.randn(64, 64)
    target = teacher(x).detach() + 0.1
    captured = torch.export.export(copy.deepcopy(teacher), (x,)).module()
    student = prepare_qat_pt2e(captured, XnnpackQuantizer(scheme, qat=True))
    optimizer, before = torch.optim.Adam(student.parameters(), 1e-3), snr_db(student(x), target)
    for _ in range(300):
        optimizer.zero_grad()
        (student(x) - target).square().mean().backward()
        optimizer.step()
    trained = student(x).detach()
    exported = depute.export(convert_pt2e(student), (x,))
    assert not exported.report.fallbacks
    (result,) = depute.load(exported.buffer).run(x)
    assert snr_db(result, target) > before + 10
    assert snr_db(result, trained) > 35


def test_training_folds_batch_norm():
    x = torch.randn(4, 3, 8, 8)
    captured = torch.export.export(Residual().train(), (x,)).module()
    student = prepare_qat_pt2e(captured, XnnpackQuantizer(qat=True))
    for _ in range(100):
        trained = student(x)
    converted = move_exported_model_to_eval(convert_pt2e(student))
    exported = assert_all_int8(torch.export.export(converted, (x,)))
    assert snr_db(depute.load(exported.buffer).run(x)[0], trained) > 28


def test_exporting_does_not_import_torchao():
    script = "import depute, sys, torch; depute.export(torch.nn.ReLU(), (torch.ones(2),))"
    subprocess.run(
        [sys.executable, "-c", f"{script}; assert 'torchao' not in sys.modules"], check=True
    )


def _under_no_grad(total, y):
    with torch.no_grad():
        total.add_(y)


@pytest.mark.parametrize(
    "write",
    [
        lambda total, y: torch.add(y.detach(), total, out=total),
        lambda total, y: torch.add(y.detach(), total, out=total[:]).mul_(0.5),
        _under_no_grad,
    ],
)
def test_a_write_to_any_argument_leaves_the_users_buffer_alone(write):
    def forward(m, x):
        write(m.total, m.layer(x))
        return m.total * 1

    model, data = Fn(forward, layer=nn.Linear(8, 8), total=torch.zeros(3, 8)), samples(3, 8)
    module = depute.load(depute.export(quantized(model, data)).buffer)
    assert not model.total.any()
    with torch.no_grad():
        for inputs in data[:3]:
            assert snr_db(module.run(*inputs)[0], model(*inputs)) > 30


def test_calibration_arrays_are_not_matched_against_their_names(tmp_path):
    model, example = nn.Bilinear(4, 4, 2).eval(), (torch.randn(1, 4), torch.randn(1, 4))
    np.savez(tmp_path / "data.npz", input2=np.ones((8, 4), "f"), x=np.ones((8, 4), "f"))
    with pytest.raises(depute.ExportError, match='"input2" at position 0'):
        depute.quantize(model, example, quantizer="xnnpack", calibration=tmp_path / "data.npz")


def test_a_bias_that_the_model_changes_is_not_frozen():
    def forward(m, x):
        y = nn.functional.linear(x, m.weight, m.bias)
        m.bias.add_(0.1)
        return y

    model = Fn(forward, weight=nn.Parameter(torch.randn(8, 8) / 3), bias=torch.zeros(8))
    data = samples(1, 8, count=16)
    module = depute.load(depute.export(quantized(model, data)).buffer)
    for inputs in data[:12]:
        assert snr_db(module.run(*inputs)[0], model(*inputs)) > 25


def test_a_buffer_that_another_method_writes_is_not_frozen():
    memory, data = torch.randn(3, 8), samples(3, 8)
    write = Fn(lambda m, x: m.memory.copy_(x) * 1, memory=memory)
    read = Fn(lambda m, x: m.layer(x) + m.memory, layer=nn.Linear(8, 8), memory=memory)
    with pytest.raises(depute.ExportError, match='read was quantized with the buffer "memory"'):
        depute.export({"write": write, "read": quantized(read, data)}, data[0])
    with pytest.raises(depute.ExportError, match='read was quantized with the buffer "memory"'):
        depute.to_edge(
            {"write": torch.export.export(write, data[0]), "read": quantized(read, data)}
        )
    dynamic = depute.quantize(read, data[0], quantizer="xnnpack:int8-dynamic")
    module = depute.load(depute.export({"write": write, "read": dynamic}, data[0]).buffer)
    module.call("write", *data[1]), write(*data[1])
    assert snr_db(module.call("read", *data[0]), read(*data[0])) > 30
