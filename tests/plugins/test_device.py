"""Conformance with no Python: --save, `depute-run --verify FOLDER`, --read, --adb and --ssh."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from depute import BackendError, _native
from depute.cli.main import main
from depute.plugins import conformance, find, register, unregister

CASES = ["add/1", "linear/1/quantized", "model/mlp/quantized", "mul/1", "relu/2", "sin/1"]
OPS = ["add", "linear", "mul", "relu"]
ADD, MUL = "out[i] = x[i] + y[i];", "out[i] = x[i] * y[i];"
# A stand-in for adb or ssh. It records its arguments, and runs the last one as a device's shell.
RUNNER = shutil.which("depute-run"), Path(_native.__file__).parent / "lib/libdepute.so"
RECORDER = """#!/bin/sh
printf '%s\\n' "$@" > "$0.log"
for last; do :; done
PATH=/usr/bin:/bin TMPDIR="$(dirname "$0")/device" exec sh -c "$last"
"""


@pytest.fixture(scope="module")
def saved(scaffolds, tmp_path_factory):
    """The cases of the native scaffold, whose library is not even built at this point."""
    import depute_ctoy

    register(depute_ctoy.depute_backend())
    folder = tmp_path_factory.mktemp("saved")
    try:
        only = [word for name in CASES for word in ("-k", name)]
        assert main(["conformance", "ctoy", *only, "--save", str(folder)]) == 0
    finally:
        unregister("ctoy")
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "the cases")


def outcomes(folder, library, *more):
    plugin = ["--plugin", library] if library else []
    done = subprocess.run(["depute-run", "--verify", folder, *plugin, *more], capture_output=True)
    results = conformance.read(folder)
    return done.returncode, {case.name: case for case in results.cases}, results


def test_a_backend_that_is_right(folder, ctoy, capsys):
    status, cases, results = outcomes(folder, ctoy().library)
    assert status == 0 and results.ok and results.ops == [f"aten.{op}" for op in OPS]
    assert cases["sin/1"].outcome == cases["add/1/fp16"].outcome == "declined"
    assert cases["model/mlp/quantized"].outcome == "passed"
    assert main(["conformance", "ctoy", "--read", str(folder)]) == 0
    assert f"{len(results.passed)} passed" in capsys.readouterr().out
    assert main(["conformance", "xnnpack", "--read", str(folder)]) != 0


def test_a_crash_a_hang_and_wrong_answers_each_fail_one_case(folder, ctoy):
    faulty = ctoy(
        (ADD, "*(volatile int*)0 = 1;"),
        (MUL, "for (;;) *(volatile float*)out = 1;"),
        ("x[i] < 0 ? 0 : x[i]", "x[i] > 0 ? x[i] : 0"),
        ("[i] - zero_point) * op->scale", "[i] - zero_point + 2) * op->scale"),
    )
    status, cases, results = outcomes(folder, faulty.library, "--timeout", "1")
    assert status == 1 and not results.ok
    assert "crashed with signal 11" in cases["add/1"].reason and "hung" in cases["mul/1"].reason
    for name in ("relu/2", "linear/1/quantized", "model/mlp/quantized"):
        assert cases[name].outcome == "failed" and "was expected" in cases[name].reason
        assert "conformance.check(" in cases[name].script


def test_one_step_of_error_is_within_a_saved_limit(folder, ctoy):
    last = "(i == 0 && op->count == 27)"  # one element of the result of linear/1
    off = ctoy(("[i] - zero_point) * op->scale", f"[i] - zero_point + {last}) * op->scale"))
    assert outcomes(folder, off.library)[1]["linear/1/quantized"].outcome == "passed"


def test_a_device_without_the_backend(folder):
    *_, results = outcomes(folder, None)
    assert "Ctoy" in results.absent and not results.ok


def test_a_case_that_the_device_lacks_a_feature_for_is_declined(folder, ctoy):
    outcomes(folder, ctoy().library)
    first, *rest = (folder / "results.txt").read_text().splitlines()
    lines = [first.split("\t")[0] + "\tabsent\tno 16-bit storage", *rest]
    (folder / "results.txt").write_text("\n".join(lines))
    results = conformance.read(folder)
    assert results.ok and any("no 16-bit storage" in case.reason for case in results.declined)


def test_a_run_that_was_cut_short_fails_the_rest(folder, ctoy):
    outcomes(folder, ctoy().library)
    first, *rest = (folder / "results.txt").read_text().splitlines()
    (folder / "results.txt").write_text(f"{first}\r\n")
    assert len(conformance.read(folder).failed) == len(rest)


@pytest.mark.parametrize("host", [None, "-my phone"])
def test_the_round_trip(folder, ctoy, tmp_path, monkeypatch, host):
    (tmp_path / "device").mkdir()
    (tool := tmp_path / ("ssh" if host else "adb")).write_text(RECORDER)
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    push = [*RUNNER, ctoy().library]
    assert conformance.run_on_device(folder, ssh=host, push=push).ops == [f"aten.{x}" for x in OPS]
    words = tool.with_suffix(".log").read_text().splitlines()
    assert words[:-1] == (["-T", "--", host] if host else ["shell", "-T"])
    assert not any((tmp_path / "device").iterdir())
    with pytest.raises(BackendError, match="depute-run.*not found"):
        conformance.run_on_device(folder, ssh=host)


def test_the_command_does_the_round_trip(tmp_path, monkeypatch, capsys):
    (tmp_path / "device").mkdir()
    (tmp_path / "adb").write_text(RECORDER)
    (tmp_path / "adb").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    library = find("xnnpack").library_path()
    push = [f"--push={path}" for path in (*RUNNER, library)]
    assert main(["conformance", "xnnpack", "-k", "graph/[0-3]", "--adb", *push, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["passed"] >= 3


def test_a_users_mistakes(folder, tmp_path, capsys):
    for words, message in [
        (["--read", folder], "Run `depute-run --verify`"),
        (["--read", tmp_path], "--save FOLDER"),
        (["--push", folder / "cases.json"], "needs --adb or --ssh"),
        (["--adb", "--push", tmp_path / "nothing"], "there is no file"),
    ]:
        assert main(["conformance", "xnnpack", *map(str, words)]) != 0
        assert message in capsys.readouterr().err
