"""Values that PyTorch refuses are errors here too, and leave the module usable."""

import pytest
import torch

import depute
from tests.kernels.direct import expressions, loaded
from tests.kernels.opinfo import mismatch

X = torch.arange(12.0).view(4, 3)


def assert_refuses(expression, good, bad_values, message):
    (function,) = expressions("x, i", expression).values()
    module = loaded([function], (X, torch.tensor(good)))
    for bad in bad_values:
        with pytest.raises((IndexError, RuntimeError)):
            function(X, torch.tensor([good[0], bad]))
        with pytest.raises(depute.Error, match=message.format(bad)):
            module.run(X, torch.tensor([good[0], bad]))
    assert not mismatch(module.run(X, torch.tensor(good))[0], function(X, torch.tensor(good)))


@pytest.mark.parametrize(
    ("expression", "lowest"),
    [
        ("x[i]", -4),
        ("x.index_put((i,), x[0])", -4),
        ("x.index_fill(0, i, 1)", -4),
        ("x.index_select(0, i)", 0),
        ("F.embedding(i, x)", 0),
        ("x.index_copy(0, i, x[:2])", 0),
        ("x.index_add(0, i, x[:2])", 0),
        ("x.gather(0, i[None])", 0),
        ("x.scatter(0, i[None], 1)", 0),
        ("x.scatter_reduce(0, i[None], x, 'amax')", 0),
    ],
)
def test_an_index_out_of_range(expression, lowest):
    assert_refuses(expression, [3, lowest], [4, lowest - 1, 2**62], "index {} is out of range")


@pytest.mark.parametrize(
    "expression", ["7 // i", "i % i", "i.fmod(i)", "i.div(i, rounding_mode='trunc')"]
)
def test_integer_division_by_zero(expression):
    assert_refuses(expression, [2, -1], [0], "division by zero")


def test_a_class_out_of_range():
    assert_refuses("F.one_hot(i, 4)", [3, 0], [4, -1], "Class values must be")


def test_a_target_out_of_range():
    assert_refuses("F.cross_entropy(x[:2], i)", [2, -100], [3, -1], "out of range")


def test_a_negative_count():
    assert_refuses("i.repeat_interleave(i, output_size=3)", [1, 2], [-1], "-1 times")


def test_a_source_too_short_for_its_mask():
    assert_refuses("i.masked_scatter(i > 0, i[:1])", [1, 0], [1], "selects 2 elements")
