"""The tuned shaders with each family's tiles, at sizes that span several tiles and end inside one.

The conformance suite's tensors are too small for that.
"""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import depute
from tests.backends.vulkan.support import FAMILIES, error_of, export, profiled
from tests.helpers.common import Fn, assert_whole, snr_db

slow = pytest.mark.slow


@pytest.fixture(params=[pytest.param(f, marks=slow if FAMILIES[f] else ()) for f in FAMILIES])
def family(request, monkeypatch):
    for name, value in FAMILIES[request.param].items():
        monkeypatch.setenv(name, value)
    return request.param


def run(program, *inputs, **options):
    """The first output, and the shaders that made it."""
    assert_whole(program)
    outputs, shaders = profiled(depute.load(program.buffer, options={"vulkan": options}), *inputs)
    return torch.as_tensor(outputs[0]), shaders


def assert_right(model, *inputs):
    got, shaders = run(export(model, *inputs), *inputs)
    assert error_of(got, model(*inputs)) < 1e-5
    return shaders


@pytest.mark.parametrize(
    ("function", "shapes", "has_quads"),
    [
        (F.linear, [(141, 44), (75, 44)], True),
        (torch.matmul, [(2, 70, 36), (2, 36, 132)], True),
        (lambda x, y: x.T @ y, [(37, 131), (37, 69)], False),
        # This one gets the large tile.
        (F.linear, [(770, 52), (701, 52)], True),
        # NVIDIA has four tiles. These get the second and the last, over several slices of K.
        (F.linear, [(300, 100), (201, 100)], True),
        (F.linear, [(21, 300), (35, 300)], True),
    ],
)
def test_gemm(family, function, shapes, has_quads):
    shaders = assert_right(function, *map(torch.randn, shapes))
    assert shaders == ["matmul/Direct" if family == "mali" and has_quads else "matmul"]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(16, 70, 3, padding=1), (2, 16, 13, 11)),
        (nn.Conv2d(6, 18, (3, 2), (2, 1), (2, 1), 2, groups=2), (1, 6, 21, 9)),
        (nn.Conv3d(5, 9, (1, 3, 3), padding=1), (1, 5, 2, 6, 7)),
        (nn.ConvTranspose2d(6, 10, 3, 2, 1, 1), (1, 6, 7, 6)),
    ],
)
def test_convolution(family, layer, shape):
    assert assert_right(layer, torch.randn(shape)) == ["matmul"]


@pytest.mark.parametrize(
    ("layer", "shape", "shader"),
    [
        (nn.Conv2d(5, 10, 3, 2, 1, groups=5), (2, 5, 9, 21), "depthwise"),
        (nn.Conv3d(3, 3, (2, 3, 5), 1, 2, 2, groups=3), (1, 3, 4, 6, 11), "depthwise"),
        # The widest window that the shader holds, and the next.
        (nn.Conv1d(3, 3, 29, groups=3), (1, 3, 40), "depthwise"),
        (nn.Conv1d(3, 3, 30, groups=3), (1, 3, 40), "matvec"),
    ],
)
def test_depthwise(layer, shape, shader):
    assert assert_right(layer, torch.randn(shape)) == [shader]


@pytest.mark.parametrize("scheme", ["int8-weights", "int4-weights"])
def test_packed_weights_in_prefill_and_decoding(family, scheme):
    model, rows = nn.Sequential(nn.Linear(1056, 70)), [{0: Dim("rows", min=1, max=80)}]
    example = (torch.randn(3, 1056),)
    quantized = depute.quantize(model, example, quantizer=f"vulkan:{scheme}", dynamic_shapes=rows)
    program = depute.export(quantized, partitioners=["vulkan"], check=False)
    for count, is_plain, shader in [
        (1, False, "gemv/Subgroups"),
        (4, True, "gemv"),
        (5, False, "matmul"),
        (80, True, "matmul"),
    ]:
        got, shaders = run(program, x := torch.randn(count, 1056), plain_shaders=is_plain)
        assert shaders == [shader] and error_of(got, quantized.module()(x)) < 1e-5


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(150, 70), (75, 150)),
        (nn.Conv2d(7, 70, 3, padding=1), (1, 7, 9, 10)),
        (nn.Conv2d(70, 9, 1), (1, 70, 9, 10)),
    ],
)
def test_int8_is_the_same_with_and_without_dot_products(family, monkeypatch, layer, shape):
    # The mean gives the input a zero point that is far from 0, which the padding must hold.
    x, model = torch.randn(shape) + 2, nn.Sequential(layer, nn.ReLU())
    quantized = depute.quantize(model, (x,), quantizer="vulkan:int8", calibration=[(x,)])
    program = depute.export(quantized, partitioners=["vulkan"], check=False)
    monkeypatch.setenv("SPY_FAST_DOT", "1")
    (fast, shaders), (plain, plain_shaders) = run(program, x), run(program, x, plain_shaders=True)
    assert shaders[-1] == "matmul/IntegerDot" and plain_shaders[-1] == "matmul"
    assert torch.equal(fast, plain)
    # PyTorch sums in floats, so a rare result that is near a tie rounds the other way.
    want = quantized.module()(x)
    assert error_of(fast, want) < 1.1 / 255 and ((fast - want).abs() > 1e-5).float().mean() < 1e-3


def test_operands_in_fp16_are_summed_in_fp32(family):
    # Only what passes between two dispatches is stored in fp16.
    model = Fn(lambda self, x: self.layer(x.tanh()), layer=nn.Linear(2048, 70))
    got, _ = run(export(model, x := torch.randn(75, 2048), fp16=True), x)
    # Rounding the two operands gives about 71 dB.
    assert snr_db(got, model(x)) > 69


def attend(query, key, value, mask=None):
    return F.scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, enable_gqa=True
    )


@pytest.mark.parametrize(
    ("rows", "keys", "size", "columns", "mask"),
    [
        (70, 150, 16, 16, None),
        (1, 1100, 64, 64, "filled"),
        (3, 200, 128, 132, "scattered"),
        (9, 70, 7, 10, "added"),
    ],
)
def test_attention(family, rows, keys, size, columns, mask):
    inputs = [torch.randn(2, 6, rows, size), torch.randn(2, 2, keys, size) * 3]
    inputs.append(torch.randn(2, 2, keys, columns))
    if mask == "filled":
        inputs.append(torch.arange(keys)[None] < 1030)
    elif mask:
        is_seen = torch.rand(2, 1, rows, keys) < 0.3
        # One row sees nothing, and one sees nothing in its first tile.
        is_seen[0, 0, 0], is_seen[1, 0, 1, :66] = False, False
        added = torch.randn(is_seen.shape).where(is_seen, -torch.inf)
        inputs.append(added if mask == "added" else is_seen)
    assert assert_right(attend, *inputs) == ["mask_end"] * bool(mask) + ["attention"]


def test_attention_keeps_a_nan_to_its_own_rows():
    query, key, value = torch.randn(3, 1, 2, 70, 8)
    query[0, 0, 5, 0] = key[0, 1, 66, 0] = torch.nan
    mask = torch.ones(70, 70, dtype=torch.bool)
    got, _ = run(export(attend, query, key, value, mask), query, key, value, mask)
    assert got[0, 1].isnan().all() and got[0, 0].isnan().any(-1).nonzero().tolist() == [[5]]


def test_attention_never_reads_past_the_filled_part_of_the_cache():
    """A NaN in a value that is read would reach the result, even with a weight of 0."""
    query, (key, value) = torch.randn(1, 4, 2, 16), torch.randn(2, 1, 2, 4096, 16)
    mask = torch.arange(4096) <= torch.tensor([[99], [100]])
    program, want = export(attend, query, key, value, mask), attend(query, key, value, mask)
    key[:, :, 101:] = value[:, :, 101:] = torch.nan
    assert error_of(run(program, query, key, value, mask)[0], want) < 1e-5


def test_the_memory_of_attention_is_linear_in_the_length(spy):
    def allocated(length):
        file = export(attend, *torch.randn(3, 1, 2, length, 16)).buffer
        return spy.during(lambda: depute.load(file), "allocated_bytes")["allocated_bytes"]

    # The three inputs and the output are each in the arena and in the staging buffer.
    assert allocated(8192) - allocated(4096) == 8 * (2 * 4096 * 16 * 4)


@slow
@pytest.mark.parametrize("size", [4, 64, 256])
def test_attention_over_the_most_keys(size):
    """Lavapipe ends an invocation's loops after 65,535 iterations, and says nothing."""
    keys = (14 << 20) // (size + 96)
    query, key = torch.randn(1, 1, 16, size), torch.randn(1, 1, keys, size)
    value = torch.linspace(0, 1, keys).view(1, 1, keys, 1).repeat(1, 1, 1, 4)
    got, shaders = run(export(F.scaled_dot_product_attention, query, key, value), query, key, value)
    assert shaders == ["attention"]
    assert error_of(got, F.scaled_dot_product_attention(query, key, value)) < 1e-4
