"""What the conformance kit's cases do not reach: layouts, windows, masks and each scheme."""

import contextlib
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.plugins import Unsupported, conformance
from depute.plugins.conformance.cases import all_cases
from tests.backends.mediatek.support import (
    SCHEMES,
    Everywhere,
    assert_close_in_fp16,
    fallbacks,
    quantize,
    small_net,
    tflite_ops,
)
from tests.helpers.common import Fn

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def assert_whole(model, *inputs):
    program = depute.export(model, inputs, partitioners=["mediatek"], check=False)
    assert not program.report.fallbacks
    assert_close_in_fp16(depute.load(program.buffer).run(*inputs), model(*inputs))
    return program


def test_ops_on_a_tensor_that_is_channels_last():
    def after(m, x):
        y = m.conv(x)
        return (
            *(y.softmax(1), y.softmax(2), y.mean(1), y.sum((0, 3)), y.amax(2), y[:, 1], y.sum()),
            *(y[:, 1:, ::2], torch.cat([y, x], 1), torch.stack([y[0], y[1]], -1), *y.split(3, 1)),
            *(F.pad(y, (1, -1, 2, 0, 0, 1), value=2.0), F.pad(y, (2, 1, 0, 2), "reflect")),
            *(y.transpose(1, 3), y.flatten(1), y.repeat(1, 2, 1, 1), y * y[0, 0], y @ y[0, 0].t()),
            *(F.pixel_shuffle(y, 2), F.pixel_unshuffle(y, 2), F.channel_shuffle(y, 2)),
            *(F.layer_norm(y, (6, 8)), m.group(y), m.prelu(y), torch.where(y > 0, y, y * y)),
            y[:, :1].expand(-1, 3, -1, -1),
        )

    prelu = nn.PReLU(4)
    nn.init.normal_(prelu.weight)
    model = Fn(after, conv=nn.Conv2d(3, 4, 1), group=nn.GroupNorm(2, 4), prelu=prelu)
    assert_whole(model, torch.randn(2, 3, 6, 8))


def test_data_stays_channels_last_and_activations_are_fused():
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU6(), nn.Conv2d(4, 4, 1)
    program = assert_whole(nn.Sequential(*layers, nn.ReLU()).eval(), torch.randn(1, 3, 6, 6) * 9)
    names = [name for name, _, _ in tflite_ops(program)]
    assert names == ["TRANSPOSE", "CONV_2D", "CONV_2D", "TRANSPOSE"]


def random_layer(rng):
    kernel = rng.randint(1, 5), rng.randint(1, 5)
    stride = tuple(rng.randint(1, min(side, 3)) for side in kernel)
    padding = tuple(rng.randint(0, side // 2) for side in kernel)
    window, groups = (kernel, stride, padding), rng.choice([1, 2, 4])
    return rng.choice(
        [
            nn.Conv2d(4, 8, *window, groups=groups),
            nn.Conv2d(4, 4, kernel, padding="same", dilation=rng.choice([1, 2]), groups=groups),
            nn.ConvTranspose2d(4, 3, *window),
            nn.MaxPool2d(*window, ceil_mode=rng.random() < 0.5),
            nn.AvgPool2d(*window),
        ]
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("scheme", [None, *SCHEMES])
def test_random_windows(scheme):
    rng = random.Random(scheme or 0)
    layers = nn.ModuleList(random_layer(rng) for _ in range(8 if scheme else 40))
    model = Fn(lambda m, x: [layer(x) for layer in m.layers], layers=layers)
    settings = {"quantized": True, "quantizer": Everywhere(scheme)} if scheme else {}
    conformance.check("mediatek", model, [(torch.randn(2, 4, 9, 10),)], **settings)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("boolean", [False, True])
def test_attention_gives_zeros_to_a_query_that_sees_no_key(constant, boolean):
    mask = torch.ones(3, 5).tril(-1) > 0
    mask = mask if boolean else torch.where(mask, torch.randn(3, 5), -torch.inf)
    q, k, v = torch.randn(2, 4, 3, 8), torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 6)

    def attend(*inputs):
        return F.scaled_dot_product_attention(*inputs, enable_gqa=True)

    if constant:
        assert_whole(Fn(lambda m, *x: attend(*x, m.mask), mask=mask), q, k, v)
    elif boolean:
        assert_whole(Fn(attend), q, k, v, mask)
    else:
        # The CPU first brings a float mask into fp16's range.
        program = depute.export(Fn(attend), (q, k, v, mask), partitioners=["mediatek"], check=False)
        assert "aten.scaled_dot_product_attention.default" in program.report.partitions[-1].ops
        assert_close_in_fp16(depute.load(program.buffer).run(q, k, v, mask), attend(q, k, v, mask))


def test_attention_written_out_as_transformers_does():
    def attend(m, q, k):
        k = m.key(k)[:, :, None].expand(2, 2, 3, 5, 8).reshape(2, 6, 5, 8)
        scores = (q @ k.transpose(2, 3)).masked_fill(m.future, -torch.inf)
        return scores.softmax(-1, torch.float32) @ k

    model = Fn(attend, future=torch.ones(5, 5).triu(1) > 0, key=nn.Linear(8, 8))
    inputs = torch.randn(2, 6, 5, 8), torch.randn(2, 2, 5, 8)
    assert_whole(model, *inputs)
    report = depute.export(quantize(model, inputs, "A16W4"), partitioners=["mediatek"]).report
    assert (len(report.partitions), fallbacks(report)) == (1, [])


@pytest.mark.parametrize(
    ("scheme", "types"),
    [
        ("A8W8", ["INT8", "INT8", "INT32"]),
        ("A16W8", ["INT16", "INT8", "INT64"]),
        ("A8W4", ["INT8", "INT4", "INT32"]),
        ("A16W4", ["INT16", "INT4", "INT64"]),
    ],
)
def test_each_scheme_stays_on_integers(scheme, types):
    model, inputs = small_net()
    ops = tflite_ops(depute.export(quantize(model, inputs, scheme), partitioners=["mediatek"]))
    assert [taken for name, taken, _ in ops if name in ("CONV_2D", "FULLY_CONNECTED")] == [
        types
    ] * 2
    assert [made for _, _, made in ops] == [types[0]] * len(ops)


def test_schemes_mix_by_module():
    model, inputs = small_net()
    quantizer = Everywhere("A8W8", modules={"4": "A16W4"})
    quantized = depute.quantize(model, inputs, quantizer=quantizer, calibration=[inputs])
    program = depute.export(quantized, partitioners=["mediatek"])
    ops = {name: taken for name, taken, _ in tflite_ops(program)}
    assert (ops["CONV_2D"][:2], ops["FULLY_CONNECTED"][:2]) == (["INT8"] * 2, ["INT16", "INT4"])


_INTEGER_CASES = """add/1 sub/1 mul/1 add/17 mean/1 matmul/1 cat/1 pad/2 hardtanh/4 conv1d/1
conv2d/6 adaptive_avg_pool2d/1 upsample_nearest2d/1 sigmoid/1 tanh/1 gelu/1 hardswish/1""".split()  # noqa: SIM905


@pytest.mark.parametrize("scheme", ["A8W8", "A16W4"])
@pytest.mark.parametrize("name", _INTEGER_CASES)
def test_an_op_on_integers(name, scheme):
    model, runs, settings = all_cases()[f"{name}/quantized"].build()
    stays_float = scheme == "A16W4" and name in _INTEGER_CASES[-4:]
    expected = pytest.raises(Unsupported, match="leaves it in floating point")
    with expected if stays_float else contextlib.nullcontext():
        conformance.check("mediatek", model, runs, quantizer=Everywhere(scheme), **settings)
