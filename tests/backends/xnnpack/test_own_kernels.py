"""The backend's own GEMM and depthwise kernels, on each instruction set and thread count."""

import dataclasses
import itertools
import os
import platform
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.quantizers import SCHEMES
from depute_xnnpack import XnnpackQuantizer
from tests.backends.xnnpack.cases import affine, after_conv
from tests.backends.xnnpack.support import assert_matches, eager, export, with_specials
from tests.helpers.common import Fn, assert_whole, slow_but


class Each(nn.Module):
    """A layer for each input."""

    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs):
        return [layer(x) for layer, x in zip(self.layers, inputs, strict=True)]


class Residual(nn.Sequential):
    def forward(self, x):
        return (super().forward(x) + x).relu()


class OfATemporary(Residual):
    """The sum may overwrite the addend, unless the last layer reads that too."""

    def forward(self, x):
        return super().forward(x.sin()).cos()


class Added(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x):
        return self.first(x) + self.second(x)


def bottleneck(channels, wide, out, kernel=3, stride=1, dilation=1):
    padding = dilation * (kernel // 2)
    return [
        *(nn.Conv2d(channels, wide, 1), nn.ReLU6()),
        *(nn.Conv2d(wide, wide, kernel, stride, padding, dilation, groups=wide), nn.ReLU6()),
        nn.Conv2d(wide, out, 1),
    ]


def linears():
    """Ragged tiles; weights that are kept, packed in each run, or read as they lie."""
    sizes = [(1, 1, 1), (5, 17, 33), (50, 70, 130), (1, 1101, 203), (3, 650, 150), (4, 1101, 70)]
    sizes += [(13, 530, 200), (800, 300, 230), (7, 4, 20000)]
    return [(nn.Linear(k, n, bias=n != 70), (m, k)) for m, k, n in sizes]


def blocked_linears():
    sizes = [(m, 192, 50) for m in (1, 3, 7)] + [(m, 1216, 150) for m in (1, 2, 3, 4, 5, 50)]
    return [(nn.Linear(k, n), (m, k)) for m, k, n in [*sizes, (2, 96, 900), (20, 32, 3000)]]


def convolutions():
    pick = random.Random(0).choice
    cases = []
    for _ in range(8):
        channels, out = pick([1, 3, 10, 16, 35]), pick([2, 16, 24, 70])
        kernel, stride, padding, dilation = (
            (pick(options), pick(options))
            for options in ([1, 2, 3, 5], [1, 2, 3], [0, 1, 2], [1, 2])
        )
        layer = nn.Conv2d(channels, out, kernel, stride, padding, dilation, bias=pick([0, 1]))
        cases.append((layer, (pick([1, 2]), channels, pick([9, 14]), pick([10, 23]))))
    for kernel, stride, dilation in [(3, 1, 1), (3, 2, 1), (5, 1, 1), (5, 2, 1), (3, 1, 3)]:
        for channels, padding, width in [(19, 0, 12), (40, 3, 2)]:
            layer = nn.Conv2d(channels, channels, kernel, stride, padding, dilation, channels)
            cases.append((layer, (2, channels, 9, width)))
    return [
        *cases,
        (nn.Conv2d(100, 150, 3, 2, 1), (1, 100, 9, 9)),
        (nn.Conv2d(35, 35, 7, padding=(3, 5), dilation=(1, 2), groups=35), (2, 35, 9, 12)),
        (nn.Conv2d(100, 150, 3, 2), (2, 100, 3, 3)),
        (nn.Sequential(*bottleneck(8, 100, 20, stride=2)), (2, 8, 61, 70)),
        (nn.Sequential(*bottleneck(8, 100, 20, kernel=5)[:4]), (1, 8, 64, 64)),
        # Too small for bands of rows, and so run in slices of the channels.
        (nn.Sequential(*bottleneck(8, 200, 20, stride=2)), (2, 8, 7, 9)),
        (nn.Sequential(*bottleneck(300, 250, 20, kernel=5)[:4]), (1, 300, 6, 5)),
        (nn.Sequential(*bottleneck(24, 520, 20, dilation=2)[:4]), (1, 24, 9, 11)),
        (nn.Sequential(*bottleneck(300, 250, 20)[:4]), (1, 300, 1, 2)),
        # Threads take groups of columns from each other's blocks of rows.
        (nn.Conv2d(60, 200, (2, 3), padding=(0, 3)), (1, 60, 22, 20)),
        # Each thread runs all of im2col for its own columns, also before a depthwise layer.
        (nn.Conv2d(120, 270, 3, stride=2, padding=1), (2, 120, 11, 13)),
        (nn.Sequential(nn.Conv2d(70, 512, 2), nn.Conv2d(512, 512, 3, groups=512)), (1, 70, 9, 8)),
    ]


def spelled_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * x[:1, :1].abs()


def rotary(x):
    angles, half = x[:1, :1].sin(), x.shape[-1] // 2
    return x * angles + torch.cat([-x[..., half:], x[..., :half]], -1) * angles.cos()


def used_outside_its_chain(x):
    gated = x * x.sigmoid()
    scaled = gated * ((gated.exp().tanh().sum(-1, keepdim=True) + 1).rsqrt() - x[..., :1, :1].abs())
    return scaled.clamp(-1, 1).abs() + gated


CHAINS = [
    (Fn(function), shape)
    for function in (spelled_norm, rotary, used_outside_its_chain)
    for shape in [(1, 1, 17), (2, 3, 1, 70, 38), (3, 5, 3001)]
]


def three_by_three():
    """Each of Winograd's routes, in words of one channel and of two."""
    return [
        # Weights kept, or transformed in each run; shared out by tiles, or by channels.
        (nn.Conv2d(17, 19, 3, padding=(0, 2)), (2, 17, 23, 30)),
        (nn.Conv2d(16, 70, 3, padding=1, bias=False), (1, 16, 8, 8)),
        (nn.Conv2d(179, 83, 3, padding=1), (1, 179, 15, 18)),
        (nn.Conv2d(141, 83, 3, padding=1), (3, 141, 32, 35)),
        # Too few tiles to transform the weights in advance: each group size, then some blocks.
        *((nn.Conv2d(c, 75, 3, padding=1), (1, c, 8, 4 * n)) for c, n in [(80, 3), (160, 4)]),
        *((nn.Conv2d(160, 75, 3), (1, 160, 6, 4 * n + 2)) for n in (2, 3, 4, 5, 6, 7, 9)),
        (nn.Conv2d(256, 48, 3, padding=1), (3, 256, 15, 13)),
        # With VNNI, only whole tiles repay when they are so few.
        (nn.Conv2d(160, 75, 3, padding=1), (1, 160, 12, 16)),
    ]


def sums():
    """With an input or a temporary, after a clamp or before one, and with a broadcast."""
    return [
        *((Residual(nn.Linear(k, k)), (m, k)) for m, k in [(50, 70), (2, 530), (13, 530)]),
        *((Residual(nn.Conv2d(c, c, 3, padding=1)), (1, c, 14, 13)) for c in (35, 160)),
        (Residual(nn.Conv2d(35, 35, 3, padding=1)), (1, 35, 20, 19)),
        (Residual(*bottleneck(24, 144, 24)), (1, 24, 60, 70)),
        (Added(nn.Linear(33, 81), nn.Sequential(nn.Linear(33, 81), nn.ReLU6())), (29, 33)),
        (Added(nn.Conv2d(20, 37, 1), nn.Conv2d(20, 37, 3, padding=1)), (2, 20, 9, 11)),
        (Added(nn.Linear(33, 1), nn.Linear(33, 81)), (29, 33)),
    ]


def float_only():
    return [
        (OfATemporary(nn.Conv2d(256, 256, 3, padding=1)), (3, 256, 15, 13)),
        (OfATemporary(nn.Conv2d(32, 32, 3, padding=1)), (1, 32, 16, 16)),
        *((OfATemporary(nn.Linear(700, 700)), (rows, 700)) for rows in (16, 20, 32, 33)),
        (OfATemporary(nn.Linear(40, 1100), nn.Linear(1100, 40)), (20, 40)),
        (OfATemporary(*bottleneck(24, 144, 24, dilation=2)), (1, 24, 60, 40)),
    ]


ACTIVATIONS = [
    *(nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.Hardswish()),
    *(nn.LeakyReLU(0.2), nn.Sigmoid(), nn.Tanh()),
]


def activated(cases):
    """The same layers, each followed by an activation that is not a clamp."""
    kinds = itertools.cycle(ACTIVATIONS)

    def edited(layer):
        parts = list(layer) if type(layer) is nn.Sequential else [layer]
        parts = [next(kinds) if type(part) is nn.ReLU6 else part for part in parts]
        return nn.Sequential(*parts, next(kinds))

    return [(edited(layer), shape) for layer, shape in cases]


def group_norms():
    """One block of pixels or several, and few channels or many."""
    sizes = [(2, 2, 6, 50), (1, 70, 70, 9), (2, 4, 1200, 9), (1, 1, 19, 30)]
    return [
        (nn.Sequential(nn.Conv2d(3, c, 1), affine(nn.GroupNorm(groups, c))), (n, 3, side, side))
        for n, groups, c, side in sizes
    ]


def build(cases):
    torch.manual_seed(0)
    layers, shapes = zip(*cases(), strict=True)
    return Each(layers).eval(), tuple(torch.randn(shape) + 0.5 for shape in shapes)


def layers():
    return [*linears(), *convolutions(), *three_by_three(), *sums()]


def float_case(cases):
    model, inputs = build(cases)
    expected = eager(model, inputs)
    return export(model, inputs), inputs, lambda actual: assert_matches(actual, expected)


def at_the_limits():
    """The largest weights, and rows whose sums pass what 16 bits hold by one step after another."""
    layers, inputs = [], []
    for least in (0, -20, -128, -235):
        layer = nn.Linear(70, 40, bias=False)
        layer.weight.data = torch.randn(40, 70).sign()
        layer.weight.data[:2] = torch.tensor([[1.0], [-1.0]])
        levels = torch.arange(least, least + 256.0)[:, None]
        x = torch.cat([levels * (torch.arange(70) % gap < 2) for gap in (1, 4, 8)])
        x = torch.cat([x, levels * (torch.arange(70) % 8 == 5)])
        x[:, 0], x[:, 1] = least, least + 255
        layers.append(layer), inputs.append(x)
    return Each(layers).eval(), tuple(inputs)


def tiles_at_the_limits():
    """Planes that grow the most, and sums on both sides of what Winograd's integers can hold."""
    layers, inputs = [], []
    edges = [(0, 115, 1), (0, 116, 1), (0, 116, -1), (-128, 229, 1), (-128, 230, 1), (-255, 116, 1)]
    for least, channels, sign in edges:
        layer = nn.Conv2d(channels, 16, 3, bias=False)
        layer.weight.data = torch.randn(16, 1, 3, 3).sign().repeat(1, channels, 1, 1)
        layer.weight.data[:, :, 0, 0] = -layer.weight.data[:, :, 0, 1]
        layer.weight.data[-1] = sign
        x = (torch.rand(4, 1, 14, 14) < 0.5).repeat(1, channels, 1, 1)
        x[0], x[1] = True, False
        layers.append(layer), inputs.append(least + 255.0 * x)
    return Each(layers).eval(), tuple(inputs)


FIVE_BITS = dataclasses.replace(SCHEMES["8da4w"], weight_bits=5)


def blocks_at_the_limits():
    """The largest sums that a block can have, from inputs with each extreme zero point."""
    layers, inputs = [], []
    for rows, sign in [(1, 1), (4, -1), (9, 1), (9, -1)]:
        layers.append(nn.Linear(2048, 40, bias=False))
        layers[-1].weight.data = torch.randn(40, 1).sign().repeat(1, 2048)
        inputs.append(sign * torch.ones(rows, 2048))
    return Each(layers).eval(), tuple(inputs)


def quantized_case(scheme, model, inputs):
    quantizer = XnnpackQuantizer(scheme)
    quantized = depute.quantize(model, inputs, quantizer=quantizer, calibration=[inputs])
    runnable = quantized if isinstance(quantized, nn.Module) else quantized.module()
    with torch.no_grad():
        expected = runnable(*inputs)

    def check(actual):
        """A rounding may fall the other way, but seldom, and then by one step."""
        for got, want in zip(actual, expected, strict=True):
            step = want.unique().diff().min() if scheme == "int8" else want.abs().max() / 255
            error = (torch.from_numpy(got) - want).abs()
            assert error.max() <= 1.01 * step and error.mean() <= 0.03 * step

    return depute.export(quantized, partitioners=["xnnpack"], check=False), inputs, check


CASES = {
    "fp32": lambda: float_case(lambda: [*layers(), *float_only(), *CHAINS]),
    "activations": lambda: float_case(lambda: activated([*layers(), *group_norms()])),
    "int8": lambda: quantized_case("int8", *build(lambda: [*linears()[1:], *convolutions()])),
    "int8-limits": lambda: quantized_case("int8", *at_the_limits()),
    "int8-sums": lambda: quantized_case("int8", *build(sums)),
    "int8-tiles": lambda: quantized_case("int8", *build(three_by_three)),
    "int8-tile-limits": lambda: quantized_case("int8", *tiles_at_the_limits()),
    "int8-dynamic": lambda: quantized_case("int8-dynamic", *build(linears)),
    "int8-dynamic-limits": lambda: quantized_case("int8-dynamic", *at_the_limits()),
    "8da4w": lambda: quantized_case("8da4w", *build(lambda: activated(blocked_linears()))),
    "8da5w": lambda: quantized_case(FIVE_BITS, *build(blocked_linears)),
    "8da5w-limits": lambda: quantized_case(FIVE_BITS, *blocks_at_the_limits()),
}


@pytest.fixture(scope="module", params=CASES)
def run_with(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    program, inputs, check = CASES[request.param]()
    assert program.report.fallbacks == []
    program.save(folder / "model.pte")
    names = [f"{i}.npy" for i in range(len(inputs))]
    for name, x in zip(names, inputs, strict=True):
        np.save(folder / name, x.numpy())

    def run(runner, *options, **environment):
        shutil.rmtree(folder / "out", ignore_errors=True)
        command = [*runner, "model.pte", *names, "--output", "out", "--runs", "2", *options]
        subprocess.run(command, cwd=folder, env=os.environ | environment, check=True)
        outputs = [np.load(folder / "out" / f"output_{name}") for name in names]
        check(outputs)
        return outputs

    return run


@pytest.mark.parametrize("threads", slow_but(3, [2, 1, 7]))
@pytest.mark.parametrize("cap", ["baseline", "avx2", "avx512bw", "avx512"])
def test_each_instruction_set(run_with, cap, threads):
    needs = {"avx2": "avx2", "avx512bw": "avx512bw", "avx512": "avx512_vnni"}.get(cap)
    if needs and not (
        platform.machine() == "x86_64" and needs in Path("/proc/cpuinfo").read_text()
    ):
        pytest.skip(f"this processor lacks {needs}")
    run_with(["depute-run"], "--threads", str(threads), DEPUTE_ISA=cap)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has several levels")
@pytest.mark.parametrize("run_with", ["fp32"], indirect=True)
def test_the_cap_takes_effect(run_with):
    """Only the baseline has no fused multiply-add, so it rounds differently."""
    narrow, wide = (run_with(["depute-run"], DEPUTE_ISA=cap)[2] for cap in ("baseline", "avx2"))
    assert not np.array_equal(narrow, wide)


@pytest.mark.parametrize("cap", ["avx2", "avx512bw", "avx512"])
@pytest.mark.parametrize("run_with", ["int8-sums", "int8-tiles", "int8-tile-limits"], indirect=True)
def test_winograd_changes_no_bit_of_int8(run_with, cap):
    on, off = (
        run_with(["depute-run"], "--option", f"xnnpack.winograd={setting}", DEPUTE_ISA=cap)
        for setting in ("on", "off")
    )
    assert all(map(np.array_equal, on, off))


@pytest.mark.slow
def test_neon(run_with, aarch64_runner):
    run_with(aarch64_runner, "--threads", "2")


@pytest.mark.parametrize("run_with", ["fp32", "activations", "int8", "8da5w"], indirect=True)
def test_xnnpacks_kernels_alone(run_with):
    run_with(["depute-run"], "--option", "xnnpack.kernels=xnnpack")


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=repr)
def test_an_activation_runs_with_its_layer_at_every_magnitude(activation):
    layer = nn.Linear(1, 40, bias=False)
    nn.init.ones_(layer.weight)
    magnitudes = torch.cat([torch.linspace(0, 12, 999), torch.logspace(-20, 37, 99)])
    x = torch.cat([magnitudes, -magnitudes, torch.tensor([torch.nan])])[:, None]
    module = depute.load(export(nn.Sequential(layer, activation), [x]).buffer)
    module._native.record(True)
    exact = activation(x.double()).expand(-1, 40)
    np.testing.assert_allclose(module.run(x)[0], exact, rtol=2e-6, atol=1e-6)
    is_separate = platform.machine() == "aarch64" and repr(activation) == repr(nn.GELU())
    assert len(module._native.record(False)) == 2 + is_separate


@pytest.mark.parametrize(
    ("scheme", "changes"),
    [
        ("8da4w", {"granularity": 64}),
        ("8da4w", {"granularity": "channel"}),
        ("int8-weights", {}),
        ("int8-weights", {"weight_bits": 4}),
    ],
)
def test_every_count_of_rows(scheme, changes):
    """Kernels have a branch for each, and those of XNNPACK have had faults in them."""
    quantizer = XnnpackQuantizer(dataclasses.replace(SCHEMES[scheme], **changes))
    x, rows = torch.randn(30, 128), [{0: torch.export.Dim("rows", max=30)}]
    model = nn.Sequential(nn.Linear(128, 100))
    quantized = depute.quantize(model, (x,), quantizer=quantizer, dynamic_shapes=rows)
    program = depute.export(quantized, partitioners=["xnnpack"], check=False)
    assert_whole(program)
    module, expected = depute.load(program.buffer), quantized.module()(x).detach()
    for count in range(1, 31):
        assert_matches(module.run(x[:count]), [expected[:count]], tolerance=1 / 255)


@pytest.mark.parametrize("spoil", [with_specials, lambda x: x * 3e37], ids=["specials", "huge"])
def test_winograd_neither_spreads_nan_nor_overflows(spoil):
    model = Residual(nn.Conv2d(16, 16, 3, padding=1))
    x = spoil(torch.randn(1, 16, 24, 24))
    expected = eager(model, [x])
    assert expected[0].isfinite().float().mean() > 0.9
    assert_matches(depute.load(export(model, [x]).buffer).run(x), expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_winograd_keeps_a_no_data_pixel_in_its_windows(threads):
    """Every route, with the pixel at each place in a tile and at the ends of the batch."""
    layers, shapes = zip(
        *three_by_three(), (nn.Conv2d(16, 16, 3, padding=4), (1, 16, 9, 9)), strict=True
    )
    model, clean = Each(layers).eval(), [torch.randn(shape) for shape in shapes]
    module = depute.load(export(model, clean).buffer, threads=threads)
    expected = eager(model, clean)
    values = [1e9, -9999, 65504, -3e38, 1e20, torch.inf, torch.nan]
    for place, value in zip([0, 1, 2, 3, 4, 5, -1], values, strict=True):
        spoiled, marks = [x.clone() for x in clean], [x.clone() for x in clean]
        for x, marked in zip(spoiled, marks, strict=True):
            channels = slice(None) if place % 2 else -1
            x[-1, channels, place, place], marked[-1, channels, place, place] = value, torch.nan
        for got, want, reached in zip(
            module.run(*spoiled), expected, eager(model, marks), strict=True
        ):
            away = ~np.isnan(np.asarray(reached))
            assert 0.7 < away.mean() < 1
            np.testing.assert_allclose(got[away], np.asarray(want)[away], rtol=0, atol=5e-5)


def test_winograd_gives_way_only_to_outliers():
    model = nn.Conv2d(16, 16, 3, padding=1, bias=False)
    x = torch.randn(1, 16, 24, 24)
    file = export(model, [x]).buffer
    on, off = (depute.load(file, options={"xnnpack": {"winograd": s}}) for s in ("on", "off"))

    def is_direct(image):
        return np.array_equal(on.run(image)[0], off.run(image)[0])

    masked, ramp = x.relu() * (torch.arange(24) > 9), x * torch.logspace(0, 4, 24)
    assert not any(map(is_direct, [x, x * 1e9, x * 1e-9, masked, ramp]))
    for background, outlier in [(x, 1e4), (x * 1e-9, 1.0), (x * 0, 1e9), (masked, 1e9)]:
        spoiled = background.clone()
        spoiled[0, 3, 11, 9] = outlier
        assert is_direct(spoiled)


def test_a_channel_of_huge_values_with_tiny_weights_hides_no_outlier():
    model, x = nn.Conv2d(16, 16, 3, padding=1), torch.randn(1, 16, 16, 16)
    model.weight.data[:, 0] *= 1e-5
    x[:, 0] = 101325 + 500 * x[:, 0]
    module, (want,) = depute.load(export(model, [x]).buffer), eager(model, [x])
    x[0, 5, 5, 5] = -999999
    errors = np.abs(module.run(x)[0] - np.asarray(want))
    errors[..., 4:7, 4:7] = 0
    assert errors.max() < 5e-5


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((200000, 4), 0),
        ((2, 300, 300, 37), (1, 2)),
        ((40, 3, 900, 17), (0, 2)),
        ((9000, 3, 2), (0, 2)),
    ],
)
@pytest.mark.parametrize("reduce", [torch.sum, torch.mean])
def test_a_long_sum_down_columns_is_accurate(shape, dims, reduce):
    model, x = Fn(lambda x: reduce(x, dims)), torch.randn(shape)
    rows = {0: torch.export.Dim("rows", min=1, max=shape[0] + 1)}
    program = depute.export(model, (x,), dynamic_shapes=((rows,),))
    assert_whole(program)
    module = depute.load(program.buffer)
    for given in (torch.full(shape, 0.1), x[:1] + 20, x + 20):
        np.testing.assert_allclose(module(given), model(given.double()), rtol=1e-5)


def test_a_group_norm_is_accurate_far_from_zero():
    model, x = after_conv(lambda y: F.group_norm(y + 30, 6)), 2 * torch.randn(2, 6, 9, 11)
    assert_matches(depute.load(export(model, [x]).buffer).run(x), eager(model, [x]))


def test_a_chain_is_one_step_and_keeps_nan_in_its_row():
    x = with_specials(torch.randn(4, 9, 50))
    module = depute.load(export(spelled_norm, [x]).buffer)
    module._native.record(True)
    assert_matches(module.run(x), eager(spelled_norm, [x]))
    assert not {"Square", "Divide"} & {event[0] for event in module._native.record(False)}


@pytest.mark.parametrize("side", [7, 64], ids=["slices", "bands"])
def test_a_depthwise_layer_runs_with_the_one_before(side):
    model, x = nn.Sequential(*bottleneck(8, 256, 8)[:4]), torch.randn(1, 8, side, side)
    module = depute.load(export(model, [x]).buffer, threads=2)
    module._native.record(True)
    assert_matches(module.run(x), eager(model, [x]))
    assert sum("Conv" in event[0] for event in module._native.record(False)) == 1


def test_an_int8_sum_runs_with_the_gemm_before_it():
    model, x = Residual(nn.Linear(40, 40)), torch.randn(9, 40)
    program, _, check = quantized_case("int8", Each([model]), (x,))
    module = depute.load(program.buffer)
    module._native.record(True)
    check(module.run(x))
    has_own_kernels = "avx2" in Path("/proc/cpuinfo").read_text()
    assert ("Add" in {event[0] for event in module._native.record(False)}) != has_own_kernels


def test_winograd_can_be_turned_off():
    """Small whole numbers are multiplied exactly, unless they are transformed."""
    model, x = nn.Conv2d(16, 16, 3, bias=False), torch.randint(-9, 9, (1, 16, 18, 18)).float()
    model.weight.data = torch.randint(-9, 9, model.weight.shape).float()
    file, [expected] = export(model, [x]).buffer, eager(model, [x])
    for setting, exact in (("on", False), ("off", True)):
        [y] = depute.load(file, options={"xnnpack": {"winograd": setting}}).run(x)
        assert np.array_equal(y, expected) == exact


def test_the_plan_follows_the_shapes():
    """Each size takes another route: by rows or columns, merged or not, Winograd or direct."""
    layers = [nn.Conv2d(16, 24, 3, padding=1), Residual(*bottleneck(24, 144, 24))]
    model = nn.Sequential(*layers, nn.Conv2d(24, 700, 1), nn.Conv2d(700, 130, 1))
    sides = {axis: torch.export.Dim(f"side{axis}", min=1, max=64) for axis in (2, 3)}
    program = export(model, [torch.randn(1, 16, 9, 8)], dynamic_shapes=[sides])
    assert_whole(program)
    module = depute.load(program.buffer, threads=2)
    for size in [(64, 64), (1, 2), (12, 9), (50, 61), (1, 1), (3, 64)]:
        x = torch.randn(1, 16, *size)
        assert_matches(module.run(x), eager(model, [x]))
