"""Attention that is written as separate ops is fused only where the answer stays the same."""

import math

import pytest
import torch

import depute
from tests.helpers.common import Fn

torch.manual_seed(0)
QKV = torch.randn(2, 3, 9, 8), torch.randn(2, 3, 11, 8), torch.randn(2, 3, 11, 5)
BIAS = torch.randn(3, 9, 11)
HIDDEN = torch.arange(11) > torch.arange(9)[:, None]

FUSED = {
    "scaled": lambda q, k, v: (q @ k.mT / 3 * 0.5).softmax(-1) @ v,
    "biased": lambda q, k, v: (BIAS + q * 0.3 @ k.transpose(2, 3)).softmax(3) @ v,
    "finite mask": lambda q, k, v: (q @ k.mT + HIDDEN * -1e9).softmax(-1) @ v,
    "keys as columns": lambda q, k, v: (q @ k.reshape(2, 3, 8, 11)).softmax(-1) @ v,
    "one query": lambda q, k, v: (q[:, :, :1] @ k.mT).softmax(-1) @ v,
    "einsum": lambda q, k, v: torch.einsum(
        "b h i j, b h j d -> b h i d", torch.einsum("bhid,bhjd->bhij", q, k).softmax(-1), v
    ),
}
KEPT = {
    "other dim": lambda q, k, v: (q @ k.mT).softmax(-2) @ v,
    "weights returned": lambda q, k, v: ((p := (q @ k.mT).softmax(-1)) @ v, p),
    "scores returned": lambda q, k, v: ((s := q @ k.mT).softmax(-1) @ v, s),
    "scaled bias": lambda q, k, v: ((q @ k.mT + BIAS) * 2).softmax(-1) @ v,
    "computed bias": lambda q, k, v: (q @ k.mT + q[..., :1]).softmax(-1) @ v,
    "masked row": lambda q, k, v: (q @ k.mT + torch.full((11,), -1e9)).softmax(-1) @ v,
    "infinite mask": lambda q, k, v: (q @ k.mT).masked_fill(HIDDEN, -math.inf).softmax(-1) @ v,
    "wider bias": lambda q, k, v: (q[:, :1] @ k[:, :1].mT + BIAS).softmax(-1) @ v,
    "shared keys": lambda q, k, v: (q @ k[:, :1].mT).softmax(-1) @ v,
    "other einsum": lambda q, k, v: torch.einsum("bhij,bhjd->bhdi", (q @ k.mT).softmax(-1), v),
}


def is_fused(program):
    return any("plain_attention" in entry.op for entry in program.report.tuned)


def assert_same(module, forward, inputs):
    want = torch.utils._pytree.tree_leaves(forward(*inputs))
    torch.testing.assert_close(list(map(torch.tensor, module.run(*inputs))), want, equal_nan=True)


@pytest.mark.parametrize("name", FUSED | KEPT)
def test_patterns(name):
    forward = (FUSED | KEPT)[name]
    program = depute.export(Fn(forward), QKV, partitioners=["xnnpack"])
    assert is_fused(program) == (name in FUSED)
    assert_same(module := depute.load(program.buffer), forward, QKV)
    # This makes a row of scores all -inf.
    q = QKV[0].clone()
    q[0, 0, 0, 0] = -math.inf
    assert_same(module, forward, (q, QKV[1].abs(), QKV[2]))


def test_dynamic_lengths():
    keys = {2: torch.export.Dim("keys", max=300)}
    shapes = (({2: torch.export.Dim("queries", max=300)}, keys, keys),)
    program = depute.export(Fn(FUSED["scaled"]), QKV, dynamic_shapes=shapes)
    assert is_fused(program)
    for queries, count in ((1, 1), (70, 200), (5, 0)):
        inputs = [torch.randn(2, 3, *sizes) for sizes in ((queries, 8), (count, 8), (count, 5))]
        assert_same(depute.load(program.buffer), FUSED["scaled"], inputs)


@pytest.mark.parametrize("settings", [{"runtime": "executorch"}, {"partitioners": ["vulkan"]}])
def test_other_targets_keep_the_separate_ops(settings):
    assert not is_fused(depute.export(Fn(FUSED["scaled"]), QKV, check=False, **settings))
