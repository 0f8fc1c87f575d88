"""Batch norm is folded only where that is exact, after training and during it."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm
from torchao.quantization import pt2e
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

import depute
from depute_xnnpack import XnnpackQuantizer
from tests.helpers.common import Fn, snr_db
from tests.quantizers.support import ops_of, quantized, samples


def block(function, layer, norm=nn.BatchNorm2d, channels=4, **settings):
    norms = [norm(channels, eps=0.05, **settings) for _ in range(2)]
    return Fn(function, layer=layer, norm=norms[0], other=norms[1])


def chain(m, x):
    return m.norm(m.layer(x)).relu()


def conv(**settings):
    return nn.Conv2d(4, 4, 3, **{"padding": 1, **settings})


IMAGE = (8, 4, 6, 6)
# Each has its input's sizes, and how many norms must remain.
BLOCKS = {
    "plain": (lambda: block(chain, conv(bias=False)), IMAGE, 0),
    "same padding": (lambda: block(chain, conv(padding="same")), IMAGE, 0),
    "no gain": (lambda: block(chain, conv(), affine=False), IMAGE, 0),
    "weight norm": (lambda: block(chain, weight_norm(conv())), IMAGE, 0),
    "grouped transposed": (lambda: block(chain, nn.ConvTranspose2d(4, 4, 2, groups=2)), IMAGE, 0),
    "linear": (lambda: block(chain, nn.Linear(6, 4), nn.BatchNorm1d), (64, 6), 0),
    "linear over tokens": (lambda: block(chain, nn.Linear(6, 4), nn.BatchNorm1d), (16, 4, 6), 1),
    "shortcut": (lambda: block(lambda m, x: m.norm(y := m.layer(x)) + y, conv()), IMAGE, 1),
    "two norms": (
        lambda: block(lambda m, x: m.norm(y := m.layer(x)) + m.other(y), conv()),
        IMAGE,
        2,
    ),
    "dense": (
        lambda: block(lambda m, x: torch.cat([y := m.layer(x), m.norm(y)]), conv()),
        IMAGE,
        1,
    ),
    "shared weight": (
        lambda: block(
            lambda m, x: m.norm(m.layer(x)) + m.other(m.layer(x * 3)) + m.layer(x), conv()
        ),
        IMAGE,
        0,
    ),
    "batch statistics": (lambda: block(chain, conv(), track_running_stats=False), IMAGE, 1),
}


@torch.no_grad()
def trained(name):
    """Its norms have seen the data, and have gains and shifts of their own."""
    build, sizes, norms = BLOCKS[name]
    model, data = build(), samples(*sizes)
    for parameter in (*model.norm.parameters(), *model.other.parameters()):
        parameter.uniform_(0.5, 2)
    for inputs in data * 10:
        model(*inputs)
    return model.eval(), data, norms


def assert_right(program, model, inputs, norms):
    assert sum("batch_norm" in op for op in ops_of(program)) == norms
    exported = depute.export(program)
    assert "Kept" not in str(exported.report)
    assert snr_db(depute.load(exported.buffer).run(*inputs)[0], model(*inputs)) > 28


@pytest.mark.parametrize("name", BLOCKS)
def test_after_training(name):
    model, data, norms = trained(name)
    assert_right(quantized(model, data), model, data[0], norms)


@pytest.mark.parametrize("name", ["shortcut", "shared weight", "grouped transposed"])
def test_through_torchaos_own_functions(name):
    model, data, norms = trained(name)
    quantizer = XnnpackQuantizer()
    prepared = prepare_pt2e(torch.export.export(model, data[0]).module(), quantizer)
    for inputs in data:
        prepared(*inputs)
    assert_right(torch.export.export(convert_pt2e(prepared), data[0]), model, data[0], norms)


@pytest.mark.parametrize("name", BLOCKS)
def test_during_training(name):
    model, data, norms = trained(name)
    captured = torch.export.export(copy.deepcopy(model).train(), data[0]).module()
    student = prepare_qat_pt2e(captured, XnnpackQuantizer(qat=True))
    for inputs in data * 4:
        student(*inputs).sum().backward()
    if name == "shortcut":  # as an evaluation between epochs does
        pt2e.move_exported_model_to_train(pt2e.move_exported_model_to_eval(student))
    gradients = [p.grad for name, p in student.named_parameters() if "layer" in name]
    assert all(gradient.isfinite().all() for gradient in gradients)
    converted = pt2e.move_exported_model_to_eval(convert_pt2e(student))
    program = torch.export.export(converted, data[0])
    assert_right(program, model, data[0], norms)
    assert not any("add_" in op for op in ops_of(program))


def test_training_with_a_gain_of_zero():
    model, data, _ = trained("plain")
    model.norm.weight.data[0] = 0
    captured = torch.export.export(copy.deepcopy(model).train(), data[0]).module()
    student = prepare_qat_pt2e(captured, XnnpackQuantizer(qat=True))
    for inputs in data:
        student(*inputs).square().sum().backward()
    assert student.norm.weight.grad.isfinite().all() and student.norm.weight.grad[0] != 0
    converted = pt2e.move_exported_model_to_eval(convert_pt2e(student))
    assert_right(torch.export.export(converted, data[0]), model, data[0], 0)
