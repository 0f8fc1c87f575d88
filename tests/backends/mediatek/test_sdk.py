"""The call to MediaTek's compiler, against an executable that records it."""

import json
import struct
import sys
import time
from pathlib import Path

import pytest
import torch
from torch import nn

import depute
from depute_mediatek import NeuroPilotPartitioner
from tests.backends.mediatek.support import HEADER, assert_close_in_fp16, small_net
from tests.helpers.common import Fn, blobs

_RECORDER = """#!{python} -S
import json, os, subprocess, sys, time
model, output = open(sys.argv[-3], "rb").read(), sys.argv[-1]
call = dict(args=sys.argv[1:], libraries=os.environ["LD_LIBRARY_PATH"], model=model.hex())
print(json.dumps(call), file=open({log!r}, "a"), flush=True)
{then}
open(output, "wb").write(b"DLA" + model[::-1])
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a compiler that also runs some code. Returns a function that lists its calls."""

    def install(then=""):
        root, log = tmp_path / "the sdk", tmp_path / "calls"
        compiler = root / "neuron_sdk/host/bin/ncc-tflite"
        compiler.parent.mkdir(parents=True)
        compiler.write_text(_RECORDER.format(python=sys.executable, log=str(log), then=then))
        compiler.chmod(0o755)
        log.touch()
        monkeypatch.setenv("NEUROPILOT_SDK", str(root))
        return lambda: [json.loads(line) for line in log.read_text().splitlines()]

    return install


def export(runtime="depute", **settings):
    torch.manual_seed(0)
    model = Fn(lambda m, x, y: (m.layer(x) + y, x * 2, y * 3), layer=nn.Linear(4, 4))
    inputs, partitioner = (torch.randn(2, 4), torch.randn(4)), NeuroPilotPartitioner(**settings)
    return depute.export(model, inputs, partitioners=[partitioner], runtime=runtime)


def test_the_call_and_the_blob(install, tmp_path):
    calls = install()
    (tflite,) = blobs(export(dla=False))
    assert not calls()
    program = export(platform="mt6989", flags=["--opt-accuracy", "a b; $c"])
    (call,) = calls()
    ours = ["--platform-config=mt6989", "--relax-fp32", "--opt=3"]
    assert call["args"] == [*ours, "--opt-accuracy", "a b; $c", "model.tflite", "-o", "model.dla"]
    assert call["libraries"].split(":")[0] == str(tmp_path / "the sdk/neuron_sdk/host/lib")
    assert bytes.fromhex(call["model"]) == tflite[HEADER:]
    dla = b"DLA" + tflite[HEADER:][::-1]
    assert blobs(program) == [struct.pack("<BIII", 1, 2, 3, len(dla)) + dla]
    assert program.report.error is not None
    assert str(tmp_path).encode() not in bytes(program.buffer)


def test_executorch_reads_the_file(install):
    from executorch.exir._serialize._program import deserialize_pte_binary

    install()
    program = export(runtime="executorch", platform="mt6993")
    read = deserialize_pte_binary(bytes(program.buffer)).program
    (plan,) = read.execution_plan
    (delegate,) = plan.delegates
    specs = {spec.key: bytes(spec.value) for spec in delegate.compile_specs}
    assert (delegate.id, specs["platform-config"]) == ("NeuropilotBackend", b"mt6993")
    assert [bytes(read.backend_delegate_data[delegate.processed.index].data)] == blobs(program)
    # Its runtime takes the header's inputs, and then its outputs, from the call's arguments.
    (instruction,) = plan.chains[0].instructions
    arguments = instruction.instr_args.args
    assert (sorted(arguments[:2]), sorted(arguments[2:])) == (plan.inputs, sorted(plan.outputs))


def test_the_tflite_can_be_left_out(install):
    install()
    model, inputs = small_net()
    both, alone = (
        depute.export(
            model, inputs, partitioners=[NeuroPilotPartitioner(keep_tflite=keep)], check=keep
        )
        for keep in (True, False)
    )
    assert len(alone.buffer) < 0.6 * len(both.buffer)
    assert_close_in_fp16(depute.load(both.buffer).run(*inputs), model(*inputs))
    with pytest.raises(depute.Error, match="only ExecuTorch's runtime runs.*keep_tflite=True"):
        depute.load(alone.buffer)


def test_the_compiler_is_found_on_path(install, tmp_path, monkeypatch):
    calls = install()
    monkeypatch.delenv("NEUROPILOT_SDK")
    monkeypatch.setenv("PATH", str(tmp_path / "the sdk/neuron_sdk/host/bin"), prepend=":")
    export()
    assert len(calls()) == 1


def test_an_op_that_the_compiler_refuses_falls_back(install):
    install('if b"\\x00\\x00\\xe0\\x40" in model: sys.exit("MDLA: cannot multiply by seven")')
    model = Fn(lambda x: (x.tanh() * 7).sigmoid())
    report = depute.export(model, (torch.randn(9),), partitioners=["mediatek"]).report
    (fallback,) = report.fallbacks
    assert (fallback.op, len(report.partitions)) == ("aten.mul.Tensor", 2)
    assert "exits with status 1: MDLA: cannot multiply by seven" in fallback.reason


@pytest.mark.parametrize(
    ("then", "message"),
    [
        ("sys.exit()", "wrote no DLA"),
        ("open(output, 'w'); sys.exit()", "wrote no DLA"),
        ("os.kill(os.getpid(), 9)", "was ended by signal 9"),
        ("print('no libc++.so.1'); sys.exit(127)", r"status 127: no libc\+\+.so.1"),
    ],
)
def test_a_broken_compiler_is_an_error(install, then, message):
    calls = install(then)
    with pytest.raises(depute.BackendError, match=message):
        export()
    assert len(calls()) == 1


def test_a_compiler_that_cannot_start(install, tmp_path):
    install()
    (tmp_path / "the sdk/neuron_sdk/host/bin/ncc-tflite").write_bytes(b"for another machine")
    with pytest.raises(depute.BackendError, match="cannot start .*ncc-tflite"):
        export()


def test_a_timeout_ends_the_compiler_and_its_children(install, tmp_path):
    child = tmp_path / "child"
    install(
        f"open({str(child)!r}, 'w').write(str(subprocess.Popen(['sleep', '99']).pid)); os.wait()"
    )
    with pytest.raises(depute.BackendError, match="did not finish in 3 s.*longer timeout"):
        export(timeout=3)

    def is_running():
        try:
            return " Z " not in Path(f"/proc/{int(child.read_text())}/stat").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return False

    assert any(not is_running() or time.sleep(0.1) for _ in range(100))


def test_without_the_sdk(monkeypatch, tmp_path):
    with pytest.raises(depute.ExportError, match="dla=True needs the NeuroPilot SDK"):
        export(dla=True)
    with pytest.raises(depute.ExportError, match="keep_tflite=False needs a DLA"):
        export(keep_tflite=False)
    with pytest.raises(depute.ExportError, match="runs only a DLA.*NEUROPILOT_SDK"):
        export(runtime="executorch")
    monkeypatch.setenv("NEUROPILOT_SDK", str(tmp_path))
    with pytest.raises(depute.BackendError, match="has no executable ncc-tflite"):
        export()


@pytest.mark.parametrize("settings", [{"timeout": 0}, {"flags": "--opt=2"}])
def test_bad_settings(settings):
    with pytest.raises(depute.ExportError, match=f"{next(iter(settings))} is"):
        NeuroPilotPartitioner(**settings)
