"""What the backend cannot do is named."""

import pytest
import torch
from torch import nn

import depute
from depute_mediatek import NeuroPilotPartitioner
from tests.backends.mediatek.support import assert_close_in_fp16, quantize, small_net
from tests.helpers.common import Fn


def test_an_unknown_chip():
    with pytest.raises(depute.ExportError, match="'mt6765' is unknown.*mt6989, mt6991, mt6993"):
        NeuroPilotPartitioner(platform="mt6765")


def test_a_dynamic_shape():
    shapes = [{0: torch.export.Dim("batch", max=8)}]
    settings = {"partitioners": ["mediatek"], "dynamic_shapes": shapes}
    report = depute.export(nn.Linear(4, 4), (torch.randn(2, 4),), **settings).report
    assert "is dynamic" in report.fallbacks[0].reason


@pytest.mark.parametrize(
    ("model", "shape", "reason"),
    [
        (nn.Tanh(), (2, 2, 2, 2, 2), "has rank 5, and the MDLA takes at most 4"),
        (nn.Tanh(), (65536,), "has a side of 65536, and the MDLA takes 1 to 65535"),
        (nn.Linear(1, 65536), (1, 1), "has a side of 65536"),
        (nn.Conv2d(1, 1, 17), (1, 1, 20, 20), "filter is [17, 17], and the MDLA takes 1 to 16"),
        (nn.Conv2d(1, 1, 5, 5), (1, 1, 20, 20), "stride is [5, 5]"),
        (nn.Conv2d(1, 1, 3, dilation=3), (1, 1, 9, 9), "dilation is [3, 3]"),
        (nn.MaxPool2d(9), (1, 1, 20, 20), "window is [9, 9]"),
        (Fn(lambda x: x.long() + 1), (3,), "int64"),
    ],
)
def test_past_a_limit(model, shape, reason):
    report = depute.export(model, (torch.randn(shape),), partitioners=["mediatek"]).report
    assert not report.partitions
    assert reason in report.fallbacks[0].reason


def test_at_the_limit():
    program = depute.export(nn.Tanh(), (torch.randn(1, 1, 1, 65535),), partitioners=["mediatek"])
    assert not program.report.fallbacks


def test_weights_alone_quantized():
    inputs = (torch.randn(2, 32),)
    quantized = depute.quantize(nn.Linear(32, 8), inputs, quantizer="portable:int8-weights")
    report = depute.export(quantized, partitioners=["mediatek"]).report
    assert not report.partitions
    assert any("A8W8, A16W8" in fallback.reason for fallback in report.fallbacks)


def test_a_declined_op_goes_to_the_next_backend_with_its_conversions():
    model, inputs = nn.Conv2d(2, 2, 3, dilation=3), (torch.randn(1, 2, 12, 12),)
    report = depute.export(quantize(model, inputs), partitioners=["mediatek", "xnnpack"]).report
    assert [partition.backend for partition in report.partitions] == ["xnnpack"]
    assert not report.fallbacks


def test_files_for_two_chips_in_one_process():
    model, inputs = small_net()
    files = {
        chip: depute.export(model, inputs, partitioners=[NeuroPilotPartitioner(chip)])
        for chip in ("mt6989", "mt6993")
    }
    modules = [depute.load(files[c].buffer, options={"mediatek": {"platform": c}}) for c in files]
    for program, module in zip(files.values(), modules, strict=True):
        assert program.report.error is not None
        assert_close_in_fp16(module.run(*inputs), model(*inputs))
    with pytest.raises(depute.BackendError, match="built for mt6989, but .* is mt6993"):
        depute.load(files["mt6989"].buffer, options={"mediatek": {"platform": "MT6993"}})
