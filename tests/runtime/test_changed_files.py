"""A file that is damaged, or that changes once it is loaded, never gives a wrong answer."""

import mmap
import os
import signal
import subprocess
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute.format import pte
from tests import ROOT
from tests.helpers.builds import check, compiled
from tests.helpers.common import BOTH, Fn, assert_close

X = torch.linspace(-1, 1, 600)[None]
CHANGED = "has been overwritten or truncated .* Load it again"


def network(width=600):
    """The sort keeps the two layers in separate instructions, on any backend."""
    layers = {"first": nn.Linear(600, width), "second": nn.Linear(width, 600)}
    return Fn(lambda m, x: m.second(m.first(x).sort().values), **layers).eval()


def exported(model, partitioners=()):
    return depute.export(model, (X,), partitioners=list(partitioners), check=False)


@pytest.fixture(scope="module", params=BOTH, ids=str)
def old(request):
    model = network()
    return types.SimpleNamespace(program=exported(model, request.param), answer=model(X))


@pytest.fixture(params=["pte", "ptd"])
def saved(request, old, tmp_path):
    """`path` is the file that holds the weights."""
    weights = tmp_path / "a.ptd" if request.param == "ptd" else None
    old.program.save(tmp_path / "a.pte", weights=weights)
    return types.SimpleNamespace(
        path=weights or tmp_path / "a.pte",
        load=lambda **settings: depute.load(tmp_path / "a.pte", weights=weights, **settings),
    )


def damaged(data):
    at = len(data) * 3 // 4
    return data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1 :]


def write_in_place(path, data):
    with open(path, "r+b") as file:
        file.write(data)


def overwrite(path):
    write_in_place(path, damaged(path.read_bytes()))


def overwrite_keeping_times(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwrite_through_a_mapping(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = damaged(mapping[:])


def replace(path):
    path.with_name("new").write_bytes(damaged(path.read_bytes()))
    path.with_name("new").replace(path)


HARMFUL = {
    "overwrite": overwrite,
    "keeping times": overwrite_keeping_times,
    "mapping": overwrite_through_a_mapping,
    "empty": lambda path: os.truncate(path, 0),
    "halve": lambda path: os.truncate(path, path.stat().st_size // 2),
    "junk": lambda path: write_in_place(path, os.urandom(path.stat().st_size)),
}
HARMLESS = {
    "replace": replace,
    "delete": Path.unlink,
    "rename": lambda path: path.rename(path.with_name("moved")),
    "chmod": lambda path: path.chmod(0o400),
    "link": lambda path: os.link(path, path.with_name("second name")),
    "touch": Path.touch,
}


def during_the_next_run(module, action):
    """Calls `action` once, after the run's first instruction."""
    pending = [action]
    module._native.record(True)
    module._native.watch(types.SimpleNamespace(append=lambda _: pending and pending.pop()()))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_damaged_weight_is_refused_by_default(old, saved, threads):
    assert_close(saved.load(threads=threads).run(X), old.answer)
    overwrite(saved.path)
    with pytest.raises(depute.LoadError, match="does not match its checksum"):
        saved.load(threads=threads)
    saved.load(verify=False).run(X)


def test_bytes_are_verified_and_may_be_followed_by_others(old):
    assert_close(depute.load(old.program.buffer + b"\xff" * 5000, threads=2).run(X), old.answer)
    with pytest.raises(depute.LoadError, match="does not match its checksum"):
        depute.load(damaged(old.program.buffer), threads=2)


def test_verifying_leaves_unused_weights_out_of_memory(tmp_path):
    table, rows = nn.Embedding(32768, 256).eval(), torch.tensor([5])
    depute.export(table, (rows,), partitioners=[], check=False).save(path := tmp_path / "a.pte")
    module = depute.load(path, verify=True)
    assert_close(module.run(rows), table(rows))
    details = Path("/proc/self/smaps").read_text().partition(str(path))[2]
    resident_kib = int(details.partition("Rss:")[2].split()[0])
    assert resident_kib < path.stat().st_size / 1024 / 4


@pytest.mark.parametrize("during", [False, True], ids=["between runs", "during a run"])
@pytest.mark.parametrize("change", HARMFUL)
@pytest.mark.parametrize("verify", [None, False])
def test_a_changed_file_gives_an_error(saved, change, during, verify):
    module = saved.load(threads=2, verify=verify)
    if during:
        during_the_next_run(module, lambda: HARMFUL[change](saved.path))
    else:
        HARMFUL[change](saved.path)
    for use in (lambda: module.run(X), lambda: module(X), module.reset):
        with pytest.raises(depute.LoadError, match=f"{saved.path.name} {CHANGED}"):
            use()
    assert str(module.meta()).endswith(": float32[1, 600]) -> float32[1, 600]")


@pytest.mark.parametrize("during", [False, True], ids=["between runs", "during a run"])
@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.parametrize("verify", [None, False])
def test_a_file_with_the_same_contents_keeps_working(old, saved, change, during, verify):
    module = saved.load(threads=2, verify=verify)
    if during:
        during_the_next_run(module, lambda: HARMLESS[change](saved.path))
    else:
        HARMLESS[change](saved.path)
    for _ in range(2):
        assert_close(module.run(X), old.answer)


def test_a_file_may_be_rewritten_with_the_same_bytes_but_not_during_a_run(old, saved):
    module, data = saved.load(), saved.path.read_bytes()
    saved.path.write_bytes(data)
    assert_close(module.run(X), old.answer)
    during_the_next_run(module, lambda: saved.path.write_bytes(data))
    with pytest.raises(depute.LoadError, match=CHANGED):
        module.run(X)


@pytest.mark.parametrize("verify", [None, False])
def test_a_file_with_no_checksum_is_watched_too(old, tmp_path, verify):
    # The key is renamed, and the header made to leave out the padding after the checksum.
    data = bytearray(old.program.buffer.replace(pte.CHECKSUM_KEY.encode(), b"depute.checksun"))
    data[32:40] = (int.from_bytes(data[32:40], "little") - 128).to_bytes(8, "little")
    (path := tmp_path / "a.pte").write_bytes(data)
    with pytest.raises(depute.LoadError, match="has no checksum"):
        depute.load(path, verify=True)
    module = depute.load(path, verify=verify)
    for harmless in (HARMLESS["chmod"], *[Path.touch] * (verify is None)):
        harmless(path)
        assert_close(module.run(X), old.answer)
    path.chmod(0o600)
    assert_close(module.run(X), old.answer)
    overwrite_keeping_times(path)
    with pytest.raises(depute.LoadError, match=CHANGED):
        module.run(X)


def test_a_writer_that_races_with_loads_and_runs(old, saved):
    data = saved.path.read_bytes()
    other = data[: len(data) // 2] + bytes(len(data) - len(data) // 2)
    changes = [lambda: write_in_place(saved.path, other), lambda: saved.path.write_bytes(other)]
    for turn in range(20):
        saved.path.write_bytes(data)
        (writer := threading.Timer(turn / 2000, changes[turn % 2])).start()
        with pytest.raises(depute.LoadError):
            module = saved.load(threads=2)
            while writer.is_alive():
                assert_close(module.run(X), old.answer)
            module.run(X)
        writer.join()


def test_a_small_file_keeps_its_old_answer(tmp_path):
    exported(model := network(8)).save(path := tmp_path / "a.pte")
    module = depute.load(path)
    path.write_bytes(b"")
    assert_close(module.run(X), model(X))


@pytest.mark.parametrize("view", [lambda b: b, memoryview, lambda b: memoryview(b).toreadonly()])
@pytest.mark.parametrize("verify", [None, False])
def test_a_buffer_may_be_reused_after_loading(old, view, verify):
    buffer = bytearray(old.program.buffer)
    module = depute.load(view(buffer), verify=verify)
    np.frombuffer(buffer, np.uint8)[:] = 0
    assert_close(module.run(X), old.answer)


def test_the_callers_mapping_may_change_after_loading(old, tmp_path):
    old.program.save(path := tmp_path / "a.pte")
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        module = depute.load(memoryview(mapping))
    path.write_bytes(b"")
    assert_close(module.run(X), old.answer)


def test_from_c(tmp_path):
    model = Fn(lambda m, x: (m.network(x), m.ones), network=network(), ones=torch.ones(5000))
    exported(model).save(tmp_path / "a.pte")
    check(compiled(ROOT / "tests/runtime/changed_file.c", tmp_path), tmp_path / "a.pte")


@pytest.mark.parametrize("first", [True, False], ids=["before loading", "after loading"])
def test_faulthandler_still_reports_the_applications_own_fault(tmp_path, first):
    exported(network()).save(tmp_path / "a.pte")
    script = f"""if True:
        import faulthandler, mmap, os, types, numpy, depute
        if {first}:
            faulthandler.enable()
        module = depute.load("a.pte")
        faulthandler.enable()
        own = mmap.mmap(os.open("a.pte", os.O_RDWR), 0)
        module._native.record(True)
        module._native.watch(types.SimpleNamespace(append=lambda _: os.truncate("a.pte", 0)))
        try:
            module.run(numpy.ones((1, 600), "f4"))
        except depute.LoadError:
            print("refused", flush=True)
        own[0]
    """
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (-signal.SIGBUS, "refused\n")
    assert done.stderr.count("Fatal Python error: Bus error") == 1
