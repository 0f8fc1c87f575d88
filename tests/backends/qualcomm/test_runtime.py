"""The run-time half: with no Python, its options, its events, and saved files."""

import os
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute.format import pte
from depute_qualcomm import QnnPartitioner
from tests import RELEASED
from tests.helpers.common import Fn

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    model, path = nn.Sequential(nn.Linear(3, 32), nn.Tanh()), tmp_path_factory.mktemp("qnn") / "m"
    depute.export(model, (torch.tensor(X),), partitioners=["qualcomm"]).save(path)
    return path, model(torch.tensor(X)).detach().numpy()


def depute_run(*words, **environment):
    command = ["depute-run", *map(str, words)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_it_runs_without_python(saved, tmp_path):
    np.save(tmp_path / "x.npy", X)
    option = "qualcomm.performance=burst"
    done = depute_run(saved[0], tmp_path / "x.npy", "--output", tmp_path, "--option", option)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), saved[1], atol=2e-3)


def test_missing_libraries_are_named(saved, tmp_path):
    done = depute_run(saved[0], DEPUTE_QNN_PATH=str(tmp_path))
    assert done.returncode == 1
    assert "libonnxruntime" in done.stderr
    assert "DEPUTE_QNN_PATH" in done.stderr


def test_an_app_whose_libraries_stay_in_its_apk_takes_the_next_alternative(tmp_path):
    model, inputs = nn.Linear(3, 4), (torch.tensor(X),)
    builds = [depute.export(model, inputs, partitioners=[b]) for b in ("qualcomm", "xnnpack")]
    depute.combine(builds).save(tmp_path / "both.pte")
    done = depute_run(tmp_path / "both.pte", DEPUTE_QNN_PATH=f"{tmp_path}/base.apk!/lib/arm64-v8a")
    assert done.returncode == 0, done.stderr
    assert "skipped alternative 0" in done.stderr
    assert "Set jniLibs.useLegacyPackaging = true" in done.stderr


def test_options(saved):
    options = {"performance": "power_saver", "priority": "low"}
    (got,) = depute.load(saved[0], options={"qualcomm": options}).run(X)
    np.testing.assert_allclose(got, saved[1], atol=2e-3)
    with pytest.raises(depute.Error, match='performance is "fast"; it must be one of: .*burst'):
        depute.load(saved[0], options={"qualcomm": {"performance": "fast"}}).run(X)


def test_each_op_is_an_event(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    module, counts = depute.load(saved[0]), set()
    for _ in range(2):
        module._native.record(True)
        module.run(X)
        before, *inner, call, after = module._native.record(False)
        assert before[3] <= call[2] <= call[3] <= after[2]
        handles = {event[0]: event[1] for event in inner}
        assert 0 <= handles["linear"] < handles["tanh"]
        assert all(call[2] <= event[2] <= event[3] <= call[3] for event in inner)
        counts.add(len(inner))
    assert len(counts) == 1
    module.run(X)
    assert not list(tmp_path.iterdir())


def test_a_graph_that_qualcomms_profiler_fails_on_is_timed_as_a_whole(caplog):
    model, x = Fn(lambda x: torch.where(x > 0.5, 0.0, 1.0)), torch.rand(1, 12, 16, 32)
    module = depute.load(depute.export(model, (x,), partitioners=["qualcomm"]).buffer)
    for _ in range(2):
        module._native.record(True)
        assert module.run(x)[0].tolist() == model(x.half()).tolist()
        assert module._native.record(False)[-2][0] == "DeputeQnnBackend"
    assert caplog.text.count("timed only as a whole") == 1


@pytest.mark.parametrize("kind", ["context", "graph"])
def test_files_of_the_first_version(kind):
    (got,) = depute.load(RELEASED / f"qualcomm_v1_{kind}.pte").run(X)
    assert got.tolist() == [[0, 0, 0], [1, 3, 5]]


def test_a_file_without_checks_on_the_cpu_still_refuses_nan():
    with pytest.raises(depute.InputError, match="input0 holds nan"):
        depute.load(RELEASED / "qualcomm_v1_graph.pte").run(X * torch.nan)


def test_a_file_of_the_second_version():
    module = depute.load(RELEASED / "qualcomm_v2.pte")
    for method, rows in (("one", 1), ("two", 2)):
        (got,) = module.run(np.ones((rows, 64), np.float32), method=method)
        assert got.tolist() == [list(range(64))] * rows


def test_a_later_version_is_refused():
    data = (RELEASED / "qualcomm_v1_graph.pte").read_bytes()
    assert bytes(pte.parse(memoryview(data)).blobs[0][:5]) == b"DQNN\1"
    with pytest.raises(depute.Error, match="has version 3, and this plugin reads version 2"):
        depute.load(data.replace(b"DQNN\1", b"DQNN\3"), verify=False).run(X)


@pytest.mark.parametrize("soc, loaded", [("SM8650", 0), ("SM8750", 1), ("SM8450", 2)])
def test_a_file_for_two_chips_and_the_cpu(soc, loaded, tmp_path):
    model = nn.Sequential(nn.Linear(3, 32), nn.Tanh()).eval()
    targets = [QnnPartitioner("SM8650"), QnnPartitioner("SM8750"), "xnnpack"]
    builds = [
        depute.export(model, (torch.tensor(X),), partitioners=[t], check=False) for t in targets
    ]
    depute.combine(builds).save(path := tmp_path / "model.pte")
    module = depute.load(path, options={"qualcomm": {"soc": soc}})
    assert module.alternative == loaded
    np.save(tmp_path / "x.npy", X)
    done = depute_run(
        path, tmp_path / "x.npy", "--output", tmp_path, "--option", f"qualcomm.soc={soc}"
    )
    assert done.returncode == 0, done.stderr
    for reasons in ("".join(module.skipped), done.stderr):
        assert reasons.count(f"but this chip is the {soc}") == loaded
    for got in (module.run(X)[0], np.load(tmp_path / "output_0.npy")):
        np.testing.assert_allclose(got, model(torch.tensor(X)).detach(), atol=2e-3)
