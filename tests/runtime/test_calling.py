"""Inputs and outputs of a loaded module, and the errors for wrong ones."""

import collections
import dataclasses
import mmap
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import depute
from tests.helpers.common import BOTH, Fn, assert_close, assert_runs

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    extra: torch.Tensor | None = None


torch.export.register_dataclass(Result)


class Nested(nn.Module):
    def forward(self, pair, table, *, scale, label="sum"):
        total = (pair[0] + pair[1] + table["bias"]) * scale
        return {"total": total, "parts": [Point(pair[0], 3), None], "result": Result(-total)}


@pytest.fixture(scope="module")
def linear():
    model = nn.Linear(4, 2)
    return model, depute.export(model, (torch.randn(3, 4),))


def test_calling_keeps_the_nesting_and_the_keywords():
    a, b, bias = torch.randn(3, 2)
    kwargs = {"scale": 2.5, "label": "x"}
    module = depute.load(depute.export(Nested(), ((a, b), {"bias": bias}), kwargs).buffer)
    got = module([b, a], label="x", table={"bias": bias}, scale=2.5)
    total = (a + b + bias) * 2.5
    assert list(got) == ["total", "parts", "result"]
    assert_close([got["total"], got["parts"][0].x, got["result"].logits], (total, b, -total))
    assert got["parts"][0].y == 3 and got["parts"][1] is None
    assert len(module.run(a, b, bias, 2.5, "x")) == 5
    with pytest.raises(depute.InputError, match=r"exported for \(pair, table, scale=, label=\)"):
        module((a, b), {"bias": bias}, scale=2.5)
    with pytest.raises(depute.InputError, match=r"table is a dict with the keys \['b'\].*'bias'"):
        module((a, b), {"b": bias}, **kwargs)
    with pytest.raises(depute.InputError, match=r"\(scale\) is 3.0, but 2.5 .*fixed at export"):
        module((a, b), {"bias": bias}, scale=3.0, label="x")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((), r"got 0 inputs, but it takes 1. Give, in order: input, a tensor float32\[3, 4\]"),
        ((np.ones((3, 4), "f"),) * 2, "got 2 inputs, but it takes 1"),
        ((np.ones((4, 3), "f"),), r"float32\[4, 3\], but a tensor float32\[3, 4\].*Resize it"),
        ((np.ones(12, "f"),), r"float32\[12\], but .*that many dimensions"),
        ((np.ones((3, 4)),), r"float64\[3, 4\], but a tensor float32\[3, 4\].*Convert it"),
        ((np.ones((3, 4), "U1"),), r"has the dtype <U1, but a tensor float32\[3, 4\]"),
        ((torch.ones(3, 4, dtype=torch.uint32),), r"has the dtype torch.uint32"),
        (([[1.0] * 4] * 3,), r"is of the type list, but a tensor float32\[3, 4\]"),
        ((1.5,), r"is 1.5, but a tensor float32\[3, 4\].*Give an array"),
        ((torch.ones(3, 4, device="meta"),), "cannot be read"),
    ],
)
def test_a_wrong_input_says_what_came_what_was_expected_and_what_to_do(linear, inputs, message):
    model, program = linear
    module = depute.load(program.buffer)
    with pytest.raises(depute.InputError, match=message):
        module.run(*inputs)
    x = torch.randn(3, 4)
    assert_close(module.run(x), model(x))


def test_an_unknown_method_lists_the_known(linear):
    with pytest.raises(depute.InputError, match='no method "decode".*"forward"'):
        depute.load(linear[1].buffer).run(method="decode")


def unaligned(x):
    return np.frombuffer(b"\0" + x.numpy().tobytes(), np.float32, offset=1).reshape(x.shape)


LAYOUTS = {
    "reversed": lambda x: x.flip(0, 1).numpy()[::-1, ::-1],
    "big-endian": lambda x: x.numpy().astype(">f4"),
    "unaligned": unaligned,
    "record field": lambda x: np.rec.fromarrays([x.numpy(), x.numpy() > 0])["f0"],
    "needs a gradient": lambda x: x.clone().requires_grad_(),
    "lazily negated": lambda x: torch._neg_view(-x),
    "at an offset": lambda x: torch.cat([x, x])[3:],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_right(linear, layout):
    model, program = linear
    x = torch.randn(3, 4)
    assert_close(depute.load(program.buffer).run(LAYOUTS[layout](x)), model(x))


def test_numpy_dtypes_go_by_their_meaning_and_not_their_size():
    x = torch.arange(-2, 3)
    module = depute.load(depute.export(Fn(lambda x: x * 3), (x,), partitioners=[]).buffer)
    for alias in (np.int64, np.longlong, ">i8"):
        assert_close(module.run(x.numpy().astype(alias)), x * 3)
    for other in ("uint64", "float64", "datetime64[s]", "object"):
        with pytest.raises(depute.InputError, match=other.removesuffix("[s]")):
            module.run(x.numpy().astype(other))


def test_an_input_that_ends_at_an_unreadable_page():
    import ctypes

    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + mmap.PAGESIZE), 1, 0) == 0
    x = np.frombuffer(memory, np.float32, 5, mmap.PAGESIZE - 20)
    x[:] = range(5)
    program = depute.export(Fn(lambda x: x.sigmoid() + x), (torch.ones(5),))
    assert program.report.partitions
    assert_close(depute.load(program.buffer).run(x), torch.arange(5.0).sigmoid() + torch.arange(5))


def test_outputs_belong_to_the_caller_and_out_is_filled(linear):
    model, program = linear
    module, x = depute.load(program.buffer), torch.randn(3, 4)
    first = module.run(x)
    out = np.zeros((2, 3), np.float32).T
    assert module.run(-x, out=[out])[0] is out
    assert_close([*first, out], (model(x), model(-x)))
    with pytest.raises(depute.InputError, match=r"out\[0\] is float64\[3, 2\].*float32\[3, 2\]"):
        module.run(x, out=[np.zeros((3, 2))])


@pytest.mark.parametrize("partitioners", BOTH, ids=str)
def test_outputs_that_are_inputs_weights_or_each_other(partitioners):
    def forward(self, x, unused):
        y = x.exp()
        return x, x.view(-1), y, y, y[1], self.weight, torch.arange(3)

    model = Fn(forward, weight=nn.Parameter(torch.randn(2)))
    runs = [(torch.randn(2, 3), torch.ones(1)) for _ in range(2)]
    assert_runs(model, *runs, partitioners=partitioners)


def test_bfloat16_comes_back_as_float32_and_takes_either():
    x = torch.randn(5).bfloat16()
    module = depute.load(depute.export(Fn(lambda x: x * 2), (x,)).buffer)
    assert module.meta().outputs[0].dtype == "bfloat16"
    for given in (x, x.float().numpy()):
        assert_close(module.run(given), (x * 2).float())


def test_meta_describes_a_method():
    shapes = ({0: torch.export.Dim("n", min=2, max=7)},)
    program = depute.export(nn.Linear(4, 2), (torch.randn(3, 4),), dynamic_shapes=shapes)
    meta = depute.load(program.buffer).meta("forward")
    assert (meta.inputs[0].min_shape, meta.inputs[0].shape) == ((2, 4), (7, 4))
    assert (meta.outputs[0].dtype, meta.outputs[0].shape) == ("float32", (7, 2))


@pytest.mark.parametrize("partitioners", BOTH, ids=str)
def test_threads_share_a_module_or_use_their_own(partitioners):
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 8, 3))
    inputs = [torch.randn(1, 3, 40, 40) for _ in range(6)]
    buffer = depute.export(model, (inputs[0],), partitioners=partitioners).buffer
    shared = depute.load(buffer)

    def work(index):
        module = shared if index % 2 else depute.load(buffer, threads=3)
        return [module.run(inputs[index]) for _ in range(10)]

    with ThreadPoolExecutor(6) as pool:
        for x, results in zip(inputs, pool.map(work, range(6)), strict=True):
            for result in results:
                assert_close(result, model(x))


def test_running_imports_no_torch_and_survives_a_fork(tmp_path):
    model = nn.Conv2d(3, 32, 3)
    depute.export(model, (torch.ones(1, 3, 64, 64),)).save(tmp_path / "model.pte")
    script = """if True:
        import os, sys, numpy, depute
        module, x = depute.load("model.pte"), numpy.ones((1, 3, 64, 64), "f")
        first = module.run(x)
        if not os.fork():
            os._exit(not numpy.array_equal(module.run(x), first))
        assert os.wait()[1] == 0
        assert not {"torch", "flatbuffers", "sympy"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=60)


def test_a_failed_run_names_the_op_and_the_line_and_leaves_the_module_usable():
    model = Fn(lambda table, index: table[index] + 1)
    table = torch.randn(4, 2)
    module = depute.load(depute.export(model, (table, torch.tensor([1]))).buffer)
    with pytest.raises(depute.InputError, match=r"(?s)aten::index.*4.*at test_calling.py:\d+"):
        module.run(table, torch.tensor([4]))
    assert_close(module.run(table, torch.tensor([-1])), table[[-1]] + 1)


def test_wrong_settings_are_refused(linear):
    buffer = linear[1].buffer
    with pytest.raises(depute.InputError, match="threads is 0"):
        depute.load(buffer, threads=0)
    with pytest.raises(depute.InputError, match='options for "xnpack"'):
        depute.load(buffer, options={"xnpack": {}})
    with pytest.raises(depute.Error, match="no_such_option"):
        depute.load(buffer, options={"xnnpack": {"no_such_option": 1}})
    with pytest.raises(depute.LoadError, match=r"Program, not a path or bytes.*\.buffer"):
        depute.load(linear[1])


def test_one_example_tensor_for_two_inputs():
    x, y = torch.randn(2, 3)
    assert_runs(Fn(torch.sub), (x, x), (x, y))
    captured = torch.export.export(Fn(torch.sub), (x, x))
    assert "one tensor is given for two inputs" in str(depute.export(captured).report)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, lambda x: x[::-1]])
@pytest.mark.parametrize("runtime", ["depute", "executorch"])
def test_any_nonzero_byte_is_true(wrap, runtime):
    model, example = Fn(lambda mask: mask.float() + mask.sum()), torch.ones(3, dtype=torch.bool)
    module = depute.load(depute.export(model, (example,), runtime=runtime).buffer)
    as_pillow_stores_it = np.array([255, 0, 255], np.uint8)
    assert module(wrap(as_pillow_stores_it.view(bool))).tolist() == [3, 2, 3]
    assert as_pillow_stores_it.tolist() == [255, 0, 255]


def test_a_dataclass_field_that_was_none_stays_none():
    model = Fn(lambda r: Result(r.logits + 1 if r.extra is None else r.logits * r.extra))
    module = depute.load(depute.export(model, (Result(x := torch.ones(2)),)).buffer)
    assert module(module(Result(x))).logits.tolist() == [3, 3] and module(Result(x)).extra is None
    with pytest.raises(depute.InputError, match="extra was None at export"):
        module(Result(x, x))


def test_fields_go_by_their_names():
    largest = dataclasses.make_dataclass("Largest", ["values"])
    torch.export.register_dataclass(largest)
    one, five = torch.ones(1), torch.full((1,), 5.0)
    module = depute.load(
        depute.export(Fn(lambda p: largest(p.x - p.y)), (Point(one, five),)).buffer
    )
    assert module(collections.namedtuple("Other", "y x")(one, five)).values.tolist() == [4]


def test_inputs_that_would_be_misread_are_refused():
    model = Fn(lambda x, text: x.add_(len(text)))
    module = depute.load(depute.export(model, (torch.ones(2), "a")).buffer)
    with pytest.raises(depute.InputError, match="null character"):
        module(torch.ones(2), "a\0bc")
    with pytest.raises(depute.InputError, match="negated or conjugated view"):
        module(torch.ones(2, dtype=torch.complex64).conj().imag, "a")
