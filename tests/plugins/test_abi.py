"""What a run-time half can do: in C, and the same in Python."""

import gc
import logging

import numpy as np
import pytest
import torch

import depute
from tests.helpers.common import Fn
from tests.plugins import probe

X = torch.tensor([1.0, 2.0, 3.0, 4.0])
WEIGHT = torch.tensor([0.5, -1.0, 2.0, 8.0])
SCALE = Fn(lambda self, x: x * self.weight, weight=WEIGHT)
DYNAMIC = {"dynamic_shapes": [({0: torch.export.Dim("n", min=1, max=8)},)]}


@pytest.fixture(scope="module")
def library(compile_plugin):
    return compile_plugin(probe.SOURCE)


@pytest.fixture
def native(register, library):
    register(probe.INFO, library=library)


@pytest.fixture(params=["C", "Python"])
def either(request, register, library):
    half = {"library": library} if request.param == "C" else {"backend": probe.ProbeBackend}
    register(probe.INFO, **half)


def export(model, **settings):
    model = model if isinstance(model, (torch.nn.Module, dict)) else Fn(model)
    return depute.export(model, (X,), partitioners=["probe"], check=False, **settings)


def run(program, x=X, **settings):
    return depute.load(program.buffer, **settings).run(x)[0].tolist()


def test_named_data(either):
    assert run(export(SCALE)) == SCALE(X).tolist()


def test_named_data_from_a_weights_file(either, tmp_path):
    export(SCALE).save(tmp_path / "a.pte", weights=tmp_path / "a.ptd")
    assert WEIGHT.numpy().tobytes() not in (tmp_path / "a.pte").read_bytes()
    (result,) = depute.load(tmp_path / "a.pte", weights=tmp_path / "a.ptd").run(X)
    assert result.tolist() == SCALE(X).tolist()
    with pytest.raises(depute.Error, match="weights"):
        depute.load(tmp_path / "a.pte")


def test_options(either):
    program = export(SCALE)
    assert run(program, options={"probe": {"gain": 3}}) == (SCALE(X) * 3).tolist()
    with pytest.raises(depute.InputError, match='"probe": its only option is gain'):
        run(program, options={"probe": {"gian": 3}})


def test_a_failure_keeps_its_message_and_the_module_goes_on(either):
    module = depute.load(export({"forward": SCALE, "burn": Fn(torch.sin)}).buffer)
    with pytest.raises(depute.BackendError, match=r'burn.*"probe".*the device caught fire'):
        module.run(X, method="burn")
    assert module.run(X)[0].tolist() == SCALE(X).tolist()


def test_a_failure_without_a_message_names_the_backend(native):
    with pytest.raises(depute.BackendError, match=r'"probe": \w'):
        run(export(torch.log))


def test_an_unavailable_backend_says_why(either, monkeypatch):
    program = export(SCALE)
    monkeypatch.setenv("PROBE_UNPLUGGED", "1")
    with pytest.raises(depute.BackendError, match=r'"probe".*cannot run here.*is unplugged'):
        run(program)


def test_logging_and_the_order_of_calls(either, caplog):
    program = export({"first": SCALE, "second": SCALE})
    gc.collect()  # Earlier tests' modules would log too.
    with caplog.at_level(logging.INFO, "depute"):
        module = depute.load(program.buffer, threads=3)
        del module
        gc.collect()
    assert [(r.levelname, r.message) for r in caplog.records if r.message != "close"] == [
        ("WARNING", "open with 3 threads"),
        ("INFO", "init scale in first for chip=p1"),
        ("INFO", "init scale in second for chip=p1"),
        ("INFO", "destroy"),
        ("INFO", "destroy"),
    ]


def test_the_session_closes_last(native, caplog):
    program = export(SCALE)
    with caplog.at_level(logging.INFO, "depute"):
        run(program)
    assert caplog.messages[-2:] == ["destroy", "close"]


def test_events(either):
    module = depute.load(export(SCALE).buffer)
    module.run(X)
    module._native.record(True)
    module.run(X)
    inner, call = module._native.record(False)
    assert inner[:2] == ("scaling", 7)
    assert call[2] <= inner[2] <= inner[3] <= call[3]


def test_dynamic_output_shapes(either):
    module = depute.load(export(lambda x: x.repeat(2), **DYNAMIC).buffer)
    for size in (4, 8, 1, 5):
        x = torch.arange(float(size))
        assert module.run(x)[0].tolist() == x.repeat(2).tolist()


@pytest.mark.parametrize("settings", [{}, DYNAMIC], ids=["static", "dynamic"])
def test_an_output_cannot_outgrow_its_plan(either, settings):
    with pytest.raises(depute.Error, match=r'"probe".*\[4000\], but the file plans for'):
        run(export(torch.cos, **settings))


def test_held_state_is_shared_by_methods_and_resets(either):
    total = torch.ones(4)
    methods = {
        "forward": Fn(lambda self, x: self.total.add_(x).clone(), total=total),
        "peek": Fn(lambda self, x: self.total + x, total=total),
    }
    program = export(methods)
    assert not program.report.fallbacks
    module, other = depute.load(program.buffer), depute.load(program.buffer)
    for _ in range(2):
        assert module.run(X)[0].tolist() == (1 + X).tolist()
        assert module.run(X)[0].tolist() == (1 + 2 * X).tolist()
        for _ in range(2):
            assert module.run(X, method="peek")[0].tolist() == (1 + 3 * X).tolist()
        assert other.run(X, method="peek")[0].tolist() == (1 + X).tolist()
        module.reset()


def test_extra_kernels(either):
    program = export(lambda x: probe.multiple(x, 3), **DYNAMIC)
    assert run(program, X[:3]) == [3, 6, 9]


def test_the_thread_pool(native):
    program = export(torch.tan)
    assert set(run(program, threads=1)) == {0}
    assert set(run(program, threads=2)) == {0, 1}


def test_memory_that_cannot_be_had_is_null(native):
    with pytest.raises(depute.BackendError, match="it got no memory"):
        run(export(torch.exp))


def test_a_context_works_only_during_a_call(register):
    contexts = []

    class Keeping(probe.ProbeBackend):
        def init(self, blob, compile_specs, context):
            contexts.append(context)
            return super().init(blob, compile_specs, context)

    register(probe.INFO, backend=Keeping)
    run(export(SCALE))
    with pytest.raises(depute.BackendError, match="only while the runtime is calling"):
        contexts[0].named_data("probe.weight")


@pytest.mark.parametrize(
    "result, message",
    [([np.zeros(4)], "dtype float64"), ([None], "is None"), ([], "gave 0 outputs, not 1")],
)
def test_a_python_backends_outputs_are_checked(register, result, message):
    class Careless(probe.ProbeBackend):
        def execute(self, handle, inputs, outputs):
            outputs[:] = result

    register(probe.INFO, backend=Careless)
    with pytest.raises(depute.BackendError, match=f'"probe".*{message}'):
        run(export(SCALE))


def test_a_plugin_built_against_shorter_structs_keeps_working(register, compile_plugin):
    # The fields past its struct_size hold wild pointers, so reading one would crash.
    register(probe.INFO, library=compile_plugin(probe.SOURCE, "-DSHORT"))
    module = depute.load(export(SCALE).buffer)
    module.reset()
    assert module.run(X)[0].tolist() == SCALE(X).tolist()
    with pytest.raises(depute.Error, match=r"probe::multiple\.out"):
        run(export(lambda x: probe.multiple(x, 3)))


def test_a_plugin_of_a_later_minor_version_works(register, compile_plugin):
    register(probe.INFO, library=compile_plugin(probe.SOURCE, "-DLONG"))
    assert run(export(SCALE), options={"probe": {"gain": 2}}) == (SCALE(X) * 2).tolist()


@pytest.mark.parametrize(
    "flag, message",
    [
        ("-DMAJOR=2", 'the plugin "probe" was built for version 2 .* has version 1'),
        ("-DMAJOR=0", 'the plugin "probe" was built for version 0 .* has version 1'),
        ("-DINCOMPLETE", 'the plugin "probe" lacks a required field'),
    ],
)
def test_a_plugin_that_does_not_fit_is_refused_by_name(register, compile_plugin, flag, message):
    register(probe.INFO, library=compile_plugin(probe.SOURCE, flag))
    with pytest.raises(depute.BackendError, match=message):
        run(export(SCALE))
