"""Whole models."""

import copy

import pytest
import torch

import depute
from benchmarks.workloads import WORKLOADS
from depute_coreml import CoreMLPartitioner
from tests.backends.coreml.support import export, op_types, package
from tests.helpers import llama
from tests.helpers.common import assert_close, snr_db

NAMES = [
    "mobilenet_v2",
    *(pytest.param(n, marks=pytest.mark.slow) for n in ("resnet18", "minilm", "vit_base")),
]


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_a_workload_is_one_partition_and_within_its_bounds(name):
    model, inputs = WORKLOADS[name]()
    if name == "minilm":
        inputs[1][:, 100:] = 0
    edge, expected = depute.to_edge(torch.export.export(model, inputs)), model(*inputs)
    halves = [x.half() if x.is_floating_point() else x for x in inputs]
    eager_fp16 = snr_db(copy.deepcopy(model).half()(*halves), expected)
    for precision in ("fp32", "fp16"):
        program = edge.to_backend([CoreMLPartitioner(precision=precision)]).to_executorch()
        assert len(program.report.partitions) == 1
        assert all("mask" in fallback.source for fallback in program.report.fallbacks)
        results = depute.load(program.buffer).run(*inputs)
        if precision == "fp32":
            assert_close(results, expected)
            error = abs(results[0] - expected.numpy()).max() / expected.abs().max()
    ours = snr_db(results[0], expected)
    left = [fallback.op for fallback in program.report.fallbacks]
    print(f"{name}: fp32 error {error:.1e}; fp16 {ours:.1f} dB, eager {eager_fp16:.1f}; {left}")
    assert ours >= eager_fp16 - 3


@pytest.mark.parametrize(("update", "four_bits"), [("index_put", False), ("index_copy", True)])
def test_a_llama_decodes_with_its_cache_as_state(update, four_bits):
    model, steps = llama.Llama(llama.Config(update=update)), llama.decode_steps(12)
    exact = torch.cat(llama.eager_logits(model, steps))
    if four_bits:
        model = depute.quantize(model, steps[0], quantizer="coreml:int4-weights")
        peer = model.module()
    else:
        peer = copy.deepcopy(model).half()
    program = export(model, steps[0])
    assert sorted(package(program).buffers.values()) == [
        f"blocks.{layer}.{part}" for layer in (0, 1) for part in ("keys", "values")
    ]
    assert op_types(program).count("softmax") == 2
    assert op_types(program).count("constexpr_blockwise_shift_scale") == 15 * four_bits
    module, expected = depute.load(program.buffer), torch.cat([peer(*step) for step in steps])
    for _ in range(2):
        logits = torch.cat([torch.as_tensor(module(*step)) for step in steps])
        assert (
            snr_db(logits, exact) >= snr_db(expected, exact) - 3 and snr_db(logits, expected) > 55
        )
        module.reset()
    print(f"llama {update}: {snr_db(logits, exact):.1f} dB, PyTorch {snr_db(expected, exact):.1f}")


def test_a_llama_takes_a_prompt_and_then_single_tokens():
    model, n = llama.Llama(), torch.export.Dim("n", min=1, max=8)
    steps = [(torch.randint(128, (1, 5)), torch.arange(5)), *llama.decode_steps(8)[5:]]
    program = export(model, steps[0], [{1: n}, {0: n}])
    module = depute.load(program.buffer)
    assert len(package(program).states) == 4
    for step, expected in zip(steps, llama.eager_logits(model, steps), strict=True):
        assert snr_db(module(*step), expected) > 55
