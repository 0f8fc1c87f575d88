"""What the runtime gives a backend that is written in Python."""

import stat
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import depute
from depute import plugins
from tests.helpers.common import Fn, assert_close, at_page_start

X = np.float32([[-1, 2, -3, 4]])


@pytest.fixture
def load(toy, register):
    """Loads a ReLU on a backend that calls `execute(context, inputs, outputs)`."""

    def load(execute, keeps_arrays=False, **settings):
        members = {
            "init": lambda self, blob, specs, context: context,
            "execute": staticmethod(execute),
            "keeps_arrays": keeps_arrays,
        }
        name = register(toy, backend=type("Backend", (plugins.Backend,), members))
        program = depute.export(
            Fn(torch.relu), (torch.tensor(X),), partitioners=[name], check=False
        )
        return depute.load(program.buffer, **settings)

    return load


def relu(context, inputs, outputs):
    np.maximum(inputs[0], 0, out=outputs[0])


def test_an_input_is_a_read_only_view_of_the_callers_array(load):
    seen = []

    def execute(context, inputs, outputs):
        seen.append((inputs[0].ctypes.data, inputs[0].flags.writeable))
        relu(context, inputs, outputs)

    frame = at_page_start(X)
    assert_close(load(execute).run(frame), torch.tensor(X).relu())
    assert seen == [(frame.ctypes.data, False)]


def test_keeping_a_view_is_an_error_that_names_the_remedy(load):
    kept = []

    def execute(context, inputs, outputs):
        kept.append(inputs[0][0])
        relu(context, inputs, outputs)

    with pytest.raises(depute.BackendError, match="keeps_arrays"):
        load(execute).run(X.copy())
    assert kept[0].tolist() == X[0].tolist()


def test_a_backend_that_keeps_arrays_gets_copies(load):
    kept = []

    def execute(context, inputs, outputs):
        kept.append(inputs[0])
        outputs[0] = np.maximum(inputs[0], 0, out=inputs[0])

    module, x = load(execute, keeps_arrays=True), X.copy()
    module.run(x), module.run(-x)
    assert [array.tolist() for array in kept] == [[[0, 2, 0, 4]], [[1, 0, 3, 0]]]
    assert (x == X).all()


def test_a_backend_sees_that_its_run_was_cancelled(load):
    running = threading.Event()

    def execute(context, inputs, outputs):
        if not running.is_set():
            running.set()
            while not context.cancelled:
                pass
        relu(context, inputs, outputs)

    module = load(execute)
    first, second = module.start(X), module.start(X)
    assert running.wait(60)
    module.cancel()
    assert [type(run.exception(60)) for run in (first, second)] == [depute.Cancelled] * 2
    assert_close(module.run(X), torch.tensor(X).relu())


def test_the_sdks_own_layer_times_reach_the_profile(load):
    def execute(context, inputs, outputs):
        start = context.now_ns()
        while context.now_ns() < start + 300_000:
            relu(context, inputs, outputs)
        context.add_event("the layer", start, start + 250_000)

    module = load(execute)
    module._native.record(True)
    module.run(X)
    name, _, start, end, *_ = module._native.record(False)[0]
    assert (name, end - start) == ("the layer", 250_000)


@pytest.mark.parametrize("given", ["default", "folder", "none"])
def test_each_backend_has_a_private_cache_folder(load, given, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPUTE_CACHE", str(tmp_path / "default"))
    cache = {"default": True, "folder": tmp_path / "folder", "none": False}[given]
    folders = []
    load(lambda context, *_: folders.append(context.cache_folder), cache=cache).run(X)
    assert folders == [None if given == "none" else str(tmp_path / given / "toy")]
    assert given == "none" or stat.S_IMODE(Path(folders[0]).stat().st_mode) == 0o700
