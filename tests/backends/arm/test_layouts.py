"""Transposes are put off, so each op must be right whatever order its input is stored in."""

import random

import pytest
import torch
import torch.nn.functional as F

from depute.plugins import conformance
from tests.helpers.common import Fn


def steps(pick):
    def dim(x):
        return pick.randrange(-x.dim(), x.dim())

    def weight(*shape):
        return torch.linspace(-1, 2, torch.Size(shape).numel()).sin().view(shape)

    def image(x):
        return (
            x if x.dim() == 4 else x.reshape(1, x.shape[0], -1, x.shape[-1] if x.dim() > 1 else 1)
        )

    return [
        lambda x: x.flip(dim(x)),
        lambda x: x.roll(1, dim(x)),
        lambda x: x.softmax(dim(x)),
        lambda x: x.cumsum(dim(x)),
        lambda x: x.unsqueeze(dim(x)) if x.dim() < 5 else x.flatten(1, 2),
        lambda x: x.select(dim(x), -1) if x.dim() > 3 else x.repeat_interleave(2, dim(x)),
        lambda x: x[..., ::2],
        lambda x: x - x.mean(dim(x), keepdim=True) / 2,
        lambda x: x * weight(*x.shape[-2:]),
        lambda x: x + x.transpose(0, -1).flatten().view(x.shape),
        lambda x: torch.cat([x, x.flatten().flip(0).view(x.shape)], dim(x)),
        lambda x: F.pad(x, (1, 0, 0, 2), value=0.5),
        lambda x: F.linear(x, weight(3, x.shape[-1])),
        lambda x: x @ x.transpose(-1, -2),
        lambda x: F.conv2d(y := image(x), weight(4, y.shape[1], 3, 2), None, (2, 1), 1),
        lambda x: F.max_pool2d(image(x), 2, 1, 1),
        lambda x: F.interpolate(image(x), scale_factor=(1, 3)),
    ]


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 40))]
)
def test_random_chains(seed):
    def chain(x):
        pick = random.Random(seed)
        for step in pick.sample(steps(pick), 6):
            x = step(x.permute(pick.sample(range(x.dim()), x.dim())))
        return x

    runs = [(torch.randn(2, 3, 4, 5),)]
    conformance.check("arm", Fn(chain), runs)
    conformance.check("arm", Fn(chain), runs, quantized=True)
