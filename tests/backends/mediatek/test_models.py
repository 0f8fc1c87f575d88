"""Whole models: one partition, at most 3 dB noisier than PyTorch's quantized graph."""

import pytest
import torch

import depute
from tests.backends.mediatek.support import fallbacks, tflite_ops
from tests.helpers import llama
from tests.helpers.common import snr_db


def export_and_compare(model, samples, scheme):
    """The last sample is held out of the calibration."""
    *calibration, fresh = samples
    quantizer = f"mediatek:{scheme}"
    quantized = depute.quantize(model, samples[0], quantizer=quantizer, calibration=calibration)
    program = depute.export(quantized, partitioners=["mediatek"])
    with torch.no_grad():
        want = model(*fresh)
        theirs = snr_db(quantized.module()(*fresh), want)
    ours = snr_db(depute.load(program.buffer).run(*fresh)[0], want)
    print(f"{ours:.1f} dB, and PyTorch's quantized graph {theirs:.1f} dB")
    assert ours >= theirs - 3
    assert len(program.report.partitions) == 1
    return program


@pytest.mark.parametrize("scheme", ["A16W4", "A8W4"])
def test_a_llama_block(scheme):
    samples = [llama.block_inputs() for _ in range(5)]
    program = export_and_compare(llama.Block().eval(), samples, scheme)
    assert not fallbacks(program.report)
    weights = [taken[1] for name, taken, _ in tflite_ops(program) if name == "FULLY_CONNECTED"]
    assert weights == ["INT4"] * 7


def test_a_llama_that_decodes_with_its_cache_on_the_cpu():
    model, steps = llama.Llama(), llama.decode_steps()
    quantized = depute.quantize(model, steps[0], quantizer="mediatek:A16W4", calibration=steps)
    program = depute.export(quantized, partitioners=["mediatek"], check=False)
    module, theirs = depute.load(program.buffer), quantized.module()
    want = torch.cat(llama.eager_logits(model, steps))
    ours = torch.cat([torch.as_tensor(module.run(*step)[0]) for step in steps])
    assert snr_db(ours, want) >= snr_db(torch.cat([theirs(*step) for step in steps]), want) - 3
    assert program.report.delegated_fraction > 0.99


@pytest.mark.parametrize("name", ["mobilenet_v2", pytest.param("resnet18", marks=pytest.mark.slow)])
def test_a_convolutional_network_in_int8(name):
    from benchmarks.workloads import WORKLOADS

    model, (image,) = WORKLOADS[name]()
    program = export_and_compare(model, [(torch.randn_like(image),) for _ in range(5)], "A8W8")
    assert not fallbacks(program.report)
    assert {made for _, _, made in tflite_ops(program)} == {"INT8"}


@pytest.mark.slow
def test_minilm_with_16_bit_activations():
    from benchmarks.workloads import WORKLOADS

    model, (ids, mask) = WORKLOADS["minilm"]()
    mask[:, 100:] = 0
    samples = [(torch.randint_like(ids, 1000, 20000), mask) for _ in range(5)]
    program = export_and_compare(model, samples, "A16W8")
    assert not any("encoder" in fallback.module for fallback in fallbacks(program.report))
    layers = [taken[:2] for name, taken, _ in tflite_ops(program) if name == "FULLY_CONNECTED"]
    assert layers == [["INT16", "INT8"]] * 36
