"""Well-known architectures match eager PyTorch, and their files go to and from ExecuTorch."""

import functools
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import depute
from tests.helpers.common import snr_db
from tests.models import zoo_sequence, zoo_vision

BUILDERS = {build.__name__: build for build in (*zoo_vision.MODELS, *zoo_sequence.MODELS)}
TOLERANCE = 1e-4  # of the largest output


class Flat(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return tuple(tree_leaves(self.model(*inputs)))


def enliven(model, inputs):
    """Give weights that keep activations near 1, and no bias or statistic that does nothing."""
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            gain = 1.4 if parameter.ndim > 2 else 1
            parameter.normal_(0, gain * parameter[0].numel() ** -0.5)
        elif "bias" in name:
            parameter.normal_(0, 0.2)
        else:
            parameter.uniform_(0.7, 1.3)
    model.eval()
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.train().momentum = 1.0
    if norms:
        model(torch.randn(16, *inputs[0].shape[1:]))
    model.eval()


@dataclass
class Captured:
    model: nn.Module
    program: torch.export.ExportedProgram
    inputs: tuple  # not those that it was captured with
    expected: tuple
    expected_before: tuple  # on the inputs that it was captured with


@functools.cache
def captured(name):
    torch.manual_seed(0)
    model, examples = BUILDERS[name]()
    model = Flat(model)
    inputs = tuple(torch.randn_like(x) if x.is_floating_point() else x.flip(0) for x in examples)
    with torch.no_grad():
        enliven(model, examples)
        return Captured(
            model, torch.export.export(model, examples), inputs, model(*inputs), model(*examples)
        )


def error(actual, expected):
    actual = torch.as_tensor(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return ((actual - expected).abs().max() / expected.abs().max()).item()


def assert_right(outputs, model):
    for actual, expected in zip(outputs, model.expected, strict=True):
        assert error(actual, expected) <= TOLERANCE


def slow_but(*quick):
    return [
        pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in BUILDERS
    ]


@pytest.fixture(params=[pytest.param("portable", marks=pytest.mark.slow), "xnnpack"])
def partitioners(request):
    if request.param == "portable":
        return []
    pytest.importorskip("depute_xnnpack", reason="the XNNPACK plugin is not installed")
    return ["xnnpack"]


@pytest.mark.parametrize("name", BUILDERS)
def test_outputs_depend_on_inputs(name):
    """Or the other tests could not fail."""
    model = captured(name)
    for before, after in zip(model.expected_before, model.expected, strict=True):
        assert 0.05 < after.abs().max() < 200
        assert error(before, after) > 100 * TOLERANCE


@pytest.mark.parametrize("name", BUILDERS)
def test_matches_eager(name, partitioners):
    model = captured(name)
    program = depute.export(model.program, partitioners=partitioners, check=False)
    assert bool(program.report.partitions) == bool(partitioners)
    assert_right(depute.load(program.buffer).run(*model.inputs), model)


@pytest.mark.parametrize("name", slow_but("preactivation_resnet", "yolo_head"))
@pytest.mark.parametrize("scheme", [None, "int8"])
def test_the_default_check_accepts_it(name, scheme):
    case = captured(name)
    model, (example, _) = case.model, case.program.example_inputs
    if scheme:
        floats = lambda x: torch.randn_like(x) if x.is_floating_point() else x  # noqa: E731
        data = [case.inputs, *(tuple(map(floats, example)) for _ in range(7))]
        model = depute.quantize(model, example, quantizer=f"xnnpack:{scheme}", calibration=data)
    program = depute.export(model, example, partitioners=["xnnpack"])
    report = program.report
    print(*report.verification(), *report.notes, sep="\n")
    assert report.capture and report.lowering and not report.unchecked
    assert bool(report.loss) == bool(scheme)
    for got, want in zip(depute.load(program.buffer).run(*case.inputs), case.expected, strict=True):
        assert snr_db(got, want) > (10 if scheme else 80)
    if name == "yolo_head":
        assert snr_db(got[..., 4:], want[..., 4:]) > 25


@pytest.mark.parametrize("name", slow_but("squeezenet", "vit", "lstm"))
def test_our_file_runs_on_executorch(name, partitioners):
    their_runtime = pytest.importorskip("executorch.runtime", reason="ExecuTorch is not installed")
    model = captured(name)
    ours = depute.export(
        model.program, partitioners=partitioners, runtime="executorch", check=False
    )
    program = their_runtime.Runtime.get().load_program(bytes(ours.buffer))
    assert_right(program.load_method("forward").execute(model.inputs), model)


@pytest.mark.parametrize("name", slow_but("squeezenet"))
def test_executorch_file_runs_here(name, partitioners):
    exir = pytest.importorskip("executorch.exir", reason="ExecuTorch is not installed")
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    model = captured(name)
    theirs = exir.to_edge_transform_and_lower(
        model.program,
        partitioner=[XnnpackPartitioner() for _ in partitioners],
        compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
    )
    assert_right(depute.load(theirs.to_executorch().buffer).run(*model.inputs), model)
