"""What the conformance kit does not reach: limits, fusion, state, and the shaders' own maths."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import depute
from depute_vulkan import VulkanPartitioner
from tests.backends.vulkan.support import check, error_of, export
from tests.compiler.test_random_graphs import STEPS, Generated
from tests.helpers.common import Fn, assert_close, assert_runs, snr_db


def dispatches(spy, model, *inputs, **settings):
    return spy.during(lambda: check(model, inputs, **settings), "dispatches")["dispatches"]


def test_reductions_over_many_elements():
    """Lavapipe ends an invocation's loops after 65,535 iterations, and says nothing."""
    x = torch.rand(1, 5_000_003) + torch.linspace(0, 2, 5_000_003)
    check(lambda x: (x.sum(), x.amax(1)), (x,))


@pytest.mark.parametrize(
    ("function", "length"),
    [
        (lambda x: (x.softmax(1), F.layer_norm(x, x.shape[1:]), x.cumsum(1)), 2**18),
        (lambda x: (x.log_softmax(1), F.layer_norm(x, x.shape[1:])), 2**18 + 1),
        (lambda x: x.argmax(1), 2**20),
        (lambda x: x @ x.T, 2**22),
    ],
)
def test_the_longest_rows(function, length):
    check(function, (torch.rand(1, length) + torch.linspace(0, 9, length) ** 2 / 9,))


def test_the_longest_sums_of_tiles_and_windows():
    x = torch.rand(5, 2**15) + torch.linspace(0, 2, 2**15)
    check(lambda x: (x @ x.T, F.avg_pool2d(x.view(5, -1, 1), (2**14, 1))), (x,))
    check(nn.Conv2d(2**15, 5, 1), (x.T.reshape(1, -1, 1, 5),), textures=True)


def test_functions_keep_their_relative_precision():
    sizes = torch.logspace(-20, 1.9, 200)
    x = torch.cat([sizes, -sizes])
    names = ["tanh", "expm1", "erf", "sinh", "asinh", "atan", "sigmoid"]
    module = depute.load(export(lambda x: [getattr(torch, n)(x) for n in names], x).buffer)
    for name, got in zip(names, module.run(x), strict=True):
        torch.testing.assert_close(torch.tensor(got), getattr(torch, name)(x), rtol=1e-4, atol=0)


def test_sines_of_a_long_context():
    x = torch.linspace(-131072, 131072, 4001)
    sin, cos = depute.load(export(lambda x: (x.sin(), x.cos()), x).buffer).run(x)
    assert max(error_of(sin, x.sin()), error_of(cos, x.cos())) < 1e-5


def test_every_rounding_to_half():
    halves = torch.arange(0x7C01, dtype=torch.int16).view(torch.float16).float()
    ties = (halves[1:] + halves[:-1]) / 2
    x = torch.cat([halves, ties, ties.nextafter(halves[1:]), -ties, torch.tensor([65520.0, 1e9])])
    (got,) = depute.load(export(lambda x: x.half(), x).buffer).run(x)
    assert torch.equal(torch.tensor(got), x.half())


def test_integers_have_all_their_bits():
    a, b = torch.randint(-(2**62), 2**62, (2, 64))
    b[:8] = a[:8] + torch.arange(-4, 4)

    def function(a, b, x):
        return (a * b - a).abs(), a <= b, a.int() * 3 < 0, a.float(), x.long()

    check(function, (a, b, torch.randn(64) * torch.logspace(0, 18, 64)))


def test_a_chain_is_one_dispatch_with_the_op_before_it(spy):
    def block(self, x):
        return F.hardswish(self.norm(self.conv(x))) * 2 + x

    model = Fn(block, conv=nn.Conv2d(6, 6, 3, padding=1), norm=nn.BatchNorm2d(6))
    assert dispatches(spy, model, torch.randn(2, 6, 7, 5)) == 1


def test_rotary_embedding_is_one_dispatch(spy):
    def rotate(x, cos, sin):
        x = x.transpose(1, 2)
        return x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin

    assert dispatches(spy, rotate, torch.randn(2, 5, 3, 8), *torch.randn(2, 5, 8)) == 1


def test_a_chain_too_long_for_one_dispatch(spy):
    def function(*inputs):
        total = inputs[0]
        for index, x in enumerate(inputs):
            total = total * (1 + index / 9) + x
        return total

    assert dispatches(spy, function, *torch.randn(14, 9)) == 2


@pytest.mark.parametrize("fp16", [False, True])
def test_textures_between_convolutions(spy, fp16):
    def network(self, x):
        y = self.a(x).relu()
        return self.d(F.max_pool2d(self.c(self.b(y)) + y, 2))

    model = Fn(
        network,
        a=nn.Conv2d(3, 6, 3, 2, 1),
        b=nn.Conv2d(6, 6, 3, padding=2, dilation=2, groups=6),
        c=nn.Conv2d(6, 6, 1),
        d=nn.Conv2d(6, 9, (1, 2)),
    )
    runs = [(torch.randn(2, 3, 18, width),) for width in (21, 30)]
    dynamic = [{3: Dim.DYNAMIC(min=16, max=32)}]
    counts = spy.during(
        lambda: check(model, *runs, dynamic=dynamic, textures=True, fp16=fp16),
        *("dispatches", "texture_transitions"),
    )
    # The input and the pool's result are converted. No other image goes through a buffer to a conv.
    assert counts["dispatches"] == 2 * 7 and counts["texture_transitions"] >= 2 * 8


def test_a_convolution_on_textures_whose_result_is_not_floats():
    model = Fn(lambda self, x: self.conv(x) > 0, conv=nn.Conv2d(3, 5, 3))
    check(model, (torch.randn(1, 3, 6, 6),), textures=True)


def test_fp16_halves_the_file_and_keeps_large_constants():
    model, x = nn.Linear(256, 256), torch.randn(2, 256)
    assert len(export(model, x, fp16=True).buffer) < 0.55 * len(export(model, x).buffer)
    large = Fn(lambda self, x: x + self.mask, mask=torch.tensor([0, -1e30]))
    assert_close(
        depute.load(export(large, x[0, :2], fp16=True).buffer).run(x[0, :2]), large(x[0, :2])
    )


def test_sizes_that_reach_a_partition_only_through_a_formula():
    def network(x):
        y = F.conv1d(x, torch.ones(2, 2, 3), None, 2, 1).tanh()
        z = F.avg_pool1d(y, 3, 2, 1)
        return z.flatten() / z.shape[-1], y

    x, side = torch.randn(1, 2, 20), Dim.DYNAMIC(min=12, max=40)
    program = export(network, x, dynamic_shapes={"args": ({2: side},)}, skip_ops=["conv1d"])
    assert [len(partition.ops) for partition in program.report.partitions] == [4]
    module = depute.load(program.buffer)
    for length in (12, 13, 14, 15, 39, 40):
        assert_close(module.run(x := torch.randn(1, 2, length)), network(x))


def test_a_weight_larger_than_one_binding_is_split(spy):
    model, x = nn.Linear(32, 100), torch.randn(2, 32)
    assert dispatches(spy, model, x, max_binding_bytes=4096) == 5


@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (torch.tanh, torch.ones(2000), "8000 bytes is over the 4096.*max_binding_bytes"),
        (lambda x: x + x, torch.ones(3).double(), r"float64\[3\] is not float32"),
        (lambda x: x.sum(), torch.ones(3).long(), "not in floating point"),
        (lambda x: x.index_put((x.long(),), x, True), torch.ones(3), "accumulate is True"),
    ],
)
def test_reasons(function, x, reason):
    with pytest.raises(depute.plugins.Unsupported, match=reason):
        check(function, (x,), max_binding_bytes=4096)


def test_a_wrong_setting():
    with pytest.raises(depute.ExportError, match="max_binding_bytes is 0"):
        VulkanPartitioner(max_binding_bytes=0)


def test_an_index_out_of_range_is_an_error():
    model, rows = nn.Embedding(5, 3), torch.tensor([1, 2])
    module = depute.load(export(model, rows).buffer)
    for bad in (5, -1, 2**32):
        with pytest.raises(
            depute.Error, match=f"aten.embedding.default: index {bad} is out of.* 5"
        ):
            module.run(torch.tensor([0, bad]))
    assert_close(module.run(rows), model(rows))


def swap(self, x):
    old = self.a.clone()
    self.a.copy_(self.b + x)
    self.b.copy_(old)
    return old


def shift(self, x):
    self.a.copy_(self.a.flip(0) + x)
    return self.a * self.b


def read_after_update(self, x):
    doubled = self.a * 2
    self.a.add_(x)
    self.b[1:3] = x[:2]
    return self.a + self.b + doubled


@pytest.mark.parametrize("function", [swap, shift, read_after_update])
def test_buffers_are_updated_in_place_only_where_that_is_safe(function):
    model = Fn(function, a=torch.randn(600), b=torch.randn(600))
    check(model, *[(torch.randn(600),) for _ in range(3)])


@pytest.mark.parametrize(("bits", "group", "columns"), [(4, 8, 24), (4, None, 13), (8, None, 13)])
def test_packed_weights_with_zero_points(bits, group, columns):
    high, groups = 2 ** (bits - 1) - 1, columns // (group or columns)

    def linear(self, x):
        dequantize = torch.ops.quantized_decomposed.dequantize_per_channel_group
        limits = -high - 1, high, torch.int8, group or columns, torch.float32
        return F.linear(x, dequantize(self.weight, self.scales, self.zeros, *limits), self.bias)

    model = Fn(
        linear,
        weight=torch.randint(-high - 1, high + 1, (9, columns), dtype=torch.int8),
        scales=torch.rand(9, groups) + 0.5,
        zeros=torch.randint(-3, 4, (9, groups), dtype=torch.int32),
        bias=torch.randn(9),
    )
    runs = [(torch.randn(rows, columns),) for rows in (5, 4, 1)]
    check(model, *runs, dynamic=[{0: Dim("rows", min=1, max=8)}])


@pytest.mark.parametrize(("bits", "group", "most_zero"), [(8, 24, 0), (8, 12, 9), (4, 8, 3)])
def test_an_embedding_dequantizes_only_the_rows_that_it_looks_up(spy, bits, group, most_zero):
    high, groups = 2 ** (bits - 1) - 1, (3000, 24 // group)

    def lookup(self, rows):
        dequantize = torch.ops.quantized_decomposed.dequantize_per_channel_group
        limits = -high - 1, high, torch.int8, group, torch.float32
        return F.embedding(rows, dequantize(self.table, self.scales, self.zeros, *limits))

    model = Fn(
        lookup,
        table=torch.randint(-high - 1, high + 1, (3000, 24), dtype=torch.int8),
        scales=torch.rand(groups) + 0.5,
        zeros=torch.randint(-most_zero, most_zero + 1, groups, dtype=torch.int32),
    )
    program = export(model, rows := torch.randint(3000, (2, 40)))
    assert not program.report.fallbacks
    before, module = spy["allocated_bytes"], depute.load(program.buffer)
    assert_close(module.run(rows), model(rows))
    assert spy["allocated_bytes"] - before < model.table.float().nbytes
    with pytest.raises(depute.Error, match="index 3000 is out of range"):
        module.run(torch.full((2, 40), 3000))


@pytest.mark.parametrize("quantizer", ["xnnpack:int8", "xnnpack:8da4w"])
def test_one_quantized_model_serves_the_cpu_and_the_gpu(quantizer):
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.MaxPool2d(2)
    model, x = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 30)), torch.randn(2, 3, 8, 8)
    quantized = depute.quantize(model.eval(), (x,), quantizer=quantizer, calibration=[(x,)])
    for backend in ("xnnpack", "vulkan"):
        program = depute.export(quantized, partitioners=[backend])
        assert not program.report.fallbacks
        assert snr_db(*depute.load(program.buffer).run(x), quantized.module()(x)) > 35


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 16))]
)
def test_random_graphs(seed):
    """Views, fusion, textures and state together, in graphs that the core's tests generate."""
    choose = random.Random(seed)
    steps = [(choose.choice(list(STEPS)), *map(choose.randrange, (3, 30, 6))) for _ in range(14)]
    model = Generated(steps, [choose.randrange(30) for _ in range(3)])
    batch = [{0: Dim.DYNAMIC(max=4)}] * 2 if seed % 3 == 0 else None
    runs = [tuple(torch.randn(2, n if batch else 2, 3, 5, 6)) for n in (2, 4, 3)]
    partitioner = VulkanPartitioner(textures=seed % 2 == 0)
    assert_runs(model, *runs, dynamic_shapes=batch, partitioners=[partitioner], check=False)


def test_a_resize_by_a_factor_too_small_to_change_the_size():
    runs = [(torch.randn(1, 2, 4, width),) for width in (12, 9)]
    dynamic = [{3: Dim.DYNAMIC(min=4, max=16)}]
    check(
        lambda x: F.interpolate(x, scale_factor=(1.1, 2), mode="bilinear"), *runs, dynamic=dynamic
    )


def test_grouped_attention_on_transposed_heads():
    def attend(*inputs):
        heads = (x.transpose(1, 2) for x in inputs)
        return F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)

    check(attend, (torch.randn(2, 3, 6, 8), *torch.randn(2, 2, 3, 2, 8)))


def run_once(function, x):
    program = export(function, x)
    assert not program.report.fallbacks
    return torch.as_tensor(depute.load(program.buffer)(x))


@pytest.mark.parametrize("length", [768, 2**18 + 64])
def test_a_flat_row_has_no_variance(length):
    x = torch.full((2, length), 200.7)
    assert run_once(lambda x: F.layer_norm(x, (length,)), x).abs().max() < 1e-5
    assert run_once(lambda x: x.std(1), x * 500).max() < 1e-5


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: 2**x, torch.arange(-30.0, 60)),
        (torch.exp2, torch.arange(-30.0, 60)),
        (lambda x: 10**x, torch.arange(11.0)),
        (lambda x: x**5, torch.arange(-20.0, 21)),
        (torch.log2, 2 ** torch.arange(-30.0, 60)),
        (torch.log10, 10 ** torch.arange(11.0)),
    ],
)
def test_whole_powers_and_their_logarithms_are_exact(function, x):
    assert torch.equal(run_once(function, x), function(x.double()).float())


@pytest.mark.parametrize("function", [torch.sin, torch.cos])
def test_sines_of_large_arguments(function):
    x = torch.logspace(3, 38, 4000) * torch.tensor([1, -1]).repeat(2000)
    assert (run_once(function, x) - function(x.double())).abs().max() < 2e-6


def test_a_resize_that_keeps_the_size_spreads_no_infinity():
    def resize(x):
        return F.interpolate(x, (4, 8), mode="bilinear")

    x = torch.randn(1, 1, 4, 4)
    x[0, 0, 2] = torch.inf
    assert run_once(resize, x)[0, 0, [0, 1, 3]].isfinite().all()
