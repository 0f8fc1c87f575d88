"""Models with torch.cond, while_loop and other control flow give PyTorch's answers."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

import depute
from tests.helpers.common import BOTH, Fn, assert_close, assert_runs

both = pytest.mark.parametrize("partitioners", BOTH, ids=str)
SIGNS = [(sign * torch.rand(3, 4),) for sign in (1, -1, -1, 1)]


def linears_run_on_the_backend(program, partitioners, count):
    ops = [op for partition in program.report.partitions for op in partition.ops]
    return ops.count("aten.linear.default") == (count if partitioners else 0)


@both
def test_cond_with_weights_in_both_branches(partitioners):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda t: self.a(t).relu(), lambda t: self.b(t), (x,)) + 1

    model = Fn(forward, a=nn.Linear(4, 2), b=nn.Linear(4, 2))
    program = assert_runs(model, *SIGNS, partitioners=partitioners)
    assert linears_run_on_the_backend(program, partitioners, 2)


@both
def test_nested_conds_with_several_results(partitioners):
    def inner(t):
        return torch.cond(
            t[0, 0] > 0.5, lambda u: (u + 1, u.sum()), lambda u: (u * 3, u.max()), (t,)
        )

    model = Fn(lambda x: torch.cond(x.sum() > 0, inner, lambda t: (t.clone(), t.min()), (x,)))
    runs = [*SIGNS, (torch.full((3, 4), 0.9),), (torch.full((3, 4), 0.1),)]
    assert_runs(model, *runs, partitioners=partitioners)


def test_cond_on_a_size_and_with_branches_of_different_sizes():
    def forward(x):
        return torch.cond(x.shape[0] > 4, lambda t: t[:2] * 2, lambda t: t + 1, (x,)) - 1

    runs = [(torch.randn(n, 3),) for n in (6, 3, 8, 4)]
    assert_runs(Fn(forward), *runs, dynamic_shapes=(({0: Dim("n", min=3, max=8)},),))


@both
def test_while_loop_with_a_count_from_its_input(partitioners):
    def forward(self, count, x):
        early = x.cos()  # must outlive every turn

        def body(i, t):
            return i + 1, self.step(t).tanh() + early

        return while_loop(lambda i, t: i < count, body, (torch.tensor(0), x))

    runs = [(torch.tensor(n), torch.randn(2, 4)) for n in (3, 0, 1, 7)]
    program = assert_runs(Fn(forward, step=nn.Linear(4, 4)), *runs, partitioners=partitioners)
    assert linears_run_on_the_backend(program, partitioners, 1)


def test_while_loop_that_swaps_what_it_carries():
    def forward(a, b):
        body = lambda i, p, q: (i + 1, q.clone(), p.clone())  # noqa: E731
        return while_loop(lambda i, p, q: i < 3, body, (torch.tensor(0), a, b))

    assert_runs(Fn(forward), (torch.randn(5), torch.randn(5)))


def test_while_loop_that_carries_an_integer():
    def forward(x):
        count, total = while_loop(lambda i, t: i < 4, lambda i, t: (i + 1, t * 2 + i), (0, x))
        return total + count

    assert_runs(Fn(forward), (torch.randn(3),), (torch.randn(3),))


@both
def test_map_over_a_dynamic_length(partitioners):
    def forward(self, xs):
        return map_rows(lambda row, bias: (self.f(row) + bias, row.sum()), xs, xs[0, :2].clone())

    runs = [(torch.randn(n, 4),) for n in (3, 6, 2, 1)]
    shapes = (({0: Dim("n", min=1, max=6)},),)
    model = Fn(forward, f=nn.Linear(4, 2))
    program = assert_runs(model, *runs, dynamic_shapes=shapes, partitioners=partitioners)
    assert linears_run_on_the_backend(program, partitioners, 1)


@both
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_with_a_branch_inside(reverse, partitioners):
    def forward(self, xs):
        def step(hidden, x):
            hidden = self.cell(hidden + x).tanh()
            return hidden, torch.cond(x.sum() > 0, torch.sin, torch.cos, (hidden,))

        last, all_steps = scan(step, torch.zeros(4), xs, reverse=reverse)
        return last, all_steps.flatten() * 2

    runs = [(torch.randn(5, 4),) for _ in range(2)]
    program = assert_runs(Fn(forward, cell=nn.Linear(4, 4)), *runs, partitioners=partitioners)
    assert linears_run_on_the_backend(program, partitioners, 1)


def test_a_loop_inside_a_loop_and_a_buffer_updated_from_it():
    def forward(self, xs):
        def halve(row):
            return while_loop(lambda t: t.abs().max() > 1, lambda t: (t / 2,), (row,))[0]

        self.total.copy_(self.total + map_rows(halve, xs).sum(0))
        return self.total * 1

    runs = [(10 * torch.randn(3, 4),) for _ in range(3)]
    assert_runs(Fn(forward, total=torch.ones(4)), *runs)


def export_with_rows_from(least, function):
    rows = {0: Dim("rows", min=least, max=8)}
    return depute.export(Fn(function), SIGNS[0], dynamic_shapes=((rows,),))


@pytest.mark.parametrize(
    "body", [lambda t: t * 2 if t.shape[0] > 1 else t * 9, lambda t: t / t[:2].shape[0]]
)
def test_a_branch_that_the_example_does_not_take_is_checked_at_size_one(body):
    def forward(x):
        return torch.cond(x.sum() > 0, lambda t: t + 1, body, (x,))

    with pytest.raises(depute.AccuracyError, match=r"a branch or a loop is wrong(?s:.*)min=2"):
        export_with_rows_from(1, forward)
    x = -torch.rand(2, 4)
    assert_close(depute.load(export_with_rows_from(2, forward).buffer).run(x), body(x))


def test_a_branch_on_whether_a_size_is_one_passes_that_check():
    program = export_with_rows_from(
        1, lambda x: torch.cond(x.shape[0] == 1, lambda t: t + 1, lambda t: t * 2, (x,))
    )
    assert_close(depute.load(program.buffer).run(x := torch.rand(1, 4)), x + 1)


@both
def test_an_integer_from_a_branch(partitioners):
    model = Fn(lambda x: x * torch.cond(x.sum() > 0, lambda t: 2, lambda t: 5, (x,)))
    assert_runs(model, *SIGNS, partitioners=partitioners)


def test_a_tensor_literal_in_a_branch_is_named():
    def scaled(t):
        return t * torch.tensor([1.0, 2, 3, 4])

    with pytest.raises(depute.ExportError, match=r"tensor literal(?s:.*)Create the tensor outside"):
        depute.export(
            Fn(lambda x: torch.cond(x.sum() > 0, scaled, lambda t: t * 2, (x,))), SIGNS[0]
        )
