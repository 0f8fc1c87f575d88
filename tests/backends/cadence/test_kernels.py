"""Each kernel against PyTorch's quantized graph, on the host and on Xtensa."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.backends.cadence.support import export_whole, kinds_of, quantize, run_on_both, steps_off
from tests.helpers.common import Fn


def norm(kind, shape, **settings):
    layer = kind(shape, **settings)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    return layer


# The kernel, the op, and the shapes of its inputs.
CASES = [
    ("conv", lambda: nn.Conv1d(5, 7, 4, stride=3, padding=5, dilation=2), (2, 5, 41)),
    ("conv", lambda: nn.Conv2d(6, 9, (3, 2), (2, 1), (1, 3), (2, 1), groups=3), (2, 6, 9, 8)),
    ("conv", lambda: nn.Conv2d(3, 6, (4, 2), padding="same", groups=3), (3, 9, 8)),
    ("conv", lambda: nn.Conv2d(4, 4, 1, padding=1), (1, 4, 5, 5)),
    ("depthwise", lambda: nn.Conv2d(5, 5, (3, 4), (1, 2), 7, (3, 2), groups=5), (2, 5, 6, 7)),
    ("depthwise", lambda: nn.Conv1d(5, 5, 3, padding=1, groups=5, bias=False), (5, 40)),
    ("linear", lambda: nn.Linear(1003, 37), (2, 3, 1003)),
    ("matmul", lambda: Fn(torch.matmul), (2, 1, 9, 33), (3, 33, 8)),
    ("matmul", lambda: Fn(torch.matmul), (17,), (4, 17, 30)),
    ("matmul", lambda: Fn(torch.matmul), (8, 30, 17), (17,)),
    ("add", lambda: Fn(lambda x, y: torch.sub(x, y, alpha=0.02)), (7, 1, 9), (5, 1)),
    ("mul", lambda: Fn(torch.mul), (2, 1, 3, 1, 4, 5), (3, 1, 2, 1, 5)),
    ("relu", lambda: nn.Hardtanh(-0.3, 1.1), (300,)),
    ("lookup", lambda: nn.GELU(), (300,)),
    ("max_pool", lambda: nn.MaxPool2d(3, 2, 1, (2, 1), ceil_mode=True), (2, 3, 10, 12)),
    ("max_pool", lambda: Fn(lambda x: x.amax((0, 2))), (3, 40, 5, 6)),
    ("avg_pool", lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), (2, 3, 10, 12)),
    ("avg_pool", lambda: nn.AvgPool2d(3, 2, 1, True, False), (2, 3, 10, 12)),
    ("avg_pool", lambda: nn.AvgPool1d(4, 3, ceil_mode=True), (9, 30)),
    ("avg_pool", lambda: Fn(lambda x: x.mean(1)), (20, 3001, 10)),
    ("softmax", lambda: nn.Softmax(1), (4, 9, 11)),
    ("softmax", lambda: nn.Softmax(-1), (2, 20000)),
    ("log_softmax", lambda: nn.LogSoftmax(-1), (30, 29)),
    ("layer_norm", lambda: norm(nn.LayerNorm, (3, 8), eps=0.3), (20, 3, 8)),
    ("layer_norm", lambda: norm(nn.LayerNorm, 2**14), (2, 2**14)),
    ("rms_norm", lambda: norm(nn.RMSNorm, 50), (9, 50)),
]


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_a_kernel(case):
    kind, make, *shapes = case
    inputs = [torch.randn(shape) * 2 + 0.7 for shape in shapes]
    quantized = quantize(make(), *inputs)
    program = export_whole(quantized)
    assert kind in kinds_of(program).split()
    # One step is the bound, but only values near a tie may use it.
    off = steps_off(quantized, program, *inputs).abs()
    assert off.max() <= 1 and off.mean() < 0.02
    extremes = [x.sign() * 100 for x in inputs], [torch.full_like(x, -100) for x in inputs]
    for others in (*extremes, [x / 40 for x in inputs]):
        assert steps_off(quantized, program, *others).abs().max() <= 1


def random_move(choose, shape):
    dim, order = choose.randrange(len(shape)), choose.sample(range(len(shape)), len(shape))
    moves = [
        lambda x: x.permute(order),
        lambda x: x.permute(order).reshape(shape[::-1]),
        lambda x: x.transpose(0, dim)[shape[dim] // 3 :: 2],
        lambda x: x.select(dim, -1).unsqueeze(0),
        lambda x: x.narrow(dim, 0, 1).expand(shape),
        lambda x: torch.cat([x, x.relu(), x.narrow(dim, 0, 1)], dim),
        lambda x: F.pad(x, (1, 0, 2, 1), value=0.5),
        lambda x: x.clamp(-1, 2),
        lambda x: x.amax(dim, keepdim=True).expand(shape),
        lambda x: F.max_pool2d(x, 2, 1, 1),
    ]
    return choose.choice(moves)


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 80))]
)
def test_random_chains_of_views_move_exactly(seed):
    choose, x = random.Random(seed), torch.randn(2, 3, 4, 5)
    moves, y = [lambda x: x.clamp(-2, 2)], x
    for _ in range(8):
        moves.append(random_move(choose, tuple(y.shape)))
        y = moves[-1](y)
    quantized = quantize(nn.Sequential(*map(Fn, moves)), x)
    assert not steps_off(quantized, export_whole(quantized), x).any()


@pytest.mark.parametrize(
    "function", [lambda x, y: x + y, lambda x, y: x * y, lambda x, y: x.sum(1)]
)
def test_ties_round_to_even_so_that_sums_gain_no_bias(function):
    def rounded(x, scale):
        settings, ops = (scale, 3, -128, 127, torch.int8), torch.ops.quantized_decomposed
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *settings), *settings)

    model = Fn(lambda x, y: rounded(function(rounded(x, 1.0), rounded(y, 1.0)), 2.0))
    x, y = torch.randint(-9, 10, (2, 64, 4)).float()
    (got,) = run_on_both(export_whole(torch.export.export(model, (x, y))), x, y)
    assert got.tolist() == model(x, y).tolist()
