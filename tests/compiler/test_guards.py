"""A dynamic file accepts every size in its declared range, or export says which it does not."""

import io
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import depute
from tests.helpers.common import Fn, assert_close

KINDS = {
    "named": lambda dim, low, high: Dim(f"dim{dim}", min=low, max=high),
    "dynamic": lambda _, low, high: Dim.DYNAMIC(min=low, max=high),
    "auto": lambda _, low, high: Dim.AUTO(min=low, max=high),
}


class Model(Fn):
    def forward(self, x):
        return super().forward(x)


def declare(shape, kind="dynamic"):
    """An example and dynamic_shapes, from sizes that are ints or (least, example, greatest)."""
    torch.manual_seed(0)
    example = torch.randn([n if isinstance(n, int) else n[1] for n in shape])
    dims = {i: KINDS[kind](i, n[0], n[2]) for i, n in enumerate(shape) if not isinstance(n, int)}
    return (example,), (dims,)


def export(model, shape, kind="dynamic", **settings):
    example, shapes = declare(shape, kind)
    return depute.export(model.eval(), example, dynamic_shapes=shapes, **settings)


def refused(program, model, shape):
    """The shapes in the range that the file refuses. On the others it must give eager's answer."""
    module, found = depute.load(program.buffer), []
    axes = ([n] if isinstance(n, int) else range(n[0], n[2] + 1) for n in shape)
    for sizes in itertools.product(*axes):
        x = torch.randn(sizes)
        try:
            got = module.run(x)
        except depute.InputError:
            found.append(sizes)
        else:
            assert_close(got, model(x))
    return found


def pad_then_crop(x):
    return (F.pad(x, (0, -x.shape[1] % 4)) * 2)[:, : x.shape[1]] + 1


def windows(x):
    length = x.shape[1]
    padded = F.pad(x, (0, (5 - length % 5) % 5))
    return padded.view(2, -1, 5).softmax(-1).flatten(1)[:, :length].contiguous() + x


def skip_connection(self, x):
    up = self.up(F.max_pool1d(x, 2))
    return torch.cat([x, F.pad(up, (0, x.shape[2] - up.shape[2]))], 1)


def resized_table(self, x):
    factors = [(size + 0.1) / 5 for size in x.shape[2:]]
    return x + F.interpolate(self.table, scale_factor=factors, mode="bicubic")


ROWS = [2, (1, 10, 20)]
EVERY_SIZE = {
    "pad then crop": (lambda: Model(pad_then_crop), ROWS),
    "windows": (lambda: Model(windows), ROWS),
    "clamped slices": (lambda: Model(lambda x: (x[:, :8] * 2, x[:, -6:], x[:, 3:-2])), ROWS),
    "tensor_split": (lambda: Model(lambda x: x.tensor_split(3, 1)), ROWS),
    "diagonal": (lambda: Model(lambda x: torch.diag_embed(x[:, ::4], -1)), ROWS),
    "features of length 1": (
        lambda: nn.Sequential(nn.Conv1d(2, 4, 3, 4, 1), nn.ReLU(True), nn.GroupNorm(1, 4)),
        [1, 2, (1, 12, 16)],
    ),
    "ceil_mode": (lambda: nn.MaxPool2d(2, 2, 1, ceil_mode=True), [1, 1, (2, 6, 9), 4]),
    "skip connection": (
        lambda: Model(skip_connection, up=nn.ConvTranspose1d(2, 2, 2, 2)),
        [1, 2, (2, 8, 11)],
    ),
    "resized table": (
        lambda: Model(resized_table, table=torch.randn(1, 2, 5, 5)),
        [1, 2, (1, 6, 8), (4, 7, 8)],
    ),
}


@pytest.mark.parametrize(("name", "kind"), list(zip(EVERY_SIZE, itertools.cycle(KINDS))))
def test_guards_on_strides_and_fast_paths_refuse_nothing(name, kind):
    torch.manual_seed(0)
    make, shape = EVERY_SIZE[name]
    program = export(model := make(), shape, kind, partitioners=["xnnpack"], check=False)
    assert refused(program, model, shape) == []
    assert program.report.notes == []


def test_a_range_of_millions_of_sizes():
    model = Model(lambda x: F.pad(x, (0, -x.shape[0] % 160)).view(-1, 160).sum(1))
    program = export(model, [(1, 1000, 1_500_000)], "named", partitioners=[], check=False)
    assert program.report.notes == []
    assert refused(program, model, [(159, 160, 161)]) == []


def branch_after_pad(x):
    """Its test repeats one that PyTorch makes for the strides of the slice."""
    extra = -x.shape[1] % 4
    y = F.pad(x, (0, extra))[:, : x.shape[1]].exp()
    return y + 1 if extra != 0 else y - 1


@pytest.mark.parametrize("route", ["module", "program", "saved"])
def test_the_guard_of_a_branch_stays_and_is_explained(route):
    model = Model(branch_after_pad)
    if route == "module":
        program = export(model, ROWS, partitioners=[])
        assert "y + 1 if extra != 0" in program.report.notes[0]
    else:
        example, shapes = declare(ROWS)
        captured = torch.export.export(model, example, dynamic_shapes=shapes)
        if route == "saved":
            torch.export.save(captured, file := io.BytesIO())
            captured = torch.export.load(io.BytesIO(file.getvalue()))
        program = depute.export(captured, partitioners=[])
    assert refused(program, model, ROWS) == [(2, n) for n in (4, 8, 12, 16, 20)]
    (note,) = program.report.notes
    assert "refuses 5 of the 20 sizes from 1 to 20, such as 4, 12 and 20" in note
    with pytest.raises(
        depute.InputError, match=r"x.shape\[1\] must not be a multiple of 4, but is 8"
    ):
        depute.load(program.buffer).run(torch.randn(2, 8))


def test_the_guard_of_a_branch_survives_quantization():
    model = Fn(lambda self, x: self.layer(x) * (1 if x.shape[0] > 4 else -1), layer=nn.Linear(8, 8))
    example, shapes = declare([(2, 6, 9), 8])
    quantized = depute.quantize(
        model.eval(), example, quantizer="xnnpack:int8-dynamic", dynamic_shapes=(shapes,)
    )
    program = depute.export(quantized, check=False)
    assert "must be at least 5. The model tests that size" in program.report.notes[0]
    with pytest.raises(depute.InputError):
        depute.load(program.buffer).run(torch.randn(4, 8))


def test_a_write_through_what_may_be_a_view_keeps_the_guards_on_strides():
    def write(x):
        padded = F.pad(x, (0, -x.shape[1] % 4))
        padded[:, : x.shape[1]].contiguous().add_(1)
        return padded

    program = export(model := Model(write), ROWS, partitioners=[])
    assert (2, 8) in refused(program, model, ROWS)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("to_the_source", [False, True])
def test_so_does_a_write_where_the_example_needed_no_copy(mode, to_the_source):
    def write(x):
        padded = F.pad(x, (0, -x.shape[1] % 4)) * 1
        part = padded[:, : x.shape[1]].contiguous()
        (padded if to_the_source else part).add_(1)
        return padded.sum() + part

    with mode():
        program = export(model := Model(write), shape := [2, (2, 8, 12)], check=False)
    assert [n for _, n in refused(program, model, shape)] == [2, 3, 5, 6, 7, 9, 10, 11]


def test_a_write_to_a_tensor_that_is_always_contiguous_refuses_no_size():
    model = Model(lambda x: (x * 2).contiguous().relu_().transpose(0, 1).reshape(-1))
    shape = [(1, 2, 3), (1, 4, 5), 2]
    assert not refused(export(model, shape), model, shape)


def test_a_write_to_the_source_of_what_may_be_a_view_keeps_them_too():
    def write(x):
        padded = F.pad(x, (0, -x.shape[1] % 4))
        part = padded[:, : x.shape[1]].contiguous()
        padded.add_(1)
        return part * 2

    program = export(model := Model(write), ROWS, partitioners=[])
    assert (2, 8) in refused(program, model, ROWS)


def test_what_an_op_needs_is_said_with_the_op_and_its_line():
    model = Model(lambda x: x.view(2, -1, 4).sum(-1))
    program = export(model, shape := [2, (1, 12, 20)], partitioners=[])
    assert [n for _, n in refused(program, model, shape)] == [n for n in range(1, 21) if n % 4]
    (note,) = program.report.notes
    assert "x.shape[1] must be a multiple of 4. The op aten.view" in note
    assert "x.view(2, -1, 4)" in note


@pytest.mark.parametrize(
    ("test", "words"),
    [
        (lambda n: n > 5, "be at least 6"),
        (lambda n: n != 7, "not be 7"),
        (lambda n: n * n % 23 < 7, "be 1 to 2, 5, 7, 11 to 12, 16 or 18"),
        (lambda n: n % 5 == 2, "leave a remainder of 2 when divided by 5"),
        (lambda n: n % 3 == 0 and n < 16, "be a multiple of 3 and be at most 15"),
    ],
)
def test_guards_in_words(test, words):
    model = Model(lambda x: x + 1 if test(x.shape[1]) else x - 1)
    program = export(model, [2, (1, 12, 20)], partitioners=[], check=False)
    assert f"x.shape[1] must {words}. " in program.report.notes[0]


@pytest.mark.parametrize(
    ("function", "kind", "example", "message"),
    [
        (
            lambda x: x.view(2, -1, 4),
            *("named", 12),
            r'multiple of 4.* 4 \* Dim\("dim1", min=1, max=5\), or as Dim.DYNAMIC\(min=1, max=20\)',
        ),
        (branch_after_pad, "named", 10, r"must not be a multiple of 4.*Use Dim.DYNAMIC"),
        (lambda x: x * len(x[0]), "dynamic", 12, r"must be 12. Make it static.*len\(x\[0\]\)"),
        (lambda x: x * float(x.shape[1] / 3), "dynamic", 12, r"make it static.*must be 12"),
        (lambda x: x + 1, "dynamic", 1, "example in which it is at least 2"),
        (lambda x: x + 1, "dynamic", 30, r"x.shape\[1\] is 30 in the example.*max=20"),
        (lambda x: x + 1, "named", 30, "30 in the example"),
    ],
)
def test_errors_for_declared_shapes_give_the_cure(function, kind, example, message):
    with pytest.raises(depute.ExportError, match=f"(?s){message}"):
        export(Model(function), [2, (1, example, 20)], kind, partitioners=[])


def test_two_dims_that_must_be_equal():
    model, inputs = Fn(lambda a, b: a + b), (torch.randn(4), torch.randn(4))
    shapes = (({0: Dim("a", max=9)}, {0: Dim("b", max=9)}),)
    with pytest.raises(depute.ExportError, match="must be equal to.*one Dim for both"):
        depute.export(model, inputs, dynamic_shapes=shapes)
    shapes = (({0: Dim.DYNAMIC(max=9)}, {0: Dim.DYNAMIC(max=9)}),)
    assert "must be equal to" in depute.export(model, inputs, dynamic_shapes=shapes).report.notes[0]


def test_a_declared_least_size_of_two_is_kept():
    model = Model(lambda x: x * 2 if x.shape[1] == 1 else x * 3)
    program = export(model, [2, (2, 4, 6)], partitioners=[])
    assert refused(program, model, [2, (1, 4, 6)]) == [(2, 1)]


def test_capture_leaves_pytorch_as_it_was():
    def patched():
        tracer = torch.fx.experimental.proxy_tensor
        return nn.LSTM.forward, tracer.proxy_call, dict(torch.ops.aten.lstm.input.py_kernels)

    before = patched()
    with pytest.raises(depute.ExportError):
        export(Model(lambda x: x * len(x[0])), ROWS)
    assert patched() == before


def test_a_padding_of_nothing_keeps_its_guard_if_the_model_reads_strides():
    model = Fn(lambda x: F.pad(x.t(), (0, -x.shape[0] % 4)).as_strided((4,), (2,)) + 0)
    shapes = (({0: Dim.DYNAMIC(min=5, max=20)},),)
    module = depute.load(depute.export(model, (torch.randn(10, 3),), dynamic_shapes=shapes).buffer)
    assert_close(module.run(x := torch.randn(13, 3)), model(x))
    with pytest.raises(depute.InputError, match="multiple of 4"):
        module.run(torch.randn(12, 3))


def test_one_dim_for_three_inputs_refuses_nothing_that_was_declared():
    shapes = {"args": ({0: Dim("n", min=1, max=9)},) * 3}
    model, inputs = Fn(lambda a, b, c: (a + c, b * 2)), tuple(torch.ones(3, 3))
    assert depute.export(model, inputs, dynamic_shapes=shapes).report.notes == []


def test_an_empty_input_is_refused_only_if_a_slice_was_traced_as_not_empty():
    shape = [2, (0, 3, 4), 5]
    model = Model(lambda x: x[:, -1:].flatten(1) * 2)
    assert refused(export(model, shape, "named"), model, shape) == [(2, 0, 5)]
    model = Model(lambda x: x[..., -1:] * 2)
    assert not refused(export(model, shape, "named"), model, shape)
