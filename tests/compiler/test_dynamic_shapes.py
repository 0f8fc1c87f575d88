"""A file with dynamic shapes is right at every size in range, and refuses other sizes."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import depute
from tests.helpers.common import BOTH, Fn, assert_close, assert_runs

both = pytest.mark.parametrize("partitioners", BOTH, ids=str)


def rows(*counts, width=6):
    return [(torch.randn(count, width),) for count in counts]


@both
def test_transformer_block_at_every_batch_and_length(partitioners):
    block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    shapes = ({0: Dim("batch", max=4), 1: Dim("length", max=40)},)
    runs = [(torch.randn(b, n, 16),) for b, n in [(2, 7), (4, 40), (1, 1), (3, 2), (1, 33)]]
    assert_runs(block, *runs, dynamic_shapes=shapes, partitioners=partitioners)


@both
def test_convolutions_at_every_image_size(partitioners):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(8, 4, 3, stride=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 3),
    ).eval()
    shapes = ({0: Dim("n", max=3), 2: Dim.DYNAMIC(min=8, max=40), 3: Dim.DYNAMIC(min=8, max=40)},)
    runs = [(torch.randn(n, 3, h, w),) for n, h, w in [(2, 16, 20), (3, 40, 40), (1, 9, 31)]]
    assert_runs(model, *runs, dynamic_shapes=shapes, partitioners=partitioners)


SIZED = {
    "arange": lambda x: x + torch.arange(x.shape[0])[:, None],
    "mean by hand": lambda x: x.sum(0) / x.shape[0],
    "root of a size": lambda x: x * x.shape[0] ** -0.5,
    "halves": lambda x: x[: x.shape[0] // 2 + 2] * 2,
    "mask": lambda x: torch.ones(x.shape[0], x.shape[0]).tril() @ x,
    "two sizes in a view": lambda x: (x @ x.t()).flatten().view(x.shape[0], x.shape[0]).relu(),
    "a size as an output": lambda x: (x + 1, x.shape[0] * 2 + 1),
    "last row": lambda x: x[-1] + x[x.shape[0] - 2],
    "pad and repeat": lambda x: F.pad(x, (0, 0, 1, 2)).repeat(2, 1).unsqueeze(1).squeeze(1),
    "zeros like": lambda x: torch.cat([x.new_zeros(x.shape[0], 2), x, torch.zeros_like(x)], 1),
}


@both
@pytest.mark.parametrize("name", SIZED)
def test_sizes_used_as_values(name, partitioners):
    shapes = (({0: Dim.DYNAMIC(min=4, max=12)},),)
    runs = rows(8, 12, 5, 7)
    assert_runs(Fn(SIZED[name]), *runs, dynamic_shapes=shapes, partitioners=partitioners)


@both
def test_an_empty_batch(partitioners):
    shapes = ({0: Dim("batch", min=0, max=5)},)
    model = nn.Sequential(nn.Linear(6, 3), nn.ReLU())
    assert_runs(model, *rows(3, 0, 1, 5), dynamic_shapes=shapes, partitioners=partitioners)


class Pair(nn.Module):
    def forward(self, a, b):
        return torch.cat([a.sum(0, keepdim=True), b])


@pytest.mark.parametrize(
    ("relate", "good", "bad", "message"),
    [
        (lambda n: (n, n), (4, 4), (4, 5), r"b.shape\[0\] must be equal to a.shape\[0\], but b"),
        (lambda n: (n, n + 1), (6, 7), (6, 6), r"b.shape\[0\] must be equal to a.shape\[0\] \+ 1"),
        (lambda n: (2 * n, n), (8, 4), (7, 4), r"2\*b.shape\[0\], but a.shape\[0\] is 7 and b"),
        (lambda n: (2 * n, 3 * n), (4, 6), (5, 6), r"a.shape\[0\] must be a multiple of 2, but is"),
    ],
)
def test_relations_are_checked_on_every_run(relate, good, bad, message):
    first, second = relate(Dim("n", min=2, max=8))
    inputs = tuple(torch.randn(n, 6) for n in good)
    shapes = {"a": {0: first}, "b": {0: second}}
    module = depute.load(assert_runs(Pair(), inputs, dynamic_shapes=shapes).buffer)
    with pytest.raises(depute.InputError, match=message):
        module.run(*(torch.randn(n, 6) for n in bad))


class EvenOnly(nn.Module):
    def forward(self, x):
        return x * 2 if x.shape[0] % 2 == 0 else x * 3


@pytest.mark.parametrize("saved", [False, True])
def test_what_tracing_assumed_is_checked(saved):
    shapes = ({0: Dim.DYNAMIC(max=10)},)
    exported = torch.export.export(EvenOnly(), (torch.randn(4, 2),), dynamic_shapes=shapes)
    if saved:
        torch.export.save(exported, file := io.BytesIO())
        exported = torch.export.load(io.BytesIO(file.getvalue()))
    module = depute.load(depute.export(exported, partitioners=[]).buffer)
    x = torch.randn(6, 2)
    assert_close(module.run(x), x * 2)
    with pytest.raises(depute.InputError, match=r"x.shape\[0\] must be a multiple of 2, but is 5"):
        module.run(torch.randn(5, 2))


def test_a_guard_on_a_scaled_size_is_checked():
    model = Fn(lambda x: x + 1 if torch.sym_int(x.shape[0] * 0.75) > 3 else x - 1)
    program = assert_runs(model, *rows(8, 6, 12), dynamic_shapes=(({0: Dim.DYNAMIC(max=12)},),))
    with pytest.raises(depute.InputError, match="must be at least 6, but is 5"):
        depute.load(program.buffer).run(torch.randn(5, 6))


def test_squeezing_a_dynamic_size_of_one_is_an_error_and_not_another_shape():
    shapes = (({0: Dim("n", min=1, max=5)},),)
    program = assert_runs(Fn(lambda x: x.squeeze().sum(0)), *rows(3, 5), dynamic_shapes=shapes)
    with pytest.raises(depute.InputError, match="squeeze would drop"):
        depute.load(program.buffer).run(torch.randn(1, 6))


def test_a_dimension_with_no_bound_is_named():
    with pytest.raises(depute.ExportError, match=r'dimension 0 of the input "b".*max=1024'):
        shapes = {"a": None, "b": {0: Dim("n")}}
        depute.export(Pair(), (torch.randn(2, 6), torch.randn(3, 6)), dynamic_shapes=shapes)


class Counted(nn.Module):
    def __init__(self, bound):
        super().__init__()
        self.bound, self.linear = bound, nn.Linear(3, 2)

    def forward(self, count):
        n = count.item()
        torch._check(n >= 0)
        if self.bound:
            torch._check(n <= self.bound)
        return self.linear(torch.ones(n, 3).cumsum(0))


@both
def test_a_size_from_item(partitioners):
    runs = [(torch.tensor(n),) for n in (3, 9, 0, 1)]
    program = assert_runs(Counted(9), *runs, partitioners=partitioners)
    with pytest.raises(depute.InputError, match=r"(?s)<= 9.*test_dynamic_shapes.py"):
        depute.load(program.buffer).run(torch.tensor(10))


def test_a_data_dependent_size_with_no_bound_names_its_line():
    with pytest.raises(depute.ExportError, match=r"(?s)no upper bound.*torch._check.*torch.ones"):
        depute.export(Counted(None), (torch.tensor(3),))


DATA_DEPENDENT = {
    "mask": lambda x: x[x > 0].exp() * 2,
    "masked_select": lambda x: x.masked_select(x > 0).sum(),
    "rows": lambda x: x[x[:, 0] > 0].softmax(-1) @ x.t(),
    "where": lambda x: torch.stack(torch.where(x > 0)),
    "item": lambda x: x * x.max().item() + (x > 0).sum().item(),
    "masked assignment": lambda x: x.clone().index_put_((x > 0,), torch.tensor(7.0)),
}


@both
@pytest.mark.parametrize("name", DATA_DEPENDENT)
def test_data_dependent_sizes(name, partitioners):
    runs = [*rows(5, 5), (torch.rand(5, 6) + 1,), (-torch.rand(5, 6),)]
    assert_runs(Fn(DATA_DEPENDENT[name]), *runs, partitioners=partitioners)


class Scaled(nn.Module):
    def forward(self, x, n):
        return x[:n] * n


def test_an_integer_input_that_varies():
    x = torch.randn(9, 2)
    shapes = {"x": None, "n": Dim.DYNAMIC(min=2, max=8)}
    module = depute.load(assert_runs(Scaled(), (x, 4), (x, 7), dynamic_shapes=shapes).buffer)
    with pytest.raises(depute.InputError, match="n must be at most 8, but is 9"):
        module.run(x, 9)


def test_the_check_tries_a_second_size():
    class Cheat(nn.Module):
        def forward(self, x):
            return x + (0 if torch.compiler.is_exporting() else x.shape[0] - 4)

    with pytest.raises(depute.AccuracyError, match=r"run 2.*\[5, 6\]"):
        depute.export(Cheat(), (torch.randn(4, 6),), dynamic_shapes=({0: Dim("n", max=9)},))


def test_a_size_of_one_is_taken_unless_ruled_out_and_is_checked():
    assert_runs(nn.Linear(6, 2), *rows(3, 1), dynamic_shapes=({0: Dim.DYNAMIC(max=4)},))
    model = Fn(lambda x: x * 2 if x.shape[0] == 1 else x * 3)
    with pytest.raises(depute.AccuracyError, match=r"(?s)\[1, 6\].*min=2"):
        depute.export(model, *rows(3), dynamic_shapes=(({0: Dim("n", max=4)},),))
    program = assert_runs(model, *rows(3, 2), dynamic_shapes=(({0: Dim("n", min=2, max=4)},),))
    with pytest.raises(depute.InputError, match=r"float32\[2..4, 6\]"):
        depute.load(program.buffer).run(torch.randn(1, 6))


@pytest.mark.parametrize(
    "function",
    [lambda x: x.mean(0) if x.numel() else x.new_zeros(3), lambda x: x.sum(0) / max(x.shape[0], 1)],
)
@pytest.mark.parametrize("quantized", [False, True])
def test_a_size_of_zero_is_refused_if_tracing_lost_its_special_case(function, quantized):
    model = Fn(lambda m, x: m.layer(function(x)), layer=nn.Linear(3, 3))
    example, shapes = (torch.randn(4, 3),), [({0: torch.export.Dim("n", max=8)},)]
    if quantized:
        model = depute.quantize(
            model, example, dynamic_shapes=shapes, quantizer="xnnpack:int8-dynamic"
        )
    module = depute.load(
        depute.export(model, example, dynamic_shapes=None if quantized else shapes).buffer
    )
    assert module.meta().inputs[0].min_shape == (1, 3)
    with pytest.raises(depute.InputError, match=r"float32\[1..8, 3\]"):
        module.run(torch.zeros(0, 3))


def test_a_batch_of_one_is_tried_with_the_examples_other_sizes():
    def forward(x):
        y = x - x.mean(1, keepdim=True)
        y = y - y.mean(2, keepdim=True)
        return y if x.shape[0] == 1 else y - y.mean(0)

    shapes = [({dim: torch.export.Dim(f"n{dim}", max=8) for dim in range(3)},)]
    with pytest.raises(depute.AccuracyError, match=r"float32\[1, 4, 5\]"):
        depute.export(Fn(forward), (torch.randn(3, 4, 5),), dynamic_shapes=shapes)


@pytest.mark.parametrize("divisor", [1.6, 0.1, 0.3, 1.2, 1.5, 2.0])
def test_a_size_is_divided_by_a_float_as_in_python(divisor):
    def forward(x):
        n = x.shape[0]
        return x.sum() + (n // divisor) * 1000 + (n - 20) // divisor

    shapes = (({0: torch.export.Dim("n", min=0, max=64)},),)
    module = depute.load(
        depute.export(Fn(forward), (torch.zeros(7),), dynamic_shapes=shapes).buffer
    )
    for n in range(65):
        assert module(torch.zeros(n)) == forward(torch.zeros(n)), n


def test_a_size_that_tracing_simplified_wrongly_for_zero_is_refused():
    model = Fn(lambda x: x.sum() + (x.shape[0] * 5 - min(x.shape[0], 1)) // 8)
    shapes = (({0: torch.export.Dim("n", max=64)},),)
    module = depute.load(depute.export(model, (torch.zeros(7),), dynamic_shapes=shapes).buffer)
    assert module(torch.zeros(1)) == 0
    with pytest.raises(depute.InputError):
        module(torch.zeros(0))
