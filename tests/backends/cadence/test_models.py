"""Whole networks on the Cadence kernels, on the host and on Xtensa."""

import pytest
import torch
from torch import nn

import depute
from tests.backends.cadence.support import export_whole, run_on_both
from tests.helpers.common import Fn


def wav2letter(width, top):
    """The layers of Collobert et al.'s network for 13 cepstral coefficients, at any width."""
    layers = [
        nn.Conv1d(13, width, 48, 2, 23),
        *(nn.Conv1d(width, width, 7, 1, 3) for _ in range(7)),
    ]
    layers += [nn.Conv1d(width, top, 32, 1, 16), nn.Conv1d(top, top, 1), nn.Conv1d(top, 29, 1)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*(m for layer in layers for m in (layer, nn.ReLU())), nn.LogSoftmax(1))


def classifier():
    def block(*arguments, **settings):
        conv = nn.Conv2d(*arguments, **settings)
        return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels, momentum=None), nn.ReLU6())

    branch = nn.Sequential(
        block(16, 48, 1), block(48, 48, 3, 1, 1, groups=48), nn.Conv2d(48, 16, 1)
    )
    residual = Fn(lambda m, x: x + m.branch(x), branch=branch)
    head = nn.AvgPool2d(4), nn.Flatten(), nn.Linear(128, 10), nn.Softmax(1)
    return nn.Sequential(
        block(3, 16, 3, 1, 1), nn.MaxPool2d(2), residual, block(16, 32, 3, 2, 1), *head
    )


def encoder():
    def forward(m, x):
        q, k, v = (t.view(-1, 12, 4, 8).transpose(1, 2) for t in m.qkv(m.norm(x)).chunk(3, -1))
        heads = (q @ k.transpose(-1, -2) / 8**0.5).softmax(-1) @ v
        y = x + m.out(heads.transpose(1, 2).flatten(2))
        return y + m.mlp(y)

    mlp = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
    return Fn(forward, norm=nn.LayerNorm(32), qkv=nn.Linear(32, 96), out=nn.Linear(32, 32), mlp=mlp)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        pytest.param(lambda: wav2letter(32, 64), (1, 13, 100), id="small wav2letter"),
        pytest.param(classifier, (1, 3, 32, 32), id="classifier"),
        pytest.param(encoder, (1, 12, 32), id="encoder"),
        pytest.param(
            lambda: wav2letter(250, 2000), (1, 13, 40), id="wav2letter", marks=pytest.mark.slow
        ),
    ],
)
def test_a_network(make, shape):
    model, samples = make(), torch.randn(16, *shape)
    model(samples.flatten(0, 1))  # gives batch norm its statistics
    model.eval().requires_grad_(False)
    quantized = depute.quantize(
        model, (samples[0],), quantizer="cadence", calibration=list(samples[:8])
    )
    program, reference = export_whole(quantized), quantized.module()
    assert len(program.report.fallbacks) == 2

    signal = torch.cat([model(x) for x in samples[8:]])
    ours = torch.cat([torch.from_numpy(run_on_both(program, x)[0]) for x in samples[8:]])
    theirs = torch.cat([reference(x) for x in samples[8:]])
    snr = [20 * (signal.norm() / (y - signal).norm()).log10().item() for y in (ours, theirs)]
    print(f"{snr[0]:.1f} dB, and PyTorch's quantized graph {snr[1]:.1f} dB")
    assert snr[0] > snr[1] - 3 and snr[0] > 20
