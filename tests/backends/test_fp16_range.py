"""A backend that computes in fp16 stays right on inputs that export never saw."""

import importlib

import pytest
import torch
import torch.nn.functional as F

import depute
from tests.backends.support import COREML, QUALCOMM
from tests.helpers.common import Fn

LOWEST = torch.finfo(torch.float32).min
SETTINGS = {
    "coreml": ("CoreMLPartitioner", {}),
    "mediatek": ("NeuroPilotPartitioner", {}),
    "mps": ("MPSPartitioner", {"precision": "fp16"}),
    "qualcomm": ("QnnPartitioner", {}),
    "vulkan": ("VulkanPartitioner", {"fp16": True}),
}
SPEEDS = 1e4 ** -torch.arange(0, 1, 1 / 16)


def in_fp16(backend):
    kind, settings = SETTINGS[backend]
    return getattr(importlib.import_module(f"depute_{backend}"), kind)(**settings)


def sizes(*factors):
    return lambda: [(torch.randn(8, 64) * factor,) for factor in factors]


def left_padded():
    """Scores, and which keys each row sees. After the example, some rows see none."""
    kept = [torch.arange(8) >= torch.tensor(starts)[:, None, None] for starts in ([0, 0], [3, 6])]
    return [(torch.randn(2, 8, 8) * 6, keep * torch.ones(8, 8).tril()) for keep in kept]


def masks_after_zeros():
    (x, _), (y, keep) = left_padded()
    return [(x, torch.zeros(2, 8, 8)), (y, (1 - keep) * LOWEST)]


def positions():
    return [(torch.randn(10, 16), torch.arange(10) + start) for start in (0, 3001, 70001)]


# Each case has a model, its runs, of which export sees the first, and what the report must say.
CASES = {
    "rms norm": (
        lambda x: (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)).relu(),
        sizes(1, 3000, 1e-3, 0),
        "RMS norms (1)",
    ),
    "layer norm": (lambda x: F.layer_norm(x, [64], eps=1e-12), sizes(1, 3000, 0), ""),
    "distance": (
        lambda x: (x.relu() - x.tanh()).square().sum(-1).sqrt(),
        sizes(1, 1000),
        "a sum of squares",
    ),
    "normalize": (lambda x: F.normalize(x.relu()), sizes(1, 1000, 0), "an eps"),
    "log of silence": (lambda x: (x.relu() + 1e-10).log(), sizes(1, 0), "an eps"),
    "softplus": (lambda x: (x.relu().exp() + 1).log(), sizes(1, 10), "a sum of exponentials"),
    "log of a probability": (
        lambda x: x.sigmoid().log() + x.softmax(-1).log(),
        sizes(1, 10),
        "the logarithm of a probability",
    ),
    "logsumexp": (lambda x: x.logsumexp(-1) + F.mish(x).mean(-1), sizes(1, 200), ""),
    "rotary": (
        lambda x, at: x * (at[:, None].float() * SPEEDS).cos(),
        positions,
        "",
    ),
    "rotary with no cast": (lambda x, at: x * (at[:, None] * SPEEDS).cos(), positions, ""),
    "integers": (
        lambda _, at: ((at.int() * 1.0 + 0.25).int() % 2).float(),
        positions,
        "above 2048",
    ),
    "added mask": (
        lambda x, keep: (x + (1 - keep) * LOWEST).softmax(-1) @ x,
        left_padded,
        "attention masks (1)",
    ),
    "filled mask": (
        lambda x, keep: x.masked_fill(keep == 0, -1e9).softmax(-1) @ x,
        left_padded,
        "attention masks (1)",
    ),
    "attention": (
        lambda x, keep: F.scaled_dot_product_attention(x / 6, x / 6, x, (1 - keep) * LOWEST),
        left_padded,
        "attention masks (1)",
    ),
    "mask as an input": (
        lambda x, mask: F.scaled_dot_product_attention(x / 6, x / 6, x, mask),
        masks_after_zeros,
        "attention masks (1)",
    ),
    "large example": (lambda x: (x.relu() * 300 * 300).sqrt(), sizes(1, 2), "the example's values"),
}


@pytest.mark.parametrize("backend", [COREML, "mediatek", "mps", QUALCOMM, "vulkan"])
@pytest.mark.parametrize("name", CASES)
def test_unseen_inputs_with_no_check_to_catch_a_fault(name, backend):
    torch.manual_seed(0)
    partitioner = in_fp16(backend)
    function, make_runs, said = CASES[name]
    runs = make_runs()
    program = depute.export(Fn(function), runs[0], partitioners=[partitioner], check=False)
    module = depute.load(program.buffer)
    for inputs in runs:
        (got,), want = module.run(*inputs), function(*inputs)
        assert (torch.tensor(got) - want).norm() <= 0.01 * want.norm()
    assert said in str(program.report) or not program.report.partitions
    if "(1)" in said:
        assert program.report.partitions
        assert not [f for f in program.report.fallbacks if "softmax" in f.op or "_dot_" in f.op]


@pytest.mark.parametrize("backend", [COREML, "mps", "vulkan"])
def test_a_buffer_that_needs_fp32_is_not_stored_in_fp16(backend):
    partitioner = in_fp16(backend)
    model = Fn(lambda self, x: self.energy.add_(x * x).sqrt(), energy=torch.zeros(8))
    program = depute.export(model, (torch.ones(8),), partitioners=[partitioner], check=False)
    module, x = depute.load(program.buffer), torch.full((8,), 300.0)
    module.run(x)
    assert torch.allclose(torch.tensor(module.run(x)[0]), x * 2**0.5, rtol=2e-3)


@pytest.mark.parametrize("backend", [COREML, "mps", "vulkan"])
def test_a_buffer_that_accumulates_does_not_stall(backend):
    model = Fn(lambda self, x: self.total.add_(x) - 2048, total=torch.full((8,), 2048.0))
    x = torch.ones(8)
    module = depute.load(
        depute.export(model, (x,), partitioners=[in_fp16(backend)], check=False).buffer
    )
    assert [module.run(x)[0][0] for _ in range(4)][1::2] == [2, 4]


@pytest.mark.parametrize("backend", [COREML, "mps", "vulkan"])
def test_a_dynamic_size_past_fp16s_range_as_a_divisor(backend):
    model, length = Fn(lambda x: x.amax() * 1000 / x.shape[0]), torch.export.Dim("n", max=1 << 17)
    options = {"partitioners": [in_fp16(backend)], "dynamic_shapes": (({0: length},),)}
    module, x = (
        depute.load(depute.export(model, (torch.rand(64),), **options).buffer),
        torch.rand(100_000),
    )
    assert module.run(x)[0] == pytest.approx(model(x).item(), rel=2e-3)
