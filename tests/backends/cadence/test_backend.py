"""Banks, instruction counts, messages, and files."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute import plugins
from depute_cadence import CadencePartitioner, CadenceQuantizer, blob, counting
from tests import RELEASED, ROOT
from tests.backends.cadence.support import (
    XTENSA,
    blob_of,
    export_whole,
    kinds_of,
    quantize,
    run_on_both,
)
from tests.helpers.common import Fn
from tests.helpers.manual import blocks

SAVED = RELEASED / "cadence_v1.pte"
IMAGE = torch.arange(72.0).sin().view(1, 2, 6, 6)


def every_kernel():
    """It made formats/cadence_v1.pte, calibrated on IMAGE."""

    def forward(m, x):
        y = m.depthwise(m.conv(x.relu()))
        y = (F.max_pool2d(y, 2) + F.avg_pool2d(y, 3, 2, 1, count_include_pad=False)).tanh()
        y = m.linear(F.layer_norm(y.flatten(2), [9]))
        y = F.rms_norm(y * (y @ y.mT).softmax(-1), [3])
        return y.log_softmax(-1)

    convs = {"conv": nn.Conv2d(2, 3, 3, 1, 1), "depthwise": nn.Conv2d(3, 3, 3, 1, 1, groups=3)}
    return Fn(forward, **convs, linear=nn.Linear(9, 3))


@pytest.fixture(scope="module")
def quantized():
    torch.manual_seed(0)
    return quantize(every_kernel(), IMAGE)


@pytest.fixture(scope="module")
def program(quantized):
    program = export_whole(quantized)
    assert set(kinds_of(program).split()) == set(blob.KINDS.split())
    return program


def test_a_saved_file_still_runs():
    want = [-0.3214, -1.8926, -2.1187, -1.4879, -2.7496, -0.3452, -0.9999, -2.7139, -0.5713]
    for options in ({}, XTENSA):
        (got,) = depute.load(SAVED, options=options).run(IMAGE)
        np.testing.assert_allclose(got.ravel(), want, atol=1e-4)


def test_no_damage_reaches_outside_the_blob_or_its_memory(program, tmp_path):
    runtime = ROOT / "backends/cadence/runtime"
    sources = [f for f in runtime.glob("*.c") if f.stem not in ("plugin", "emulator")]
    flags = ["-O1", "-fwrapv", "-fsanitize=address,shift-exponent,integer-divide-by-zero"]
    flags += ["-fno-sanitize-recover", f"-I{runtime}", "-o", tmp_path / "damage"]
    subprocess.run(["cc", *flags, Path(__file__).with_name("damage.c"), *sources], check=True)
    # LeakSanitizer needs ptrace, which containers often forbid.
    settings = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    printed = subprocess.check_output(tmp_path / "damage", input=blob_of(program), env=settings)
    ran, tried = map(int, printed.split())
    assert 1000 < ran < tried - 1000


def test_a_blob_of_another_version(program):
    changed = bytes(program.buffer).replace(b"DCAD\1", b"DCAD\2")
    with pytest.raises(depute.LoadError, match="of another version; export the model again"):
        depute.load(changed, verify=False)


def used_of(program, bank):
    return int(re.search(rf"(\d+) bytes of {bank}", str(program.report))[1])


def test_banks(quantized, program):
    needed, (want,) = used_of(program, "dram"), run_on_both(program, IMAGE)
    for size in (0, 40, 150, needed):
        banked = export_whole(quantized, banks={"tcm": size, "dram": None})
        assert size / 2 <= used_of(banked, "tcm") <= size
        assert (used_of(banked, "dram") == 0) == (size == needed)
        np.testing.assert_array_equal(run_on_both(banked, IMAGE)[0], want)
    with pytest.raises(depute.ExportError, match=f'"tcm" has 100 bytes, .* needs {needed}'):
        export_whole(quantized, banks={"tcm": 100})


def test_the_busiest_buffer_gets_the_fast_bank():
    x = torch.randn(1, 8, 9, 9)
    program = export_whole(quantize(nn.Conv2d(8, 1, 3), x), banks={"tcm": 650, "dram": None})
    # The patch of 72 bytes, though the image of 648 would fit instead.
    assert (used_of(program, "tcm"), used_of(program, "dram")) == (72, 648)


def test_the_application_places_a_bank(quantized, program):
    banked = export_whole(quantized, banks={"tcm": 150, "dram": None})
    set_bank = ctypes.CDLL(plugins.find("cadence").library_path()).depute_cadence_set_bank
    set_bank.argtypes = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t
    memory, used = np.full(300, 77, np.int8), used_of(banked, "tcm")
    try:
        assert set_bank(b"tcm", memory.ctypes.data, used - 1) == 0
        with pytest.raises(depute.Error, match='"tcm" is smaller than the file plans'):
            depute.load(banked.buffer)
        assert set_bank(b"tcm", memory.ctypes.data, used) == 0
        (got,) = depute.load(banked.buffer).run(IMAGE)
    finally:
        set_bank(b"tcm", None, 0)
    assert (memory[:used] != 77).any() and (memory[used:] == 77).all()
    np.testing.assert_array_equal(got, depute.load(program.buffer).run(IMAGE)[0])
    assert set_bank(b"a_long_name_", memory.ctypes.data, 1) != 0


@pytest.mark.parametrize("banks", [{}, ["tcm"], {"tcm": -1}, {"tcm": "32K"}, {"a b": 1}])
def test_wrong_banks(banks):
    with pytest.raises(depute.ExportError, match='such as {"tcm": 32768, "dram": None}'):
        CadencePartitioner(banks=banks)


def test_instruction_counts(quantized, program):
    assert "instructions" not in str(program.report)
    first, second = (export_whole(quantized, count_instructions=True) for _ in range(2))
    assert first.buffer == second.buffer
    assert re.search(r"cadence: [\d,]{6,} instructions .*\(conv [\d,]+, ", str(first.report))
    # With a block for each instruction, the emulator's trace leaves nothing to work out.
    given = blob_of(program) + bytes(range(72))
    usage = subprocess.run(["qemu-xtensa", "-h"], capture_output=True, text=True).stdout
    option = "-one-insn-per-tb" if "one-insn-per-tb" in usage else "-singlestep"
    by_block, one_by_one = (counting.count_instructions(given, *o) for o in ([], [option]))
    assert by_block == one_by_one and len(by_block) == len(kinds_of(program).split())


def test_each_step_is_an_event(program):
    module = depute.load(program.buffer)
    module._native.record(True)
    module.run(IMAGE)
    assert " ".join(event[0] for event in module._native.record(False)[1:-2]) == kinds_of(program)


def test_a_float_model_is_told_of_the_quantizer():
    report = depute.export(nn.Linear(4, 4), (torch.randn(2, 4),), partitioners=["cadence"]).report
    assert not report.partitions
    assert (
        'int8 only. Quantize the model first, with depute.quantize(model, args, quantizer="cadence"'
        in str(report)
    )


def test_unknown_choices_list_the_valid_ones(program):
    with pytest.raises(depute.ExportError, match="no scheme '16a8w'. It has int8, int8-per-tensor"):
        CadenceQuantizer("16a8w")
    with pytest.raises(depute.Error, match='engine is "hifi4"; it must be one of: native xtensa'):
        depute.load(program.buffer, options={"cadence": {"engine": "hifi4"}})


def test_without_the_emulator(quantized, program, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(depute.Error, match="needs qemu-xtensa on the PATH; install qemu-user"):
        depute.load(program.buffer, options=XTENSA).run(IMAGE)
    with pytest.raises(depute.BackendError, match="count_instructions needs Linux, qemu-user"):
        export_whole(quantized, count_instructions=True)
    (broken := tmp_path / "qemu-xtensa").write_text("#!/bin/sh\n")
    broken.chmod(0o755)
    with pytest.raises(depute.Error, match="stopped before it gave the outputs"):
        depute.load(program.buffer, options=XTENSA).run(IMAGE)


@pytest.mark.parametrize(
    ("model", "shape", "quantizer", "reason"),
    [
        (nn.Linear(40000, 2), (1, 40000), "cadence", "40000 terms; an int32 sum holds 32768"),
        (nn.AdaptiveAvgPool1d(4), (2, 7), "cadence", "from 7 to 4, differ in size or stride"),
        (nn.ReflectionPad1d(1), (2, 7), "cadence", 'the mode is "reflect"'),
        (
            nn.Linear(4, 4),
            (2, 4),
            "portable:16a8w",
            "int16[2, 4]; the Cadence kernels are int8 only",
        ),
        (nn.Linear(4, 4), (2, 4), "portable:int8-dynamic", "the Cadence kernels are int8 only"),
    ],
)
def test_a_declined_op_says_why(model, shape, quantizer, reason):
    x = torch.randn(shape)
    quantized = depute.quantize(model, (x,), quantizer=quantizer, calibration=[x])
    assert reason in str(depute.export(quantized, partitioners=["cadence"]).report)


def test_in_a_list_of_partitioners():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ConvTranspose2d(4, 2, 2), nn.Softmax(1))
    program = depute.export(quantize(model, IMAGE), partitioners=["cadence", "xnnpack"])
    backends = {op: p.backend for p in program.report.partitions for op in p.ops}
    assert backends["aten.conv2d.default"] == backends["aten.softmax.int"] == "cadence"
    assert backends["aten.conv_transpose2d.input"] == "xnnpack"
    assert program.report.error is not None and not program.report.fallbacks


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = "backends/cadence/README.md"
    (script := tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    exec(compile(script.read_text(), script, "exec"), {"__name__": "example"})
    subprocess.run(["sh", "-ec", blocks(page, "sh")[-1]], check=True)
