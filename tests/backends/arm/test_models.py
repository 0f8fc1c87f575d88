"""Whole networks, against the bounds for fp32 and for quantized models."""

import functools

import pytest
import torch
from torch import nn

import depute
from depute_arm import EthosUPartitioner, TosaPartitioner
from tests.backends.arm.support import CONVERSIONS, assert_only_conversions_are_left, quantized
from tests.helpers import llama
from tests.helpers.common import assert_close, snr_db

INT, FP = TosaPartitioner("TOSA-1.0+INT"), TosaPartitioner("TOSA-1.0+FP")
U55, U85 = EthosUPartitioner("ethos-u55-128"), EthosUPartitioner("ethos-u85-256")


@functools.cache
def network(name):
    torch.manual_seed(0)
    if name == "llama_block":
        return llama.Block().eval(), llama.block_inputs()
    if name == "encoder_block":
        block = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
        return block.eval(), (torch.randn(1, 12, 32),)
    from benchmarks.workloads import WORKLOADS

    return WORKLOADS[name]()


@functools.cache
def in_int8(name):
    model, inputs = network(name)
    program = quantized(model, inputs, samples=4)
    with torch.no_grad():
        return program, model(*inputs), program.module()(*inputs)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("name", ["encoder_block", "llama_block", slow("resnet18")])
def test_floating_point(name):
    model, inputs = network(name)
    program = depute.export(model, inputs, partitioners=[FP])
    assert len(program.report.partitions) == 1 and not program.report.fallbacks, str(program.report)
    (got,), want = depute.load(program.buffer).run(*inputs), model(*inputs).detach()
    print(f"{name}: error {abs(got - want.numpy()).max() / want.abs().max():.1e}")
    assert_close([got], want)


@pytest.mark.parametrize(
    ("name", "partitioner"),
    [
        ("encoder_block", INT),
        ("encoder_block", U55),
        ("llama_block", INT),
        ("llama_block", U85),
        slow("resnet18", INT),
        *(slow("mobilenet_v2", partitioner) for partitioner in (INT, U55, U85)),
    ],
    ids=lambda x: x if isinstance(x, str) else x.compile_specs[0].name,
)
def test_int8(name, partitioner):
    (_, inputs), (model, exact, pytorch) = network(name), in_int8(name)
    program = depute.export(model, inputs, partitioners=[partitioner])
    assert_only_conversions_are_left(program)
    if len(inputs) == 1:
        assert [fallback.op for fallback in program.report.fallbacks] == CONVERSIONS
    (got,) = depute.load(program.buffer).run(*inputs)
    ours, theirs = snr_db(got, exact), snr_db(pytorch, exact)
    print(f"{name}: {ours:.1f} dB, PyTorch {theirs:.1f} dB", *program.report.notes)
    assert ours >= theirs - 3
