"""Core ML, MPS and XNNPACK in one file."""

import torch
from torch import nn

import depute
from depute_coreml import CoreMLPartitioner
from depute_mps import MPSPartitioner
from tests.helpers.common import assert_close


def test_each_takes_what_those_before_it_skip(tmp_path):
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2), nn.LayerNorm(16)
    model = nn.Sequential(*layers, nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 10)).eval()
    partitioners = [
        CoreMLPartitioner(precision="fp32", skip_ops=["layer_norm", "gelu", "linear"]),
        MPSPartitioner(skip_ops=["linear"]),
        "xnnpack",
    ]
    program = depute.export(model, (torch.randn(2, 3, 10, 10),), partitioners=partitioners)
    order = [partition.backend for partition in program.report.partitions]
    assert order == ["coreml", "mps", "xnnpack", "mps", "xnnpack"]
    assert program.report.fallbacks == []
    assert program.report.unchecked == {}
    program.save(tmp_path / "model.pte")
    x = torch.randn(2, 3, 10, 10)
    assert_close(depute.load(tmp_path / "model.pte").run(x), model(x))
