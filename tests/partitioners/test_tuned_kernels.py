"""Ops that a CPU backend leaves to the core's tuned kernels are not fallbacks."""

import json
import re

import pytest
import torch
import transformers
from torch import nn

import depute
from benchmarks.workloads import FirstOutput
from depute.cli.main import main
from depute.partitioners import NoFallback
from tests import ROOT
from tests.helpers.common import Fn

LAYERS = 2
# Each layer has two layer norms and one attention, and the model ends with a layer norm.
TUNED = 3 * LAYERS + 1
ROW = rf"(?m)^tuned kernels +- +{TUNED} +\d+\.\d%\nportable kernels +- +0 +0\.0%$"


@pytest.fixture(scope="module")
def vit():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=LAYERS, image_size=32)
    model = FirstOutput(transformers.ViTForImageClassification(config), "pixel_values").eval()
    return depute.export(
        model, (torch.randn(1, 3, 32, 32),), partitioners=["xnnpack", NoFallback()]
    )


def test_a_vit_has_no_fallbacks_and_passes_strict_mode(vit):
    report = vit.report
    assert report.fallbacks == [] and len(report.tuned) == TUNED
    ops = {entry.op for entry in report.tuned}
    assert ops == {"aten.layer_norm.default", "aten.scaled_dot_product_attention.default"}
    assert re.search(ROW, str(report)) and "fell back" not in str(report)
    assert "tuned kernels" in report._repr_html_()
    delegated, tuned = (sum(x.flops for x in part) for part in (report.partitions, report.tuned))
    assert tuned and report.delegated_fraction == delegated / (delegated + tuned)


def test_the_saved_report_lists_them_too(vit, tmp_path, capsys):
    vit.save(path := str(tmp_path / "vit.pte"))
    assert main(["inspect", path]) == 0
    assert re.search(ROW, capsys.readouterr().out)
    assert main(["inspect", path, "--json"]) == 0
    (saved,) = json.loads(capsys.readouterr().out)["reports"]
    assert saved["fallbacks"] == [] and saved["tuned"] == vit.report.to_dict()["tuned"]


def test_a_report_with_no_such_field_still_reads(capsys):
    assert main(["inspect", str(ROOT / "tests/released_files/llm_v1.pte"), "--json"]) == 0
    (saved,) = json.loads(capsys.readouterr().out)["reports"]
    assert saved["tuned"] == [] and saved["fallbacks"]


def test_attention_with_dropout_is_a_fallback():
    """The tuned kernel has no dropout, so the op is decomposed."""
    model = Fn(lambda x: nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5))
    settings = {"partitioners": ["xnnpack", NoFallback()], "allow_training_mode": True}
    with pytest.raises(depute.ExportError, match="would fall back"):
        depute.export(model, (torch.randn(1, 2, 4, 8),), **settings)


def test_a_lowered_module_must_be_wholly_on_its_backend():
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4))
    with pytest.raises(depute.ExportError, match=r"aten\.layer_norm"):
        depute.lower_module(model, (torch.randn(2, 4),), partitioner="xnnpack")
