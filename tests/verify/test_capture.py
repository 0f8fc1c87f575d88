"""The capture check refuses a graph that is not the model, and accepts one that is."""

import copy
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import depute
from depute.compiler.capture.snapshot import preserved
from tests.helpers import toy
from tests.helpers.common import Fn, assert_close

BATCH = ({0: Dim("batch", min=1, max=8)},)


def traced(value, otherwise=1):
    """Differs between tracing and eager PyTorch, as a wrong capture does."""
    return value if torch.compiler.is_exporting() else otherwise


class Centred(nn.Module):
    """Tracing cannot see its branch on a batch of one."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(32, 300)

    def forward(self, x):
        y = self.linear(x)
        return y if x.shape[0] == 1 else y - y.mean(0)


def refused(match="", stage="torch.export"):
    return pytest.raises(depute.AccuracyError, match=f'(?s)capture check.*"{stage}".*{match}')


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_in_any_dtype_and_with_a_model_that_cannot_be_copied(dtype):
    model = Centred().eval().to(dtype)
    model.lock = threading.Lock()
    with refused("min=2"):
        depute.export(model, (torch.randn(4, 32, dtype=dtype),), dynamic_shapes=BATCH)


def test_through_quantize():
    with refused("min=2"):
        depute.quantize(
            Centred().eval(),
            torch.randn(4, 32),
            quantizer="xnnpack:int8-dynamic",
            dynamic_shapes=BATCH,
        )


def test_when_the_backend_cannot_run():
    with toy.installed(slow=True), refused():
        depute.export(Fn(lambda x: x.exp() * traced(1.01)), torch.randn(8), partitioners=["toy"])


def test_a_size_of_one_in_only_one_dimension():
    model = Fn(lambda x: x * 2 if x.shape[0] == 1 and x.shape[1] > 1 else x * 3)
    shapes = (({0: Dim("rows", max=8), 1: Dim("columns", max=8)},),)
    with refused(r"\[1, 4\]"):
        depute.export(model, torch.randn(3, 4), dynamic_shapes=shapes)


def test_an_example_of_zeros_does_not_hide_a_fault():
    with refused("run 2"):
        depute.export(Fn(lambda x: x * traced(2)), torch.zeros(8))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_narrow_tensor_loosens_only_the_outputs_that_depend_on_it(dtype):
    model = Fn(lambda x: (x.to(dtype).exp(), x * traced(1.001)))
    with refused("output 1"):
        depute.export(model, torch.randn(300))
    with refused("output 0"):
        depute.export(Fn(lambda x: x.to(dtype).exp() * traced(1.05)), torch.randn(300))


HUGE_VALUES = {
    "a mask": lambda x, k: (x * k).masked_fill(torch.arange(64) > 47, -1e9),
    "mostly a mask": lambda x, k: (x * k).masked_fill(torch.arange(64) > 1, -1e9),
    "an added mask": lambda x, k: x * k - 1e4 * (torch.arange(64) > 5),
    "boxes": lambda x, k: torch.cat([x[:4].sigmoid() * 640, (x[4:] * k).sigmoid()]),
    "flat boxes": lambda x, k: torch.cat([x[:4].sigmoid() * 4000, (x[4:] * k).sigmoid()]).flatten(),
    "one outlier": lambda x, k: torch.cat([x.flatten() * k, x.new_full((1,), 1e7)]),
}


@pytest.mark.parametrize("function", HUGE_VALUES.values(), ids=HUGE_VALUES)
def test_huge_values_do_not_hide_the_others(function):
    x = torch.randn(5, 64)
    depute.export(Fn(lambda x: function(x, 1)), x)
    with refused():
        depute.export(Fn(lambda x: function(x, traced(1.1))), x)


RIGHT_MODELS = {
    "16-bit audio": lambda m, x: (m.f(x).tanh() * 32767).short(),
    "8-bit pixels": lambda m, x: (m.f(x).sigmoid() * 255).round().to(torch.uint8),
    "rounded floats": lambda m, x: (m.f(x) * 1000).round() / 1000,
    "a threshold": lambda m, x: (m.f(x) * 1e3).frac() > 0.5,
    "near ties": lambda m, x: (m.f(x) * 1e-5 + 1).argmax(1),
    "large values": lambda m, x: (m.f(x) * 1e4).flatten(),
    "a power spectrum": lambda m, x: torch.fft.rfft(m.f(x) + 100).abs().square(),
    "box corners": lambda m, x: (y := m.f(x).sigmoid() * 640) - y.roll(1, 2),
}


@pytest.mark.parametrize("function", RIGHT_MODELS.values(), ids=RIGHT_MODELS)
def test_rounding_is_no_reason_to_refuse(function):
    model = Fn(function, f=nn.Sequential(nn.Conv1d(16, 4, 7), nn.BatchNorm1d(4))).eval()
    assert depute.export(model, torch.randn(1, 16, 8198)).report.lowering


@pytest.mark.parametrize(("scale", "off"), [(32767, 2), (100, 1)])
def test_an_integer_may_be_one_off_and_only_near_a_boundary(scale, off):
    with refused():
        depute.export(Fn(lambda x: (x.tanh() * scale).int() + traced(off, 0)), torch.randn(500))


def test_the_fast_path_of_an_encoder_is_not_the_reference():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), 2)
    model = Fn(lambda m, x, pad: m.encoder(x, src_key_padding_mask=pad), encoder=encoder).eval()
    inputs = torch.randn(2, 6, 16), torch.arange(6) >= torch.tensor([[6], [4]])
    assert_close(depute.load(depute.export(model, inputs).buffer).run(*inputs), model(*inputs))
    assert torch.backends.mha.get_fastpath_enabled()


def count(m, x):
    m.calls += 1
    return x * m.calls


def warm_up(m, x):
    m.calls += 1
    return x * (1 if m.calls < 100 else 2)


def every_third(m, x):
    m.memory["calls"] = m.memory.get("calls", 0) + 1
    return x * (1 + (m.memory["calls"] % 3 == 0))


def difference(m, x):
    before, m.helper.last = m.helper.last, x
    return x if before is None else x + (x - before)


def first_input(m, x):
    return x - m.memory.setdefault("first", x)


def in_an_array(m, x):
    m.array += 1
    return x * float(m.array[0])


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (count, "calls"),
        (warm_up, "calls"),
        (every_third, "memory.calls"),
        (difference, "helper.last"),
        (first_input, "memory.first"),
        (in_an_array, "array"),
    ],
)
def test_state_in_a_plain_attribute_is_refused_by_name(function, name):
    state = {"calls": 0, "memory": {}, "helper": types.SimpleNamespace(last=None)}
    model = Fn(function, **copy.deepcopy(state), array=np.zeros(1))
    with refused(f'Python attribute "{name}".*register_buffer'):
        depute.export(model, torch.randn(8))
    assert {key: getattr(model, key) for key in state} == state and not model.array.any()


def test_state_in_a_closure_is_refused():
    calls = []
    with refused("closure"):
        depute.export(Fn(lambda x: x * (1 + (len(calls.append(0) or calls) > 2))), torch.randn(8))


def test_an_attribute_that_does_not_change_the_answer_is_accepted():
    def forward(m, x):
        m.calls += 1
        if m.table is None:
            m.table = torch.arange(8.0)
        return m.total.add_(x) + m.table

    model = Fn(forward, calls=0, table=None, total=torch.zeros(8))
    depute.export(model, torch.randn(8))
    assert (model.calls, model.table) == (0, None) and not model.total.any()


class DropPath(nn.Module):
    def forward(self, x):
        return x * (torch.rand(len(x), 1, 1) > 0.1) if self.training else x


TRAINING = {
    "dropout": nn.Dropout,
    "channel dropout": lambda: nn.Dropout1d(inplace=True),
    "batch norm": lambda: nn.BatchNorm1d(4),
    "recurrent dropout": lambda: nn.GRU(8, 8, 2, dropout=0.1),
    "attention dropout": lambda: nn.TransformerEncoderLayer(8, 2, 8),
    "stochastic depth": DropPath,
}


@pytest.mark.parametrize("build", TRAINING.values(), ids=TRAINING)
def test_training_mode_is_refused(build):
    model, x = nn.Sequential(nn.Linear(8, 8), build()), torch.randn(2, 4, 8)
    with pytest.raises(depute.ExportError, match=r"training mode.*model.eval\(\)"):
        depute.export(model, x)
    assert all(module.training for module in model.modules())
    depute.export(model.eval(), x)


def test_training_mode_on_every_route():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout()), (torch.randn(2, 8),)
    program, allowed = torch.export.export(model, x), {"allow_training_mode": True}
    for route in (
        lambda **asked: depute.export(model, x, **asked),
        lambda **asked: depute.export(program, **asked),
        lambda **asked: depute.export(program.module(), x, **asked),
        lambda **asked: depute.export(
            depute.quantize(model, x, quantizer="xnnpack:8da4w", **asked)
        ),
        lambda **asked: depute.to_edge(program, None, depute.EdgeCompileConfig(**asked)),
    ):
        with pytest.raises(depute.ExportError, match="training mode.*allow_training_mode"):
            route()
        route(**allowed)


def test_what_eval_mode_would_do_too_is_accepted():
    x = torch.randn(2, 4, 8)
    depute.export(nn.Sequential(nn.Dropout(0), nn.BatchNorm1d(4, track_running_stats=False)), x)
    report = depute.export(Fn(lambda x: F.dropout(x, 0.5, training=True)), x).report
    assert "random" in report.unchecked["output 0 of forward"]


def test_exports_from_two_threads():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU()).eval(), torch.randn(1, 8)

    def export(turn):
        given = depute.quantize(model, x, quantizer="xnnpack:int8-weights") if turn % 2 else model
        return depute.export(given, x).buffer

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(export, range(6))) == [export(0), export(1)] * 3


def test_a_value_that_was_nan_is_restored():
    model = nn.Module()
    model.best = torch.full((1,), torch.nan)
    with preserved([model]):
        model.best.fill_(1)
    assert model.best.isnan().all()
