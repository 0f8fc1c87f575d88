"""A full disk or Ctrl-C loses nothing, and leaves nothing behind."""

import contextlib
import fcntl
import importlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import depute
from depute._files import replace_files
from depute.cli import inspect
from tests.helpers.common import Fn
from tests.helpers.full_disk import full_disk

MODEL = "le modèle.pte"
SCRIPT = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        while {endless}:
            print("tracing", flush=True)
            x = x + 1
        return x.sin()

def build():
    return Model(), (torch.ones(2),)
"""


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("words", "written"),
    [
        (["export", "m.py:build", "-o", "à.pte"], ["à.pte"]),
        (["export", "m.py:build", "-o", "à.pte", "--weights", "à.ptd"], ["à.pte", "à.ptd"]),
        (["run", MODEL, "-o", "à.npz"], ["à.npz"]),
        (["run", MODEL, "--method", "any", "-o", "à.npy"], ["à.npy"]),
        # The first of these fits.
        (["run", MODEL, "-o", "."], ["output_0.npy", "output_1.npy"]),
        (["inspect", MODEL, "--html", "à.html"], ["à.html"]),
        (["profile", MODEL, "--csv", "à.csv"], ["à.csv"]),
        (["profile", MODEL, "--trace", "à.json"], ["à.json"]),
        (["profile", MODEL, "--html", "à.html"], ["à.html"]),
        (["bench", MODEL, "--runs", "1", "--save", "à.json"], ["à.json"]),
        (["strip", MODEL], ["le modèle.debug"]),
        (["new-backend", "acme"], []),
    ],
)
def test_a_command_on_a_full_disk(command, words, written):
    Path("m.py").write_text(SCRIPT.format(endless=False))
    for name in written:
        Path(name).write_text({".ptd": "old FT01", ".debug": "DD01"}.get(Path(name).suffix, "old"))
    before = files()
    with full_disk():
        message = command(*words, status=1)
    assert "cannot write" in message and "File too large" in message
    assert files() == before
    command(*words)
    assert all(Path(name).read_bytes() != before[Path(name)] for name in written)


def test_the_full_disk_leaves_no_truncated_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("fresh_module.py").write_text(f"TEXT = {'x' * 1000!r}")
    importing = [sys.executable, "-c", "import fresh_module"]
    with full_disk():
        importlib.import_module("fresh_module")
        subprocess.run(importing, check=True)
    subprocess.run(importing, check=True)


@pytest.mark.parametrize("words", [["--output", "."], ["--trace", "output_0.npy"]])
def test_depute_run_on_a_full_disk(words):
    Path("output_0.npy").write_text("{}")
    before = files()
    with full_disk():
        result = subprocess.run(["depute-run", MODEL, *words], capture_output=True, text=True)
    assert result.returncode == 1 and "File too large" in result.stderr
    assert files() == before


def test_a_profile_on_a_full_disk(program):
    module = depute.load(program.buffer)
    profile = module.profile(np.ones((1, 3, 2, 4), "f4"), method="rgb", runs=1)
    Path("a.json").write_text("old")
    before = files()
    with full_disk(), pytest.raises(depute.Error, match="cannot write a.json: File too large"):
        profile.save("a.json")
    assert files() == before


@pytest.mark.parametrize("program_name", [["depute", "run"], ["depute-run"]])
def test_printing_to_a_full_disk(program_name):
    with open("/dev/full", "w") as full:
        result = subprocess.run([*program_name, MODEL], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1
    assert result.stderr.endswith(b"No space left on device\n") and result.stderr.count(b"\n") == 1


def test_a_device_is_written_to(command):
    assert "No space left" in command("profile", MODEL, "--csv", "/dev/full", status=1)
    printed = subprocess.check_output(["depute-run", MODEL, "--trace", "/dev/stdout"])
    assert b"traceEvents" in printed


def test_a_link_and_a_mode_are_kept(command):
    (real := Path("real")).touch(0o600)
    Path("link.npz").symlink_to(real)
    for write in (
        lambda: command("run", MODEL, "-o", "link.npz"),
        lambda: subprocess.run(["depute-run", MODEL, "--trace", "link.npz"], check=True),
    ):
        real.write_text("")
        write()
        assert real.stat().st_size and real.stat().st_mode & 0o777 == 0o600


def test_ctrl_c_while_writing():
    def chunks():
        yield b"new"
        raise KeyboardInterrupt

    before = files()
    with pytest.raises(KeyboardInterrupt):
        replace_files({Path("first"): [b"new"], Path(MODEL): chunks()})
    assert files() == before


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
def test_a_killed_save_leaves_nothing(signal_name):
    script = f"""if True:
        import pathlib, signal
        from depute._files import replace_files
        def chunks():
            yield bytes(100_000)
            signal.raise_signal(signal.{signal_name})
        replace_files({{pathlib.Path("first"): [b"new"], pathlib.Path({MODEL!r}): chunks()}})
    """
    before = files()
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.Signals[signal_name]
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        # Here a draft needs a name, and it is the next save that deletes it.
        replace_files({Path(MODEL): [before[Path(MODEL)]]})
    assert files() == before


@pytest.mark.parametrize("program_name", [["depute", "run"], ["depute-run"]])
def test_a_save_deletes_abandoned_drafts_only(program_name):
    abandoned, in_use, other = map(Path, [".depute-12ab.part", ".depute-34cd.part", ".other.part"])
    for path in (abandoned, in_use, other):
        path.write_text("half")
    with open(in_use) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        subprocess.run([*program_name, MODEL, "--output", "."], check=True)
    assert set(Path().glob("*.part")) == {in_use, other}


def test_ctrl_c_stops_an_export():
    Path("m.py").write_text(SCRIPT.format(endless=True))
    before, words = files(), ["depute", "export", "m.py:build", "-o", MODEL]
    # The tests may have been started with SIGINT ignored, which a child would inherit.
    with handling_ctrl_c(), subprocess.Popen(words, stderr=subprocess.PIPE) as process:
        try:
            assert b"tracing\n" in iter(process.stderr.readline, b"")
            process.send_signal(signal.SIGINT)
            printed = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert (process.returncode, files()) == (130, before)
    assert not printed.replace(b"tracing", b"").strip()


@contextlib.contextmanager
def handling_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def disguised(_):
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise RuntimeError("as a native library would") from None


def lost(_):
    class Finalized:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    Finalized()
    for _ in range(3000):
        time.sleep(0.01)
    return 0


@pytest.mark.parametrize("work", [disguised, lost])
def test_ctrl_c_that_a_library_hides(command, monkeypatch, work):
    monkeypatch.setattr(inspect, "run", work)
    with handling_ctrl_c():
        assert command("inspect", MODEL, status=130) == ""


@pytest.mark.parametrize(
    "words",
    [
        "export model.py:build -p none --weights checkpoint.pth",
        "export model.py:build -o model.py",
        "export model.py:build --input x.npy -o x.npy",
        "run m.pte x.npy x.npy -o x.npy",
        "bench m.pte --save m.pte",
        "inspect m.pte --debug m.debug --html m.debug",
        "profile m.pte --debug m.debug --html m.debug",
        "depute-run m.pte --trace x.npy",
        "depute-run m.pte --trace m.pte",
    ],
)
def test_an_output_does_not_replace_a_users_other_file(command, program, words):
    Path("model.py").write_text(SCRIPT.format(endless=False))
    Path("checkpoint.pth").write_bytes(b"PK\3\4 weights")
    np.save("x.npy", np.ones((2, 3), "f"))
    program.save("m.pte", debug="m.debug")
    before = files()
    if words.startswith("depute-run"):
        assert b"is not a trace" in subprocess.run(words.split(), capture_output=True).stderr
    else:
        assert re.search(
            "is the file to read|is not a .ptd file", command(*words.split(), status=1)
        )
    assert before.items() <= files().items()


@pytest.mark.parametrize("extra", ["--runs 3", "--trace t.json"])
def test_the_saved_outputs_are_the_first_runs_and_include_numbers(command, extra):
    model = Fn(lambda x: (x.mul_(2) + 1, x.shape[0], True, 0.5))
    depute.export(model, (torch.ones(2),), partitioners=[]).save("m.pte")
    subprocess.run(["depute-run", "m.pte", "--output", "native", *extra.split()], check=True)
    command("run", "m.pte", "-o", "python", "--runs", 3)
    for folder in ("native", "python"):
        saved = [np.load(f"{folder}/output_{i}.npy").tolist() for i in range(4)]
        assert repr(saved) == "[[3.0, 3.0], 2, True, 0.5]"


def test_a_program_with_its_own_weights_refuses_another_programs():
    depute.export(torch.nn.Linear(2, 2), (torch.ones(2),)).save("new.pte", weights="new.ptd")
    with pytest.raises(depute.LoadError, match="saved with another program"):
        depute.load(MODEL, weights="new.ptd")
