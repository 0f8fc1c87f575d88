"""`compute_plan`, through coremltools' real Python classes over a mock of its native module."""

import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import depute
from depute_coreml import compute_plan, mil, plugin
from tests.backends.coreml.support import export
from tests.helpers.common import Fn

ct = mil.ct


@pytest.fixture
def mac(monkeypatch, tmp_path):
    from coremltools.models import _compiled_model, compute_device, compute_plan

    log = []

    class Proxy:
        @staticmethod
        def compileModel(source):
            log.append("compile")
            folder = tempfile.mkdtemp(dir=tmp_path)
            shutil.copytree(source, Path(folder, "source.mlpackage"))
            return folder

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


def test_the_compute_plan(program, mac, tmp_path):
    plan = compute_plan(program, cache=str(tmp_path))
    assert ("forward", "add_1", "ios18.add", "neural_engine") in plan and len(plan) == 2
    assert mac == ["compile"]


def test_there_is_no_plan_without_a_mac(program, monkeypatch):
    monkeypatch.setattr(plugin, "has_core_ml", lambda: False)
    with pytest.raises(depute.BackendError, match="needs a Mac"):
        compute_plan(program)
