"""What the conformance cases leave out. Each family is one model, since exporting is the cost."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import depute
from depute_mps import MPSPartitioner
from tests.backends.mps.support import export, steps
from tests.helpers.common import Fn, assert_close, assert_runs, assert_whole

aten = torch.ops.aten


def assert_right(function, *runs, **settings):
    program = assert_runs(Fn(function), *runs, partitioners=["mps"], check=False, **settings)
    assert_whole(program)


def test_integers():
    def ops(x, y, small):
        return (
            *(torch.div(x, y, rounding_mode=mode) for mode in ("floor", "trunc")),
            *(x % y, torch.fmod(x, y), x // -3, x % 7, x**3, x.sign(), x.floor(), x & 6),
            *(small // 7, small.sum(), small.sign(), small > 300, small.prod(0, dtype=torch.uint8)),
            *(torch.bitwise_left_shift(x, y * 9), torch.bitwise_right_shift(x, y * 9)),
            *(x.cumsum(0), (x > 0).cumsum(0), (x > 0).sign(), (x > 0).amax(), x.any(), small.all()),
        )

    x = torch.tensor([-(2**31), -(2**31), 2**31 - 1, -7, -7, 7, 7, 0, 6], dtype=torch.int32)
    y = torch.tensor([3, -2, -1, 2, -2, 2, -2, 5, -3], dtype=torch.int32)
    assert_right(ops, (x, y, torch.arange(0, 255, 50, dtype=torch.uint8)))


def test_special_values():
    def ops(x, y):
        grid = x + y
        return (
            *(x % y, torch.fmod(x, y), x // y, torch.fmax(x, y), torch.atan2(x, y), x**y, x**0.5),
            *(grid.argmax(1), grid.argmin(1), *grid.max(0), grid.logsumexp(1), F.softshrink(x)),
            *grid.sort(dim=1, descending=True, stable=True),
            *grid.sort(dim=0, stable=True),
            *(F.gelu(x.nan_to_num(0, 1e9, -1e9)), F.threshold(x, 0.5, 2), F.hardshrink(x)),
            torch.addmm(grid, torch.ones_like(x).expand(9, 9), torch.eye(9), beta=0),
        )

    x = torch.tensor([1, torch.nan, torch.inf, -torch.inf, 0, -1, 0.5, -2.5, 3])
    program = export(ops, x, x[:, None].clone(), check=False)
    assert_whole(program)
    results = depute.load(program.buffer).run(x, x[:, None])
    for index, (got, want) in enumerate(zip(results, ops(x, x[:, None]), strict=True)):
        torch.testing.assert_close(
            torch.as_tensor(got), want, equal_nan=True, msg=f"output {index}"
        )


def test_indices():
    def ops(x, i, j, new):
        return (
            *(x[i, :, j], x[:, i[:, None], j], x[..., -j], x.index_select(2, i[0])),
            x.index_put((i, j), new),
            aten.index_put(x, (i, None, j), new[:, :4], True),
            aten.index_put(x, (None, None, i), new[:1, :3]),
            x.index_copy(0, i[0], x[:1] * 2),
            x.scatter(1, j.view(3, 1, 1).expand(3, 1, 5), 2.5),
            x.gather(2, j.view(1, 1, 3)),
        )

    indices = torch.tensor([2, 0, 1]), torch.tensor([1, 3, 0])
    assert_right(ops, (torch.randn(3, 4, 5), *indices, torch.randn(3, 5)))


def test_images():
    def ops(x, w):
        return (
            F.conv_transpose2d(x, w, None, 2, 3, 1),
            F.conv_transpose2d(x[0], w, w[0, :, 0, 0], 3, (0, 4), 2),
            F.conv_transpose3d(x[:, :, None], w[:, :, None], None, 2),
            F.conv1d(x[0, :, 0], w[:, :, 0, :2], padding="same", dilation=3),
            F.avg_pool2d(x, 3, 2, 1, True, False),
            F.avg_pool2d(x, 2, 3, 1, True),
            F.max_pool2d(x, 2, 3, 1, 2, True),
            F.adaptive_avg_pool3d(x, (2, 3, 1)),
            F.interpolate(x, scale_factor=(1.3, 0.6)),
            F.interpolate(x, scale_factor=3),
            F.interpolate(x[None], (3, 5, 11), mode="trilinear"),
            F.interpolate(x, (1, 40), mode="bilinear", align_corners=True),
            F.pad(x, (-1, 3, 2, -2), "reflect"),
            F.pad(x, (3, -4, -1, 2)),
        )

    assert_right(ops, (torch.randn(1, 4, 9, 8), torch.randn(4, 4, 3, 3)))


def test_attention():
    def ops(q, k, mask):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, q, q, is_causal=True),
            attend(k, q, q, is_causal=True),
            attend(q, k, k, mask),
            attend(q, k, k, mask[:, :1, :, :1].float().log()),
            attend(q[0], k[0, :, :1], k[0, :, :1], mask[0], enable_gqa=True),
            attend(q[0, 0, 0], k[0, 0, 0], k[1, 1, 1], mask[0, 0, 0]),
            attend(q[0], k[0, :1], k[0, :1]),
        )

    assert_right(
        ops,
        (torch.randn(2, 3, 2, 4, 8), torch.randn(2, 3, 2, 5, 8), torch.rand(2, 3, 1, 4, 5) < 0.4),
    )


def test_sizes_that_are_worked_out_as_it_runs():
    def ops(x):
        batch, _, length = x.shape
        pooled = F.max_pool2d(F.avg_pool2d(x, 3, (1, 2), 1, ceil_mode=True), 2, ceil_mode=True)
        return (
            pooled,
            x.reshape(batch * 2, 2, length) / length,
            torch.arange(length * 2, 1, -3) + batch,
            torch.ones(length, length + 1).tril(batch),
            torch.full((batch, length), 2.5),
            x[..., length - 2] + x[..., length % 3],
            x[..., 1 : length - 1].var(-1),
            F.pad(x, (batch, 1), "replicate"),
            F.interpolate(x, scale_factor=2),
            F.layer_norm(x, [length]),
            F.scaled_dot_product_attention(x.mT, x.mT, x.mT, is_causal=True),
        )

    runs = [(torch.randn(n, 4, m),) for n, m in ((3, 9), (2, 20), (5, 8), (2, 11))]
    assert_right(ops, *runs, dynamic_shapes=[({0: Dim.DYNAMIC(max=5), 2: Dim.DYNAMIC(max=20)},)])


def test_a_size_that_comes_from_data():
    def ops(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 6)
        return x[:n].log_softmax(0), x[:n].sum(0)

    runs = [(torch.randn(6, 3), torch.tensor(n)) for n in (4, 0, 6)]
    program = assert_runs(Fn(ops), *runs, partitioners=["mps"])
    assert steps(program)["input_size"] == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits_round_once_and_do_not_overflow_inside_an_op(dtype):
    def ops(x):
        return x * 0.1, x.mean(-1), F.rms_norm(x, [512]), x.std(-1), (x / 512).softmax(-1)

    x = (torch.rand(4, 512) * 1000).to(dtype)
    program = export(ops, x)
    assert_whole(program)
    for got, want in zip(depute.load(program.buffer).run(x), ops(x), strict=True):
        torch.testing.assert_close(torch.as_tensor(got).to(dtype), want)


def test_images_stay_channels_last_between_convolutions():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Hardswish(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.Conv2d(4, 4, 1), nn.ReLU())
    assert steps(export(model, torch.randn(1, 3, 8, 8)))["transpose"] == 2


def test_declines_give_reasons_and_the_rest_still_runs():
    def ops(x, wide, counts, i):
        grouped = F.conv3d(x, x[:, :1].repeat(2, 1, 1, 1, 1), groups=2)
        return grouped.relu(), wide.exp(), counts.index_put((i,), i), counts[None] @ counts[:, None]

    inputs = torch.randn(1, 2, 2, 2, 2), torch.randn(3).double(), torch.arange(4), torch.tensor([2])
    program = export(ops, *inputs)
    assert_close(depute.load(program.buffer).run(*inputs), ops(*inputs))
    reasons = " ".join(fallback.reason for fallback in program.report.fallbacks)
    for reason in ("2 groups", "no float64", "cannot scatter 64-bit", "only for floats"):
        assert reason in reasons


def test_an_unknown_precision():
    with pytest.raises(depute.ExportError, match="precision is 'bf16'.*model.to"):
        MPSPartitioner(precision="bf16")
