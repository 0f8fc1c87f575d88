"""Models that mutate their buffers or their inputs."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute.format import pte, schema
from tests.helpers.common import BOTH, Fn, assert_close, assert_runs

both = pytest.mark.parametrize("partitioners", BOTH, ids=str)


def kernels(program):
    plans = pte.parse(memoryview(program.buffer)).plans
    return [
        plan.operators[call.of.operator].name
        for plan in plans
        for call in plan.chains[0].instructions
        if isinstance(call.of, schema.KernelCall)
    ]


def swap(self, x):
    old = self.a.clone()
    self.a.copy_(self.b)
    self.b.copy_(old)
    return self.a * x


def old_value_returned(self, x):
    before = self.a.clone()
    self.a.add_(x)
    return before, before[1], self.a.clone()


def read_after_the_update(self, x):
    before = self.a.clone()
    self.a.mul_(2)
    return before + self.a + x


def both_from_one_value(self, x):
    self.a.add_(x)
    self.b.copy_(self.a)
    return self.b.sum()


def shifted(self, x):
    self.a.copy_(torch.cat([self.a[1:], x[:1]]))
    self.b.add_(self.b[0].clone())
    return self.a + self.b


def transposed(self, x):
    self.a.add_(self.a.t().clone()).sub_(x)
    return self.a.relu()


def through_views(self, x):
    self.a[1].add_(x[0])
    self.a.view(-1)[::2].mul_(0.5)
    self.b.t()[0] = x[1]
    return self.a @ self.b


@both
@pytest.mark.parametrize(
    "forward",
    [
        *(swap, old_value_returned, read_after_the_update, both_from_one_value),
        *(shifted, transposed, through_views),
    ],
)
def test_updates_that_could_overwrite_what_is_still_needed(forward, partitioners):
    model = Fn(forward, a=torch.randn(3, 3), b=torch.randn(3, 3))
    assert_runs(model, *[(torch.randn(3, 3),) for _ in range(3)], partitioners=partitioners)


def add_step(self, step):
    self.total.add_(step)
    return self.total[0, :4].clone()


def write_row(self, row):
    self.total.index_copy_(0, torch.tensor([3]) + (row > 9).long(), row.expand(1, 512))
    return self.total[3, :4] + 1


def write_slice(self, step):
    self.total[:, 5:7] = step
    self.total.mul_(0.5)
    return self.total.sum()


@both
@pytest.mark.parametrize("forward", [add_step, write_row, write_slice])
def test_a_buffer_is_held_once_and_updated_in_place(forward, partitioners):
    model = Fn(forward, total=torch.zeros(512, 512))
    program = assert_runs(model, *[(torch.randn(1),)] * 3, partitioners=partitioners)
    assert program.report.arena_bytes < 1.05 * model.total.nbytes
    assert "aten::copy_" not in kernels(program)
    assert len(program.buffer) < 20_000, "zeros need not be stored"


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(256, 256)
        self.register_buffer("total", torch.randn(256), persistent=False)

    def add(self, x):
        return self.total.add_(self.linear(x)).sum()

    def read(self):
        return self.linear(self.total)


class Calling(nn.Module):
    def __init__(self, model, method):
        super().__init__()
        self.add_module(f"owner_of_{method}", model)
        self.method = method

    def forward(self, *args):
        return getattr(next(self.children()), self.method)(*args)


@both
def test_methods_share_buffers_and_weights_and_reset_restores_them(partitioners):
    model, x = Accumulator(), torch.randn(256)
    before = copy.deepcopy(model)
    methods = {name: Calling(model, name) for name in ("add", "read")}
    program = depute.export(methods, {"add": (x,)}, partitioners=partitioners)
    assert torch.equal(model.total, before.total), "export must leave the model alone"
    assert len(program.buffer) < 1.1 * model.linear.weight.nbytes
    module, other = depute.load(program.buffer), depute.load(program.buffer)
    assert module.methods == ["add", "read"]
    for _ in range(2):
        eager = copy.deepcopy(before)
        for _ in range(2):
            assert_close(module.run(method="read"), eager.read())
            assert_close(module.run(x, method="add"), eager.add(x))
        module.reset()
    assert_close(other.run(method="read"), before.read())


def test_separate_buffers_of_one_name_stay_separate():
    models = {name: Fn(add_step, total=torch.zeros(2, 4)) for name in ("first", "second")}
    program = depute.export(models, (torch.ones(1),), partitioners=[])
    assert "second.total is not shared" in str(program.report)
    module = depute.load(program.buffer)
    module.run(torch.ones(1), method="first")
    assert_close(module.run(torch.ones(1), method="second"), torch.ones(4))


def test_executorchs_runtime_is_not_given_state_to_share():
    model = Accumulator()
    methods = {name: Calling(model, name) for name in ("add", "read")}
    with pytest.raises(depute.ExportError, match="would give each its own"):
        depute.export(methods, {"add": (torch.randn(256),)}, runtime="executorch")


def test_a_buffer_that_is_a_view_of_another_is_refused():
    whole = torch.zeros(4)
    model = Fn(lambda self, x: self.whole.add_(x) + self.part.sum(), whole=whole, part=whole[:2])
    with pytest.raises(depute.ExportError, match="shares memory.*take the view"):
        depute.export(model, (torch.ones(4),))


def scale_input(x, y):
    before = x.clone()
    x.mul_(y)
    return before, x + 1


@both
@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.numpy(),
        lambda x: x,
        lambda x: np.asfortranarray(x.numpy()),
        lambda x: x.numpy().astype(">f4"),
        lambda x: x.repeat_interleave(2, 1)[:, ::2],
    ],
    ids=["numpy", "torch", "fortran", "big-endian", "stepped"],
)
def test_a_mutated_input_reaches_the_caller(make, partitioners):
    x, y = torch.randn(3, 4), torch.randn(3, 4)
    example = x.clone()
    program = depute.export(Fn(scale_input), (example, y), partitioners=partitioners)
    assert torch.equal(example, x)
    given = make(x.clone())
    assert_close(depute.load(program.buffer).run(given, y), (x, x * y + 1))
    assert_close([np.asarray(given, np.float32)], x * y)


def test_a_mutated_input_must_be_writable_and_its_own():
    module = depute.load(depute.export(Fn(scale_input), (torch.ones(4), torch.ones(4))).buffer)
    x = np.ones(4, np.float32)
    with pytest.raises(depute.InputError, match="shares memory with input 1"):
        module.run(x, x[::-1])
    x.flags.writeable = False
    with pytest.raises(depute.InputError, match="read-only"):
        module.run(x, np.ones(4, np.float32))


def test_random_numbers_follow_the_seed():
    program = depute.export(Fn(lambda x: x + torch.randn(1000)), (torch.zeros(1000),))
    first, second = depute.load(program.buffer), depute.load(program.buffer)
    x = np.zeros(1000, np.float32)
    assert not np.array_equal(first.run(x), second.run(x))
    first.seed(7), second.seed(7)
    draw = first.run(x)
    assert np.array_equal(draw, second.run(x))
    assert not np.array_equal(draw, first.run(x))


@pytest.mark.parametrize(
    ("initial", "shapes"),
    [
        (torch.tensor([0, 0]), None),
        (torch.zeros(2).half(), None),
        (torch.zeros(2), {"args": ({0: torch.export.Dim("n", max=2)},)}),
    ],
)
def test_an_assignment_that_changes_a_buffers_dtype_or_shape_is_refused(initial, shapes):
    def forward(m, x):
        before, m.last = m.last.sum(), x * 2
        return before

    model, x = Fn(forward, last=initial), torch.ones(2)
    message = r"(?s)another dtype or shape to a buffer.*test_state.py:\d+"
    with pytest.raises(depute.ExportError, match=message):
        depute.export(model, (x,), dynamic_shapes=shapes)
    with pytest.raises(depute.ExportError, match=message):
        depute.quantize(model, (x,), dynamic_shapes=shapes, quantizer="xnnpack")


def returns_the_old_value(m, x):
    old, m.a = m.a, torch.maximum(m.a, x)
    return old, old[:1], m.a


def swaps(m, x):
    m.a, m.b = m.b, m.a
    return m.a * x


def shifts(m, x):
    m.a, m.b = x, m.a
    return m.b


@pytest.mark.parametrize("forward", [returns_the_old_value, swaps, shifts])
@pytest.mark.parametrize("route", ["root", "submodule", "quantized"])
def test_an_assignment_leaves_the_old_tensor_unchanged(forward, route):
    buffers, x = {"a": torch.full((2,), 5.0), "b": torch.ones(2)}, torch.rand(2)
    model = Fn(lambda m, x: (forward(m, x), m.layer(x * 0)), layer=nn.Linear(2, 2), **buffers)
    source = model if route == "root" else nn.Sequential(model)
    if route == "quantized":
        source = depute.quantize(source, (x,), quantizer="xnnpack:int8-dynamic")
    module = depute.load(depute.export(source, (x,)).buffer)
    for value in (7.0, 9.0, 8.0):
        assert_close(module.run(x := torch.full((2,), value)), model(x))


@pytest.mark.parametrize("initial", [None, torch.zeros(1)])
def test_a_submodules_buffer_that_cannot_be_state_is_allowed_only_as_a_cache(initial):
    def exported(update):
        def forward(m, x):
            m.kept = update(m.kept, x)
            return x * m.kept.sum()

        layer = Fn(forward, unused=None)
        layer.register_buffer("kept", initial)
        return depute.export(nn.Sequential(layer), (torch.ones(2),))

    cached = exported(lambda *_: torch.arange(3.0))
    assert depute.load(cached.buffer)(torch.ones(2)).tolist() == [3, 3]
    with pytest.raises(depute.AccuracyError, match="another answer when it is called again"):
        exported(lambda old, x: x if old is None else torch.cat([old, x]))


def test_an_exported_program_may_return_a_buffers_old_value():
    model, x = Fn(returns_the_old_value, a=torch.zeros(2)), torch.ones(2)
    module = depute.load(depute.export(torch.export.export(model, (x,))).buffer)
    assert_close(module.run(x), model(x))


def test_two_buffers_that_become_one_tensor_and_are_written_in_place_are_refused():
    def forward(m, x):
        m.a = m.b = m.a.add_(x) + m.b
        return x + 1

    with pytest.raises(depute.ExportError, match="makes two buffers the same tensor"):
        depute.export(Fn(forward, a=torch.zeros(2), b=torch.zeros(2)), (torch.ones(2),))


def test_a_renamed_buffer_does_not_take_another_buffers_name():
    """Vulkan finds a buffer by its name."""

    def counter(**members):
        return Fn(lambda m, x: m.a.add_(m.q(x) if members else x), a=torch.zeros(2), **members)

    models, x = {"p": counter(q=counter()), "q": counter()}, torch.ones(2)
    program = depute.export(models, dict.fromkeys(models, (x,)), partitioners=["vulkan"])
    module = depute.load(program.buffer)
    module.run(x, method="p")
    assert module.run(x, method="q")[0].tolist() == [1, 1]


@pytest.mark.parametrize("update", [lambda m, x: m.a.data.add_(x), lambda m, x: setattr(m, "a", x)])
def test_a_module_with_state_may_be_used_under_two_names(update):
    def forward(m, x):
        update(m, result := x + m.a.data * 0.5)
        return result

    shared, x = Fn(forward, a=torch.zeros(2)), torch.ones(2)
    model = nn.Sequential(shared, shared)
    module = depute.load(depute.export(model, (x,)).buffer)
    for _ in range(3):
        assert_close(module.run(x), model(x))


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda m, x: setattr(m, "a", x), "starts as the same tensor as another buffer"),
        (lambda m, x: setattr(x, "data", x.clamp(-6, 6)), "would drop an assignment to `.data`"),
    ],
)
def test_an_assignment_that_a_copy_cannot_express_is_refused(update, message):
    zeros = torch.zeros(2)
    model = Fn(lambda m, x: update(m, y := x * 1) or y + m.b, a=zeros, b=zeros)
    with pytest.raises(depute.ExportError, match=message):
        depute.export(model, (torch.zeros(2),))


def test_a_buffer_that_is_never_read_or_never_changed_is_not_state():
    def forward(m, x):
        m.table, m.last = m.table.detach()[:], x * 2
        return x + m.table

    layer = Fn(forward, table=torch.ones(4), last=torch.zeros(2, 4))
    examples = {"two": (torch.ones(2, 4),), "three": (torch.ones(3, 4),)}
    program = depute.export(
        dict.fromkeys(examples, nn.Sequential(layer)), examples, runtime="executorch"
    )
    assert depute.load(program.buffer).run(torch.ones(3, 4), method="three")[0].min() == 2


def test_an_error_after_an_assignment_is_the_one_reported():
    def forward(m, x):
        m.a = m.a + x
        return x.numpy()

    with pytest.raises(depute.ExportError, match=r"(?s)numpy.*test_state.py"):
        depute.export(Fn(forward, a=torch.zeros(2)), (torch.ones(2),))
