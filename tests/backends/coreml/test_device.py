"""The code for a Mac, through coremltools' real Python classes over a mock of its native module.

The mock keeps the limits of that module's source: which dtypes it takes, and writable arrays.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import depute
from depute_coreml import compute_plan, mil, plugin
from depute_coreml.stand_in import StandIn
from tests.backends.coreml.support import export
from tests.helpers.common import Fn

ct = mil.ct


def taken(array):
    assert array.dtype in (np.int32, np.float32, np.float64) and array.flags.writeable
    return array


class State(dict):
    def read_state(self, name):
        return self[name].astype(np.float32)

    def write_state(self, name, value):
        self[name] = taken(value).copy()


@pytest.fixture
def mac(monkeypatch, tmp_path):
    from coremltools.models import _compiled_model, compute_device, compute_plan

    log = []

    class Proxy:
        def __init__(self, path, units, function, hints, asset):
            log.append(units)
            model = ct.models.MLModel(str(Path(path, "source.mlpackage")), skip_model_load=True)
            spec = model.get_spec()
            inputs, outputs = (
                [x.name for x in own] for own in (spec.description.input, spec.description.output)
            )
            package = SimpleNamespace(spec=spec, inputs=inputs, outputs=outputs, weights=b"")
            self.engine = StandIn(
                package, SimpleNamespace(event=lambda *_: contextlib.nullcontext())
            )

        @staticmethod
        def compileModel(source):
            log.append("compile")
            folder = tempfile.mkdtemp(dir=tmp_path)
            shutil.copytree(source, Path(folder, "source.mlpackage"))
            return folder

        def newState(self):
            return State()

        def predict(self, data, state):
            for name, value in state.items():
                self.engine.write_state(name, value)
            results = self.engine.predict({name: taken(x) for name, x in data.items()})
            state.update({name: self.engine.read_state(name) for name in state})
            return results

        @staticmethod
        def get_compute_plan(path, units):
            assert Path(path).is_dir() and units == "CPU_AND_NE"
            engine = object.__new__(compute_device.MLNeuralEngineComputeDevice)
            usage = compute_plan.MLComputePlanDeviceUsage(engine, [engine])
            ops = [
                compute_plan.MLModelStructureProgramOperation(
                    {},
                    kind,
                    [compute_plan.MLModelStructureProgramNamedValueType(name, None)],
                    [],
                    own,
                )
                for name, kind, own in (("const0", "const", None), ("add_1", "ios18.add", usage))
            ]
            block = compute_plan.MLModelStructureProgramBlock([], ops, [])
            main = compute_plan.MLModelStructureProgramFunction([], block)
            program = compute_plan.MLModelStructureProgram({"main": main})
            plan = object.__new__(compute_plan.MLComputePlan)
            plan.__proxy__ = SimpleNamespace(
                model_structure=compute_plan.MLModelStructure(None, program, None),
                get_compute_device_usage_for_mlprogram_operation=lambda op: op.__proxy__,
            )
            return plan

    for module in (_compiled_model, compute_plan):
        monkeypatch.setattr(module, "_MLModelProxy", Proxy)
    for module in (_compiled_model, ct.models.utils):
        monkeypatch.setattr(module, "_macos_version", lambda: (15, 0))
    native = SimpleNamespace(_MLModelProxy=Proxy)
    monkeypatch.setitem(sys.modules, "coremltools.libcoremlpython", native)
    monkeypatch.setattr(plugin, "has_core_ml", lambda: True)
    return log


@pytest.fixture(scope="module")
def program():
    total = torch.tensor([1.0, 2.0])
    method = torch.export.export(Fn(lambda s, x: s.total.add_(x) * 2, total=total), (total + 1,))
    return export({"forward": method, "again": method}, (), compute_units="cpu_and_ne")


def test_it_compiles_once_and_keeps_state_across_methods(program, mac, tmp_path):
    options, x = {"cache": str(tmp_path / "cache")}, torch.ones(2)
    module = depute.load(program.buffer, options={"coreml": options})
    answers = [module.run(x, method=name)[0].tolist() for name in ("forward", "again", "forward")]
    assert answers == [[4, 6], [6, 8], [8, 10]]
    module.reset()
    assert module(x).tolist() == [4, 6]
    other = depute.load(program.buffer, options={"coreml": options | {"compute_units": "cpu_only"}})
    assert other(x).tolist() == [4, 6]
    assert mac.count("compile") == 1 and (mac[1], mac[-1]) == ("CPU_AND_NE", "CPU_ONLY")
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".mlmodelc"]


def test_the_compute_plan(program, mac, tmp_path):
    plan = compute_plan(program, cache=str(tmp_path))
    assert ("forward", "add_1", "ios18.add", "neural_engine") in plan and len(plan) == 2


def test_there_is_no_plan_without_a_mac(program, monkeypatch):
    monkeypatch.setattr(plugin, "has_core_ml", lambda: False)
    with pytest.raises(depute.BackendError, match="needs a Mac"):
        compute_plan(program)
