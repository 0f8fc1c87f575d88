"""A reshape moves data only when it must."""

import random

import pytest
import torch
from torch import nn

import depute
from tests.backends.xnnpack.cases import IMAGE, after_conv
from tests.backends.xnnpack.support import assert_matches, eager, export
from tests.helpers.common import assert_whole


def transposes(program, x):
    ops = depute.load(program.buffer).profile(x, runs=1).to_dict()["ops"]
    return sum("Transpose" in op["kernels"] for op in ops)


@pytest.mark.parametrize("shapes", [None, (({0: torch.export.Dim("batch", max=4)},),)])
def test_an_image_becomes_tokens_and_back_in_place(shapes):
    def forward(x):
        tokens = x.flatten(2).transpose(1, 2).softmax(-1)
        return tokens.transpose(1, 2).reshape(x.shape).relu().permute(0, 2, 3, 1)

    model, x = after_conv(forward), torch.randn(IMAGE)
    program = export(model, [x], dynamic_shapes=shapes)
    assert transposes(program, x) == 1
    assert_matches(depute.load(program.buffer).run(x), eager(model, [x]))


def random_shape(rng):
    """Sizes whose product is 72."""
    shape = [1] * rng.randint(1, 5)
    for factor in (2, 2, 2, 3, 3):
        shape[rng.randrange(len(shape))] *= factor
    return shape


def test_chains_of_permutes_and_reshapes():
    rng = random.Random(0)
    shapes = [[random_shape(rng) for _ in range(3)] for _ in range(40)]
    chains = [[(s, rng.sample(range(len(s)), len(s))) for s in chain] for chain in shapes]

    def chained(x, steps):
        for shape, order in steps:
            x = x.reshape(shape).permute(order) + 1
        return x

    def forward(x):
        return [chained(x, steps) for steps in chains]

    inputs = [torch.arange(72.0)]
    assert_whole(program := export(forward, inputs))
    assert_matches(depute.load(program.buffer).run(*inputs), forward(*inputs))


def test_a_standardized_weight_is_folded():
    class Standardized(nn.Conv2d):
        def forward(self, x):
            rows = nn.functional.batch_norm(self.weight.view(1, 600, -1), None, None, training=True)
            return nn.functional.conv2d(x, rows.view_as(self.weight))

    assert_whole(export(Standardized(600, 600, 1).eval(), [torch.randn(1, 600, 2, 2)]))
