"""Convolutions and pools with random settings and sizes, on every backend.

Vendors' compilers choose a kernel by such numbers, and their rarer kernels are often wrong. One
model holds many independent layers, because most of a case's time goes to its export.
"""

import contextlib
import random

import pytest
import torch
from torch import nn

import depute
from depute_vulkan import VulkanQuantizer
from tests.backends.support import COREML, QUALCOMM

QUANTIZING = ["arm", "cadence", "mediatek", "openvino", QUALCOMM, "vulkan", "xnnpack"]
FLOAT = ["arm", COREML, "mediatek", "mps", "openvino", QUALCOMM, "vulkan", "xnnpack"]
CHANNELS = (1, 1, 2, 3, 3, 4, 8, 33)
SIZES = (1, 2, 3, 5, 8, 9, 16, 24)


def draw(rng):
    """Return a layer and its input's shape. PyTorch may refuse the pair."""
    pick, dims = rng.choice, rng.choice((1, 2, 2))

    def each(*choices):
        drawn = [pick(choices) for _ in range(dims)]
        return pick((drawn, drawn[:1] * dims))

    kernel, stride, dilation = each(1, 2, 3, 3, 5, 7, 9), each(1, 1, 2, 2, 3, 4), each(1, 1, 1, 2)
    channels, kind = pick(CHANNELS), pick(("Conv",) * 5 + ("ConvTranspose", "MaxPool", "AvgPool"))
    shape, layer = (pick((1, 1, 2)), channels, *each(*SIZES)), getattr(nn, f"{kind}{dims}d")
    if "Pool" in kind:
        padding = [rng.randint(0, k // 2) for k in kernel]
        return layer(kernel, stride, padding, ceil_mode=pick((False, True))), shape
    centred = [(k - 1) * d // 2 for k, d in zip(kernel, dilation, strict=True)]
    padding, groups = pick((centred, centred, each(0, 0, 1))), pick((1, 1, channels))
    outputs = pick(CHANNELS) if groups == 1 else channels * pick((1, 1, 2))
    settings = {"dilation": dilation, "groups": groups}
    return layer(channels, outputs, kernel, stride, padding, **settings), shape


class Layers(nn.Module):
    def __init__(self, seed, count=20):
        super().__init__()
        rng, self.layers, self.inputs = random.Random(seed), nn.ModuleList(), ()
        torch.manual_seed(seed)
        while len(self.layers) < count:
            layer, shape = draw(rng)
            with contextlib.suppress(RuntimeError):
                if layer(x := torch.randn(shape)).numel():
                    self.layers.append(layer)
                    self.inputs += (x,)

    def forward(self, *inputs):
        return tuple(layer(x) for layer, x in zip(self.layers, inputs, strict=True))


@torch.no_grad()
def check(backend, seed, is_quantized):
    model = exported = Layers(seed).eval()
    inputs, expected = model.inputs, model(*model.inputs)
    if is_quantized:
        settings = {"calibration": [inputs], "min_snr_db": -torch.inf}
        quantizer = VulkanQuantizer("int8") if backend == "vulkan" else backend
        exported = depute.quantize(model, inputs, quantizer=quantizer, **settings)
        expected = exported.module()(*inputs)
    program = depute.export(exported, inputs, partitioners=[backend], check=False)
    assert program.report.partitions
    module = depute.load(program.buffer)
    # The first run leaves other values in any memory that the second fails to write.
    module.run(*(-x for x in inputs))
    wrong = [
        f"{layer} on {list(x.shape)}"
        for layer, x, got, want in zip(
            model.layers, inputs, module.run(*inputs), expected, strict=True
        )
        if not (torch.tensor(got) - want).abs().max()
        <= (0.05 if is_quantized else 0.005) * (want.abs().max() + 0.1)
    ]
    assert not wrong


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]


@pytest.mark.parametrize("backend", FLOAT)
@pytest.mark.parametrize("seed", SEEDS)
def test_float_layers(backend, seed):
    check(backend, seed, False)


@pytest.mark.parametrize("backend", QUANTIZING)
@pytest.mark.parametrize("seed", SEEDS)
def test_quantized_layers(backend, seed):
    check(backend, seed, True)


@pytest.mark.parametrize("backend", ["mps", "openvino", "vulkan", "xnnpack"])
def test_an_adaptive_pool_whose_sizes_multiply_past_32_bits(backend):
    model, x = nn.AdaptiveAvgPool1d(44100), torch.linspace(0, 1, 100_000).view(1, 1, -1)
    program = depute.export(model, (x,), partitioners=[backend], check=False)
    torch.testing.assert_close(torch.tensor(depute.load(program.buffer).run(x)[0]), model(x))
