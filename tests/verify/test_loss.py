"""The loss is measured against the float model, shown, and held to a floor."""

import json
import math

import pytest
import torch
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import depute
from depute.quantizers import TableQuantizer
from depute_xnnpack import XnnpackQuantizer
from tests.helpers import toy
from tests.helpers.common import Fn, snr_db
from tests.quantizers.support import fragile, mlp, quantized, samples
from tests.verify.test_planted_faults import Fp16Backend, Fp16Partitioner


def run(program, *inputs):
    return depute.load(program.buffer).run(*inputs)[0]


def test_the_report_gives_the_loss_of_each_output_on_both_sets():
    model = Fn(lambda m, x: {"logits": (y := m.f(x)), "pooled": y.tanh(), "plain": x + 1}, f=mlp())
    example, data = torch.randn(4, 64), samples(4, 64, count=40)
    program = depute.export(depute.quantize(model, example, quantizer="xnnpack", calibration=data))
    found = {(loss.output, loss.inputs): loss for loss in program.report.loss}
    outputs, sets = (
        ["output 0 (logits)", "output 1 (pooled)"],
        ["5 calibration samples", "the example"],
    )
    assert set(found) == {(output, inputs) for output in outputs for inputs in sets}
    logits, pooled = (found[output, "the example"] for output in outputs)
    got, want = torch.tensor(run(program, example)), model(example)["logits"]
    assert logits.snr_db == pytest.approx(snr_db(got, want), abs=0.01)
    assert logits.cosine == pytest.approx(torch.cosine_similarity(got, want).mean().item())
    assert logits.top1_agreement == (got.argmax(1) == want.argmax(1)).float().mean()
    assert pooled.top1_agreement is None
    for line in ("Capture: ", "Lowering: ", f"Loss: {logits}"):
        assert f"\n{line}" in str(program.report)
    assert json.loads(json.dumps(program.report.to_dict(), allow_nan=False))["loss"]


def test_what_was_not_compared_is_listed_with_the_reason():
    model, x = mlp(), (torch.randn(2, 64),)
    captured = torch.export.export(model, x)
    for program, why in [
        (depute.export(model, x, check=False), "check=False"),
        (depute.to_edge(captured).to_backend("xnnpack").to_executorch(), "staged API"),
    ]:
        report = program.report
        assert [why in reason for reason in report.unchecked.values()] == [True] * 3
        assert not report.capture and not report.lowering and "matches" not in str(report)
    assert "tracing is unchecked" in str(depute.export(captured).report)
    assert "all NaN" in str(depute.export(model, x[0] * math.nan).report)
    assert "nchecked" not in str(depute.export(model, x).report)


def test_an_absent_backend_turns_off_only_the_lowering_of_its_own_methods():
    models, x = {"near": mlp(), "far": Fn(torch.exp)}, (torch.randn(2, 64),)
    with toy.installed(unavailable=lambda: "no NPU"):
        lists = {"near": ["xnnpack"], "far": [Fp16Partitioner()]}
        report = depute.export(models, x, partitioners=lists).report
    assert [found.method for found in report.capture] == ["near", "far"]
    assert [found.method for found in report.lowering] == ["near"]
    assert list(report.unchecked) == ["toy"] and "far" in report.unchecked["toy"]
    [loss] = report.loss
    assert loss.method == "far" and "simulated" in loss.reference and 55 < loss.snr_db < 80


def test_under_the_floor_the_worst_layers_stay_in_floating_point():
    model, data = fragile(3000), samples(64, 32)
    ruined = depute.export(quantized(model, data, min_snr_db=-math.inf))
    assert snr_db(run(ruined, *data[0]), model(*data[0])) < 10
    assert max(loss.snr_db for loss in ruined.report.loss) < 10
    program = depute.export(quantized(model, data))
    assert snr_db(run(program, *data[0]), model(*data[0])) > 30
    assert "2 of 5 layers (1, 2)" in str(program.report)
    with pytest.raises(depute.AccuracyError, match="loss check.*floor of 60 dB"):
        depute.export(quantized(model, data), min_snr_db=60)


def test_labels_are_judged_by_the_scores_behind_them():
    model, data = Fn(lambda m, x: m.f(x).argmax(1), f=fragile(3000)), samples(64, 32)
    program = depute.export(quantized(model, data))
    assert "2 of 5 layers" in str(program.report)
    assert all(loss.top1_agreement > 0.9 and loss.snr_db is None for loss in program.report.loss)


def test_pixels_are_numbers_and_not_labels():
    model = Fn(lambda m, x: (m.f(x).sigmoid() * 255).to(torch.uint8), f=mlp())
    report = depute.export(quantized(model, samples(8, 64))).report
    assert all(loss.snr_db > 40 and loss.top1_agreement is None for loss in report.loss)


def test_rows_that_topk_picks_may_swap():
    def best_rows(m, x):
        y = m.f(x)
        return y[y[:, 0].topk(100).indices]

    report = depute.export(quantized(Fn(best_rows, f=mlp()), samples(200, 64))).report
    assert "Kept" not in str(report) and report.loss[0].snr_db < 10


def test_a_backend_with_only_integers_raises():
    class Npu(TableQuantizer):
        integer_only = True

    model, data = fragile(3000), samples(64, 32)
    with pytest.raises(depute.AccuracyError, match="under the floor of 10 dB.*only integers"):
        quantized(model, data, Npu())
    assert "2 of 5 layers" in str(
        depute.export(quantized(model, data, Npu(), min_snr_db=10)).report
    )


def test_a_model_that_was_quantized_elsewhere():
    def converted(model, data):
        prepared = prepare_pt2e(torch.export.export(model, data[0]).module(), XnnpackQuantizer())
        for inputs in data:
            prepared(*inputs)
        return convert_pt2e(prepared), data[0]

    report = depute.export(*converted(mlp(), samples(4, 64))).report
    assert report.loss[0].snr_db > 30 and "quantized weights" in next(iter(report.unchecked))
    ruined = converted(fragile(3000), samples(64, 32))
    with pytest.raises(depute.AccuracyError, match="loss check.*floor of 10 dB"):
        depute.export(*ruined)
    depute.export(*ruined, min_snr_db=-20)


@pytest.mark.parametrize(
    ("example", "sample"),
    [
        (torch.randn, lambda *sizes: 255 * torch.rand(sizes)),
        (torch.rand, lambda *sizes: 255 * torch.rand(sizes)),
        (lambda *sizes: 255 * torch.rand(sizes), torch.rand),
        (torch.randn, torch.rand),
    ],
)
def test_an_example_far_outside_the_calibrated_range(example, sample):
    settings = {"quantizer": "xnnpack", "calibration": [sample(4, 64) for _ in range(4)]}
    message = '"input" ranges from.*calibration data is not preprocessed.*example is not a real'
    with pytest.raises(depute.AccuracyError, match=message):
        depute.quantize(mlp(), example(4, 64), **settings)
    depute.export(depute.quantize(mlp(), torch.zeros(4, 64), **settings))


def test_ops_that_overflow_fp16_stay_in_fp32():
    model = Fn(lambda x: x.tanh() * (x * x).log())
    with toy.installed(backend=Fp16Backend):
        for size, is_kept in [(1, False), (1000, True)]:
            x = torch.randn(400) * size
            program = depute.export(model, x, partitioners=[Fp16Partitioner()])
            assert ("Kept in fp32" in str(program.report)) == is_kept
            assert program.report.partitions and snr_db(run(program, x), model(x)) > 40
            assert program.report.loss[0].snr_db == pytest.approx(snr_db(run(program, x), model(x)))


def test_fp16_under_the_floor():
    model, x = Fn(lambda x: ((x + 4000) + -4000).relu().sin()), torch.randn(400)
    with toy.installed(backend=Fp16Backend):
        program = depute.export(model, x, partitioners=[Fp16Partitioner()])
        assert snr_db(run(program, x), model(x)) > 40
        accepted = depute.export(model, x, partitioners=[Fp16Partitioner()], min_snr_db=-10)
        assert accepted.report.loss[0].snr_db < 10
