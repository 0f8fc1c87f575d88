"""`depute.compare` finds the first op whose result differs from PyTorch's."""

import copy
import pickle

import numpy as np
import pytest
import torch

import depute
from depute import plugins
from tests.devtools.support import Block, Chain, Middle, aten, line_of, net, numpy_backend
from tests.helpers.common import Fn


@pytest.mark.parametrize("logs", [True, False])
@pytest.mark.parametrize("wrong", [lambda x: np.tanh(x) * 1.1, lambda x: x * np.nan])
def test_the_wrong_op_in_the_middle_of_a_partition_is_named(logs, wrong):
    model, inputs = Chain(), (torch.randn(3, 5),)
    with numpy_backend(logs, tanh=wrong) as compiled:
        program = depute.export(model, inputs, partitioners=["steps"], check=False)
        assert [len(partition.ops) for partition in program.report.partitions] == [22]
        found = depute.compare(model, program, inputs)
    first = found.first
    assert (first.op, first.module, first.backend) == ("aten.tanh.default", "middle", "steps")
    assert line_of(Middle.forward, "tanh") + ": y = torch.tanh(y)" in first.source
    assert "but PyTorch gives" in first.problem and first.source in str(found)
    # Logged values leave only the suspect and the op before it to confirm.
    assert len(compiled) == 3 if logs else 4 < len(compiled) < 9
    assert len(found.layers) == (22 if logs else 2)


@pytest.mark.parametrize("logs", [True, False])
def test_a_right_backend_is_not_blamed(logs):
    model, inputs = Chain(), (torch.randn(4, 4),)
    with numpy_backend(logs) as compiled:
        found = depute.compare(model, depute.export(model, inputs, partitioners=["steps"]), inputs)
    assert found.first is None and len(compiled) == 1 and found.output_snr_db[0] > 100


def test_logged_values_show_a_fault_that_the_output_hides():
    model, inputs = Fn(lambda x: torch.tanh(torch.sin(x) + x)), (torch.arange(20.0, 24),)
    with numpy_backend(True, sin=np.cos):
        program = depute.export(model, inputs, partitioners=["steps"])
        assert depute.compare(model, program, inputs).first.op == "aten.sin.default"


def test_xnnpack_logs_its_values_in_its_own_layout():
    model, inputs, program = net()
    found = depute.compare(model, program, inputs)
    assert found.first is None and min(layer.snr_db for layer in found.layers) > 100
    assert [(x.op.split(".")[1], x.module, x.backend) for x in found.layers] == [
        ("relu", "blocks.0", "xnnpack"),
        ("relu", "blocks.1", "xnnpack"),
        ("mean", "", "xnnpack"),
        ("cumsum", "", "portable"),
        ("linear", "head", "xnnpack"),
    ]
    assert "All 5 values agree" in found._repr_html_()


def subtract(node):
    node.target = aten.sub.Tensor


def dilate(node):
    node.args = (*node.args[:3], [1, 1], [2, 2], [2, 2])


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize(
    ("op", "module", "text", "change"),
    [
        (aten.add.Tensor, "blocks.1", "x + y", subtract),
        (aten.conv2d.default, "blocks.1.conv", "self.conv(x)", dilate),
    ],
    ids=["sum", "convolution"],
)
def test_a_wrong_op_that_xnnpack_merges_with_others(
    op, module, text, change, quantized, monkeypatch
):
    def spoil(graph):
        for node in graph.find_nodes(op="call_function", target=op):
            if depute.graph.module_of(node) == module:
                change(node)

    model, inputs, _ = net()
    preprocess = plugins.find("xnnpack").load("preprocess")
    monkeypatch.setattr(preprocess, "passes", (spoil, *preprocess.passes))
    settings = {"quantizer": "xnnpack", "calibration": [inputs]}
    source = depute.quantize(model, inputs, **settings) if quantized else model
    program = depute.export(source, inputs, partitioners=["xnnpack"], check=False)
    first = depute.compare(model, program, inputs).first
    assert (first.op, first.module) == (str(op), module)
    assert line_of(Block.forward, text) in first.source


def test_a_quantized_program_is_held_to_its_quantized_graph():
    model, inputs, _ = net()
    quantized = depute.quantize(model, inputs, quantizer="xnnpack", calibration=[inputs])
    found = depute.compare(model, depute.export(quantized, partitioners=["xnnpack"]), inputs)
    assert found.first is None and 15 < found.output_snr_db[0] < 70
    inside = {(x.op, x.module) for x in found.layers if x.backend == "xnnpack"}
    assert {("aten.relu.default", "blocks.0"), ("aten.relu.default", "blocks.1")} <= inside


@pytest.mark.parametrize("partitioners", [[], ["xnnpack"]])
def test_the_op_that_makes_a_nan_in_pytorch_too(partitioners):
    model = Fn(lambda x: (x + 1).log() * 2)
    program = depute.export(model, (torch.ones(3),), partitioners=partitioners)
    assert depute.compare(model, program, torch.ones(3)).first is None
    first = depute.compare(model, program, -3 * torch.ones(3)).first
    assert first.op == "aten.log.default" and "makes a NaN" in first.problem


def test_a_graph_that_is_not_the_model():
    def wrong_pass(module):
        (node,) = module.graph.find_nodes(op="call_function", target=aten.tanh.default)
        node.target = aten.sigmoid.default

    model, inputs = Chain(), (torch.randn(3),)
    edge = depute.to_edge(torch.export.export(model, inputs)).transform([wrong_pass])
    first = depute.compare(model, edge.to_executorch(), inputs).first
    assert first.op == "aten.sigmoid.default" and line_of(Middle.forward, "tanh") in first.source

    model, inputs, program = net()
    other = copy.deepcopy(model)
    other.blocks[1].conv.weight.data *= 2
    first = depute.compare(other, program, inputs).first
    assert first.module == "blocks.1.conv" and "is not the model" in first.problem


def test_state_branches_several_results_and_other_sizes():
    def step(self, x):
        self.total.add_(x.sum())
        top, where = x.topk(2)
        return torch.cond(top.sum() > 0, torch.sin, torch.cos, (x + self.total,)), where

    model = Fn(step, total=torch.zeros(1))
    sizes = {"args": ({0: torch.export.Dim("n", min=3, max=9)},)}
    program = depute.export(model, (torch.rand(4),), dynamic_shapes=sizes, partitioners=[])
    found = depute.compare(model, program, torch.rand(7))
    ops = [layer.op for layer in found.layers]
    assert found.first is None and model.total == 0
    assert ops.count("aten.topk.default") == 2 and "aten.sin.default" in ops


def test_a_program_too_large_to_keep_in_memory_can_be_pickled(monkeypatch):
    monkeypatch.setattr("depute.program._MAX_IN_MEMORY", 4096)
    program = depute.export(torch.nn.Linear(64, 64), (torch.ones(1, 64),))
    assert pickle.loads(pickle.dumps(program)).buffer == program.buffer


def test_mistakes():
    model, inputs, program = net()
    for other in ("model.pte", pickle.loads(pickle.dumps(program))):
        with pytest.raises(depute.InputError, match="the Program that export returned"):
            depute.compare(model, other, inputs)
    with pytest.raises(depute.InputError, match="there is no method"):
        depute.compare(model, program, inputs, method="other")
    with pytest.raises(depute.InputError, match="8, 8, 8"):
        depute.compare(model, program, torch.ones(2))


def is_exported():
    return torch.compiler.is_exporting()


def test_a_mask_does_not_hide_other_differences():
    model = Fn(lambda x: (x * (-3 if is_exported() else 1)).masked_fill(x > 2.5, -1e9))
    x = torch.arange(4.0)
    found = depute.compare(model, depute.export(model, x, check=False), x.numpy())
    assert "is not the model" in found.first.problem and found.output_snr_db[0] < 0


def test_wrong_writes_are_found():
    def writes_buffer(self, x):
        self.total.add_(x * (2 if is_exported() else 1))
        return x.sin()

    def writes_input(x):
        x.add_(2 if is_exported() else 1)
        return torch.ones(2)

    x = torch.ones(2)
    for model in (Fn(writes_buffer, total=torch.zeros(2)), Fn(writes_input)):
        found = depute.compare(model, depute.export(model, x, check=False), x)
        assert "is not the model" in found.first.problem


def test_a_model_that_has_run_since_export_starts_from_the_initial_state():
    model, x = Fn(lambda self, x: self.total.add_(x) * 2, total=torch.zeros(2)), torch.ones(2)
    program = depute.export(model, x)
    model(x)
    assert depute.compare(model, program, x).first is None
    assert model.total.tolist() == [1, 1]


@pytest.mark.parametrize("partitioners", [[], ["xnnpack"]])
def test_only_a_nan_that_reaches_an_output_is_blamed(partitioners):
    model = Fn(lambda x: (torch.where(x > 0, x.log(), 0) - 1).sqrt() * 2)
    x = torch.tensor([-1.0, 9])
    found = depute.compare(model, depute.export(model, x, partitioners=partitioners), x)
    assert found.first.op == "aten.sqrt.default"


def test_a_quantized_program_against_another_model():
    model, x = torch.nn.Linear(8, 8), torch.randn(2, 8)
    program = depute.export(depute.quantize(model, (x,), quantizer="xnnpack", calibration=[(x,)]))
    assert "run of the quantized graph" in str(depute.compare(model, program, x))
    assert "float32[2, 3]" in depute.compare(torch.nn.Linear(8, 3), program, x).first.problem
    with pytest.raises(depute.InputError, match="gives 2 outputs"):
        depute.compare(Fn(lambda x: (x, x)), program, x)
    with pytest.raises(depute.InputError, match="the model fails on these inputs"):
        depute.compare(torch.nn.Linear(3, 3), program, x)
