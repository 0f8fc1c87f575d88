"""A fault is planted in each stage of export. The check must catch it and name the stage."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute.compiler.decompositions import tracing
from depute.compiler.lowering import portable
from depute.compiler.passes import constant_folding, normalize
from depute.format import pte
from depute.graph import fusion
from depute.quantizers import calibrated, observers
from tests.helpers import toy

aten = torch.ops.aten
PRECISIONS = ["fp32", "fp16 model", "fp16 backend", "int8"]


class Net(nn.Module):
    """It gives every stage something to do."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)
        self.head, self.gains = nn.Linear(8, 16), nn.Parameter(torch.rand(8, 1, 1))
        nn.init.normal_(self.norm.running_mean)
        nn.init.uniform_(self.norm.running_var, 0.2, 2)
        self.drift = 1

    def forward(self, x):
        y = self.norm(self.conv(x)).relu_()
        y = y[:, :, 1:].clone() * self.gains.exp()
        y[:, 0] += 1
        y = y.sin() + y.cumsum(2)
        y = self.head(y.movedim(1, -1)).tanh()
        return torch.addcmul(y, y, y) * (self.drift if torch.compiler.is_exporting() else 1)


def narrowed(function):
    return lambda *xs: function(*map(np.float16, xs)).astype(np.float32)


class Fp16Backend(toy.ToyBackend):
    functions = {name: narrowed(function) for name, function in toy.FUNCTIONS.items()}


class Fp16Partitioner(toy.ToyPartitioner):
    fp16 = True


def export(precision, model, wrong_tanh=False):
    example, partitioner, backend = torch.randn(2, 3, 8, 8), toy.ToyPartitioner(), toy.ToyBackend
    if precision == "fp16 backend":
        partitioner, backend = Fp16Partitioner(), Fp16Backend
    if precision == "fp16 model":
        # The toy backend takes only fp32, so the last ops are widened.
        model, example = model.half(), example.half()
        model.head.register_forward_hook(lambda layer, inputs, result: result.float())
    if precision == "int8":
        data = [(torch.randn(2, 3, 8, 8),) for _ in range(4)]
        model = depute.quantize(model, (example,), quantizer="portable:int8", calibration=data)
    if wrong_tanh:
        wrong = backend.functions | {"tanh": lambda x: np.tanh(x * np.float32(1.3))}
        backend = type("Wrong", (backend,), {"functions": wrong})
    with toy.installed(backend=backend):
        return depute.export(model, (example,), partitioners=[partitioner])


def retarget(graph, old, new):
    for node in graph.find_nodes(op="call_function", target=old):
        node.target = new


def in_tracing(patch, model):
    model.drift = 1.3


def in_functionalizing(patch, model):
    right = torch.export.ExportedProgram.run_decompositions

    def wrong(program, table):
        result = right(program, table)
        retarget(result.graph, aten.sin.default, aten.cos.default)
        result.graph_module.recompile()
        return result

    patch.setattr(torch.export.ExportedProgram, "run_decompositions", wrong)


def in_normalizing(patch, model):
    patch.setitem(normalize._REWRITES, aten.cumsum.default, lambda node: node.args[0])


def in_constant_folding(patch, model):
    right = constant_folding._evaluate

    def wrong(node, contiguous):
        factor = 1.3 if node.target is aten.exp.default else 1
        return [value * factor for value in right(node, contiguous)]

    patch.setattr(constant_folding, "_evaluate", wrong)


def in_decomposition(patch, model):
    right = tracing.trace

    def wrong(node, *settings, **named):
        graph = right(node, *settings, **named)
        retarget(graph, aten.mul.Tensor, aten.add.Tensor)
        return graph

    patch.setattr(tracing, "trace", wrong)


def in_batch_norm_folding(patch, model):
    right = fusion.scaled_channels
    patch.setattr(fusion, "scaled_channels", lambda w, scale, n: right(w, scale.roll(1), n))


def in_a_portable_kernel(patch, model):
    right = portable.Kernels.find
    swapped = {aten.cumsum.default: aten.cumprod.default}
    patch.setattr(portable.Kernels, "find", lambda k, op: right(k, swapped.get(op, op)))


def in_the_writers_data(patch, model):
    right = pte.serialize

    def wrong(contents):
        constants = sorted(contents.constants, key=len)
        largest = memoryview(bytes(len(constants[-1])))
        changed = [largest if data is constants[-1] else data for data in contents.constants]
        return right(dataclasses.replace(contents, constants=changed))

    patch.setattr(pte, "serialize", lambda given: (wrong if given.constants else right)(given))


def in_the_writers_instructions(patch, model):
    right = pte.serialize

    def wrong(contents):
        for plan in contents.plans:
            instructions = plan.chains[0].instructions
            # Losing a range check would not change a result.
            checks = {i for i, op in enumerate(plan.operators) if "::check_" in op.name}
            computing = [x for x in instructions if getattr(x.of, "operator", None) not in checks]
            if len(computing) > 8:
                instructions.remove(computing[-3])
        return right(contents)

    patch.setattr(pte, "serialize", wrong)


FAULTS = [
    (in_tracing, "capture", "torch.export"),
    (in_functionalizing, "capture", "functionalizing"),
    (in_normalizing, "capture", "normalizing"),
    (in_constant_folding, "capture", "constant folding"),
    (in_decomposition, "capture", "decomposition"),
    (in_batch_norm_folding, "capture", "batch-norm folding"),
    (in_a_portable_kernel, "lowering", "portable kernel"),
    (in_the_writers_data, "lowering", "writer"),
    (in_the_writers_instructions, "lowering", "writer"),
]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_with_no_fault_it_passes(precision):
    report = export(precision, Net().eval()).report
    assert report.partitions and report.capture and report.lowering and not report.unchecked
    assert bool(report.loss) == (precision != "fp32")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("plant", "check", "stage"), FAULTS)
def test_a_fault_is_caught_and_its_stage_named(monkeypatch, precision, plant, check, stage):
    model = Net().eval()
    plant(monkeypatch, model)
    with pytest.raises(depute.AccuracyError, match=f'{check} check.*"{stage}"') as caught:
        export(precision, model)
    assert (caught.value.check, caught.value.stage) == (check, stage)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_fault_in_a_backend(precision):
    with pytest.raises(depute.AccuracyError, match='(?s)lowering check.*"backend".*"toy"'):
        export(precision, Net().eval(), wrong_tanh=True)


def test_a_fault_in_the_scales(monkeypatch):
    monkeypatch.setattr(observers.Activations, "calculate_qparams", lambda observer: (1e-4, 0))
    with pytest.raises(depute.AccuracyError, match='loss check.*"quantization"'):
        export("int8", Net().eval())


def test_a_fault_in_storing_the_integers(monkeypatch):
    right = calibrated.add_buffer
    wrong = lambda module, integers: right(module, integers * 7 // 8)  # noqa: E731
    monkeypatch.setattr(calibrated, "add_buffer", wrong)
    with pytest.raises(depute.AccuracyError, match='capture check.*"quantization"'):
        export("int8", Net().eval())
