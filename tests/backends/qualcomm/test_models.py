"""Whole models are one partition, and at most 3 dB noisier than PyTorch's quantized graph."""

import pytest
import torch

import depute
from depute.partitioners import NoFallback
from depute_qualcomm import QnnPartitioner, QnnQuantizer, read_partitions
from tests.helpers import llama
from tests.helpers.common import Fn, snr_db


@torch.no_grad()
def assert_within_bound(model, make_inputs, scheme, soc="SM8650", runs=2, on_cpu=()):
    data = [make_inputs() for _ in range(4)]
    quantized = depute.quantize(model, data[0], quantizer=QnnQuantizer(scheme), calibration=data)
    strict = [] if on_cpu else [NoFallback()]
    program = depute.export(quantized, partitioners=[QnnPartitioner(soc), *strict])
    assert sorted(fallback.op.split(".")[1] for fallback in program.report.fallbacks) == sorted(
        on_cpu
    )
    assert len(program.report.partitions) == 1
    assert not program.report.unchecked
    module, theirs = depute.load(program.buffer), quantized.module()
    tests = [make_inputs() for _ in range(runs)]
    signal = torch.cat([model(*inputs) for inputs in tests])
    ours = snr_db(torch.cat([torch.as_tensor(module.run(*inputs)[0]) for inputs in tests]), signal)
    pytorch = snr_db(torch.cat([theirs(*inputs) for inputs in tests]), signal)
    print(f"{scheme} on the {soc}: {ours:.1f} dB, and {pytorch:.1f} dB in PyTorch")
    assert ours >= pytorch - 3
    return program


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mobilenet_v2", "resnet18"])
def test_a_vision_model_in_int8(name):
    from benchmarks.workloads import WORKLOADS

    model, (image,) = WORKLOADS[name]()
    assert_within_bound(model, lambda: (torch.randn_like(image),), "8a8w")


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [-10000, torch.finfo(torch.float32).min])
def test_minilms_encoder_with_16_bit_activations(hidden):
    from benchmarks.workloads import WORKLOADS

    bert = WORKLOADS["minilm"]()[0].model
    encoder = Fn(lambda self, x, mask: self.layers(x, mask)[0], layers=bert.encoder).eval()

    def inputs():
        mask = torch.zeros(1, 1, 1, 128)
        mask[..., 100:] = hidden
        return bert.embeddings(torch.randint(1000, 20000, (1, 128))), mask

    # The mask is rescaled on the CPU, once for all the layers.
    on_cpu = ["amax", "nan_to_num", "sub", "clamp", "eq"]
    assert_within_bound(encoder, inputs, "16a8w", runs=1, on_cpu=on_cpu)


def test_a_llama_block_with_4_bit_weights():
    program = assert_within_bound(llama.Block().eval(), llama.block_inputs, "16a4w")
    assert read_partitions(program.buffer)[0].context


@pytest.mark.slow
@pytest.mark.parametrize("soc", ["SA8295", "SM8450", "SM8850"])
def test_a_llama_block_on_other_chips(soc):
    assert_within_bound(llama.Block().eval(), llama.block_inputs, "16a4w", soc)


def test_a_llama_decodes_in_fp16_with_its_cache_on_the_cpu():
    model, steps = llama.Llama(llama.Config(layers=1)), llama.decode_steps(4)
    program = depute.export(model, steps[0], partitioners=["qualcomm"])
    assert program.report.delegated_fraction > 0.95
    module = depute.load(program.buffer)
    signal = torch.cat(llama.eager_logits(model, steps))
    halves = torch.cat(llama.eager_logits(model.half(), steps))
    ours = torch.cat([torch.as_tensor(module.run(*step)[0]) for step in steps])
    print(f"{snr_db(ours, signal):.1f} dB, and {snr_db(halves, signal):.1f} dB in PyTorch")
    assert snr_db(ours, signal) >= snr_db(halves, signal) - 3
