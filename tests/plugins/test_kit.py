"""Whole runs of the conformance kit: its outcomes, its output and its scripts."""

import importlib
import json
import os
import pty
import subprocess
import sys

import pytest
import torch

import depute
from depute.cli.main import main
from depute.plugins import conformance
from depute.plugins.conformance.cases import all_cases
from tests.plugins.test_faults import parts


def run_script(path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_a_crash_a_hang_or_an_exit_fails_one_case(toy, register, tmp_path):
    name = register(toy, **parts(backend="Fatal"))
    only = ["add/3", "linear/3", "mul/3", "relu/4", "model/shared-weight/fp16"]
    results = conformance.run(name, only=only, timeout=8)
    crash, after_crash, hang, leaving, last = results.cases
    assert [case.name for case in results.cases] == only
    assert results.failed == [crash, hang, leaving] and not results.ok
    assert "crashed with signal 11" in crash.reason
    assert "hung" in hang.reason
    assert "exited with status 7" in leaving.reason
    assert (after_crash.outcome, last.outcome) == ("passed", "declined")
    (tmp_path / "crash.py").write_text(crash.script)
    assert run_script(tmp_path / "crash.py").returncode == -11


def test_the_worker_does_not_fork_beside_a_gpu(toy, register, tmp_path, monkeypatch):
    """CUDA does not work in a forked child. Here, such a child exits."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, torch\n"
        "torch.accelerator.is_available = lambda: True\n"
        "os.register_at_fork(after_in_child=lambda: os._exit(9))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    results = conformance.run(register(toy, **parts(backend="Fatal")), only=["add/3", "linear/3"])
    crash, after_crash = results.cases
    assert "crashed with signal 11" in crash.reason and after_crash.outcome == "passed"


@pytest.mark.slow
def test_json_and_the_scripts_of_failures(toy, register, tmp_path, capsys):
    name = register(toy, **parts(backend="DropsNan"))
    words = ["conformance", name, "-k", "relu", "-k", "mul/3", "--json", "--scripts", str(tmp_path)]
    assert main(words) == 1
    told = json.loads(capsys.readouterr().out)
    assert (told["passed"], told["declined"], told["failed"]) == (5, 4, 1)
    assert told["ops"] == ["aten.mul"]
    (failure,) = (case for case in told["cases"] if case["outcome"] == "failed")
    (script,) = tmp_path.iterdir()
    assert script.name == "relu-2.py" and len(failure["script"].splitlines()) < 25
    assert f"Failure: {failure['reason']}" in run_script(script).stderr


@pytest.mark.slow
def test_declining_everything_is_no_pass(toy, register, capsys):
    name = register(toy, **parts(partitioner="DeclinesAll"))
    assert main(["conformance", name, "-k", "add/1", "-k", "rule/light-entry-point"]) == 1
    said = capsys.readouterr().out
    assert "0 passed, 5 declined, 0 failed" in said and "not today" in said


def test_an_absent_backend_is_an_outcome_of_its_own(toy, register, capsys):
    assert main(["conformance", register(toy, **parts(backend="Unplugged")), "--json"]) == 3
    told = json.loads(capsys.readouterr().out)
    assert "there is no device" in told["absent"]
    assert (told["ok"], told["passed"], told["declined"], told["failed"]) == (False, 0, 0, 0)


def test_a_partitioner_a_quantizer_and_the_op_table(toy, register):
    register(toy, quantizer=None)
    partitioner = toy.load("partitioner")(skip_ops=["mul"])
    only = ["mul/1", "linear/1", "linear/7"]
    results = conformance.run(partitioner, quantizer=toy.load("quantizer")(), only=only)
    assert results.ok and results.ops == ["aten.linear"]
    assert "skip_ops" in results.declined[-2].reason
    assert results.op_table().splitlines()[2:] == [
        "| `aten.linear` | 3 of 5 | static, dynamic, quantized | it takes only tensors of "
        "torch.float32, not [bfloat16[3, 8], bfloat16[4, 8], bfloat16[4]] |"
    ]


def test_an_entry_point_that_imports_torch(toy, register, tmp_path, monkeypatch):
    (tmp_path / "heavy.py").write_text("import torch\nfrom depute_toy import depute_backend\n")
    (info := tmp_path / "depute_toy-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: depute-toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[depute]\ntoy = heavy\n")
    register(toy)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(conformance.Failure, match="importing heavy imports torch"):
        conformance.check_rule("toy", "rule/light-entry-point")


@pytest.mark.slow
def test_progress_shows_on_a_terminal():
    ours, terminal = pty.openpty()
    words = ["depute", "conformance", "xnnpack", "-k", "relu/1"]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=terminal, text=True)
    os.close(terminal)
    assert b"2/4 relu/1/dynamic" in os.read(ours, 4096)
    os.close(ours)
    assert done.returncode == 0 and "\x1b" not in done.stdout


def test_a_users_mistakes(toy, register):
    register(toy)

    class Local(toy.load("partitioner")):
        pass

    with pytest.raises(depute.BackendError, match='provides the backend "nothing"'):
        conformance.run("nothing")
    with pytest.raises(depute.InputError, match='no case matches "cnov2d"'):
        conformance.run("toy", only="cnov2d")
    with pytest.raises(depute.InputError, match="cannot be pickled"):
        conformance.run(Local())
    with pytest.raises(depute.InputError, match="timeout"):
        conformance.run("toy", timeout=0)
    with pytest.raises(depute.InputError, match="tuples of inputs"):
        conformance.check("toy", torch.nn.ReLU(), (torch.ones(2),))
    with pytest.raises(depute.InputError, match="there is no rule"):
        conformance.check_rule("toy", "rule/nothing")


@pytest.mark.parametrize(
    "only", [["rule", "model/mlp", "add/1"], pytest.param([], marks=pytest.mark.slow)]
)
def test_a_plugin_that_was_built_on_the_first_releases_header(ctoy, register, only):
    results = conformance.run(register(ctoy()), only=only)
    assert results.ok, str(results)
    assert "aten.add" in results.ops


def test_every_case_is_a_valid_model_of_a_real_op():
    cases = all_cases().values()
    assert len({case.op for case in cases if case.op}) > 190
    for case in cases:
        model, runs, _ = case.build()
        assert not case.op or hasattr(torch.ops.aten, case.op.removeprefix("aten.")), case.name
        for inputs in runs:
            assert model(*inputs) is not None


@pytest.mark.slow
def test_a_backend_that_is_always_right_passes_every_case(register):
    results = conformance.run(register(importlib.import_module("tests.plugins.oracle").INFO))
    assert results.ok, str(results)
    assert results.ops == sorted({case.op for case in all_cases().values() if case.op})
    assert {case.name for case in results.declined if "/quantized" not in case.name} == {
        "rule/light-entry-point",
        "rule/state-resets",
    }
    assert len({case.op for case in results.passed if "/quantized" in case.name}) > 150
