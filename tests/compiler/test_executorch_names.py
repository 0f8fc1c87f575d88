"""Each of ExecuTorch's usual names and arguments works, or raises an error that names ours."""

import importlib

import pytest
import torch
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import depute
from depute_xnnpack import XnnpackPartitioner, XNNPACKQuantizer, get_symmetric_quantization_config
from tests.helpers.common import snr_db

MODEL, X = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8)).eval(), torch.randn(4, 32)


@pytest.fixture(scope="module")
def exported():
    return torch.export.export(MODEL, (X,))


@pytest.fixture(params=["depute", "executorch.exir"])
def configs(request):
    """The module whose config classes a half-ported script uses."""
    return importlib.import_module(request.param)


@pytest.mark.parametrize(
    "setting, remedy",
    [
        ({"external_constants": True}, r"save\(path, weights="),
        ({"memory_planning_pass": lambda module: module}, "always plans memory itself"),
        ({"segment_alignment": 4096}, "aligns all data"),
    ],
)
def test_a_setting_that_would_change_the_file_is_refused(exported, configs, setting, remedy):
    with pytest.raises(depute.ExportError, match=f"{next(iter(setting))}.*{remedy}"):
        depute.to_edge(exported).to_executorch(configs.ExecutorchBackendConfig(**setting))


def test_a_setting_with_no_effect_is_noted_and_a_default_is_not(exported, configs):
    def notes(**settings):
        edge = depute.to_edge(exported, compile_config=configs.EdgeCompileConfig(**settings))
        return edge.to_executorch(configs.ExecutorchBackendConfig()).report.notes

    assert notes() == []
    assert notes(_check_ir_validity=False) == [
        "_check_ir_validity has no effect: depute has no edge dialect"
    ]


def test_an_etrecord_is_not_needed(exported):
    with pytest.raises(depute.ExportError, match="generate_etrecord.*depute profile"):
        depute.to_edge_transform_and_lower(exported, generate_etrecord=True)


@pytest.mark.parametrize(
    "statement, remedy",
    [
        ("from depute.runtime import Runtime", r"depute.load\(path\)"),
        ("from depute.devtools import generate_etrecord", "depute profile"),
        ("from depute.devtools import Inspector", "Module.profile"),
        ("from depute_xnnpack import ConfigPrecisionType", r"XnnpackPartitioner\(\)"),
    ],
)
def test_a_name_that_depute_lacks_gives_the_equivalent(statement, remedy):
    with pytest.raises(ImportError, match=remedy):
        exec(statement)


@pytest.mark.parametrize(
    "setting, remedy", [("config_precisions", "in the quantizer"), ("per_op_mode", "profile")]
)
def test_the_partitioners_arguments(setting, remedy):
    with pytest.raises(depute.ExportError, match=f"{setting}.*{remedy}"):
        XnnpackPartitioner(**{setting: True})


def test_a_pass_that_matches_edge_ops_is_refused(exported):
    from executorch.exir.dialects._ops import ops
    from executorch.exir.pass_base import ExportPass

    def function(module):
        for node in module.graph.find_nodes(op="call_function", target=ops.edge.aten.relu.default):
            node.target = ops.edge.aten.tanh.default

    class Table(ExportPass):
        replaced = ((ops.edge.aten.relu.default, ops.edge.aten.tanh.default),)

    for edit in (function, Table()):
        with pytest.raises(depute.ExportError, match="edge ops.*torch.ops.aten"):
            depute.to_edge(exported).transform([edit])


@pytest.mark.parametrize("is_per_channel, is_dynamic", [(0, 0), (1, 0), (1, 1)])
def test_the_usual_quantization_script(exported, is_per_channel, is_dynamic):
    config = get_symmetric_quantization_config(is_per_channel=is_per_channel, is_dynamic=is_dynamic)
    quantizer = XNNPACKQuantizer().set_global(config).set_module_name("2", None)
    prepared = prepare_pt2e(exported.module(), quantizer)
    prepared(X)
    quantized = torch.export.export(convert_pt2e(prepared), (X,))
    weights = [t.shape for t in quantized.state_dict.values() if t.dtype == torch.int8]
    assert weights == [(32, 32)]
    edge = depute.to_edge_transform_and_lower(quantized, partitioner=[XnnpackPartitioner()])
    assert not (program := edge.to_executorch()).report.fallbacks
    assert 30 < snr_db(depute.load(program.buffer).run(X)[0], MODEL(X)) < 70
