"""One loaded blob is right for every size, in any order."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import depute
from tests.backends.xnnpack.cases import Both, after_conv, each
from tests.backends.xnnpack.support import assert_matches, eager, export
from tests.helpers.common import Fn, assert_whole

torch.manual_seed(0)
IMAGE_MODELS = {
    "conv": nn.Sequential(nn.Conv2d(6, 20, 3, 2, 1), nn.ReLU(), nn.Conv2d(20, 20, 1)),
    "depthwise": nn.Conv2d(6, 6, 3, padding=1, groups=6),
    "transposed": nn.ConvTranspose2d(6, 4, 3, 2),
    "transposed_dilated": nn.ConvTranspose2d(6, 4, 2, dilation=2),
    "max_pool": nn.MaxPool2d(3, 2, 1),
    "avg_pool": each(nn.AvgPool2d(2), nn.AvgPool2d(4, 1, 1, count_include_pad=False)),
    "classifier": nn.Sequential(
        nn.Conv2d(6, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)
    ),
    "resize": nn.Upsample((5, 9), mode="bilinear"),
    "nearest": nn.Sequential(nn.Conv2d(6, 8, 1), nn.Upsample(scale_factor=2)),
    "group_norm": nn.Sequential(
        nn.GroupNorm(2, 6), nn.Conv2d(6, 8, 1), nn.GroupNorm(2, 8), nn.SiLU()
    ),
    "movement": after_conv(
        lambda x: torch.cat([F.pad(x, (1, 0))[..., :-1], x[:, 2:]], 1)[:, :, -1]
    ),
    "reductions": lambda x: (x.sum((0, 2)), x.softmax(2), x - x.mean(-1, keepdim=True)),
    "heads": Both(nn.Linear(6, 8), lambda fc, x: fc(x.movedim(1, -1)).unflatten(-1, (2, 4))),
    "matmul": lambda x: x @ x.mT,
}
SIZES = [(2, 9, 11), (1, 6, 6), (4, 20, 20), (3, 6, 6), (1, 20, 7), (1, 7, 20), (2, 9, 11)]


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_batch_height_and_width_vary(name):
    runs = [[torch.randn(batch, 6, height, width)] for batch, height, width in SIZES]
    dims = {
        0: Dim("batch", min=1, max=4),
        2: Dim.DYNAMIC(min=6, max=20),
        3: Dim.DYNAMIC(min=6, max=20),
    }
    model = IMAGE_MODELS[name]
    program = export(Fn(model), runs[0], dynamic_shapes=((dims,),))
    assert_whole(program)
    module = depute.load(program.buffer, threads=2)
    for inputs in runs:
        assert_matches(module.run(*inputs), eager(model, inputs))


def test_a_size_may_be_zero():
    def model(x, y):
        return (
            torch.cat([x.exp(), y]),
            x.sum(0),
            x.mean(0),
            F.pad(x, (0, 0, 1, 1), value=3),
            x.T @ x,
        )

    runs = [[torch.randn(rows, 3), torch.randn(2, 3)] for rows in (4, 0, 8, 1, 0)]
    program = export(model, runs[0], dynamic_shapes=(({0: Dim("rows", min=0, max=8)}, None),))
    assert_whole(program)
    module = depute.load(program.buffer)
    for inputs in runs:
        assert_matches(module.run(*inputs), eager(model, inputs))
