"""The vector code is right for each instruction set, and stays out of the others' way."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import depute
from tests import ROOT
from tests.kernels.direct import Functions
from tests.kernels.nn_tables import TABLES, source
from tests.kernels.opinfo import mismatch

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has several levels")

CORE = ROOT / "core"
INCLUDES = f"-I{CORE}", f"-I{CORE}/include"
NEEDS = {
    "baseline": set(),
    "avx2": {"avx2", "fma"},
    "avx512": {"avx512f", "avx512dq", "avx512bw", "avx512vl"},
}
RUN = """
import sys, numpy, depute
numpy.savez(sys.argv[3], *depute.load(sys.argv[1]).run(numpy.load(sys.argv[2])))
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("isa")
    names = "matmuls", "convolutions", "norms", "attention", "activations"
    model, x = Functions(*(f for name in names for f in TABLES[name].values())), source()
    depute.export(model, (x,), partitioners=[], check=False).save(folder / "model.pte")
    np.save(folder / "x.npy", x.numpy())
    return folder, model(x)


@pytest.fixture(scope="module")
def run_at(saved):
    folder, expected = saved

    def run(level):
        cpuinfo = Path("/proc/cpuinfo")
        if missing := NEEDS[level] - set(cpuinfo.read_text().split() if cpuinfo.exists() else ()):
            pytest.skip(f"this processor lacks {', '.join(sorted(missing))}")
        command = [sys.executable, "-c", RUN, "model.pte", "x.npy", "y.npz"]
        subprocess.run(command, cwd=folder, env={**os.environ, "DEPUTE_ISA": level}, check=True)
        with np.load(folder / "y.npz") as outputs:
            return list(outputs.values()), expected

    return run


@pytest.mark.parametrize("level", NEEDS)
def test_each_level(run_at, level):
    assert not any(mismatch(*pair) for pair in zip(*run_at(level), strict=True))


@pytest.mark.slow
def test_neon(saved, aarch64_runner):
    folder, expected = saved
    subprocess.run([*aarch64_runner, "model.pte", "x.npy", "--output", "y"], cwd=folder, check=True)
    for index, want in enumerate(expected):
        assert not mismatch(np.load(folder / "y" / f"output_{index}.npy"), want)


@on_x86
def test_the_cap_takes_effect(run_at):
    """Only the baseline has no fused multiply-add, so it rounds differently."""
    assert not np.array_equal(run_at("baseline")[0][1], run_at("avx2")[0][1])


def compile_level(folder, level, *flags):
    target = folder / f"{level}.o"
    command = ["c++", "-std=c++17", *INCLUDES, f"-DDEPUTE_LEVEL={level}", "-Wno-psabi", *flags]
    subprocess.run([*command, "-c", CORE / "kernels/simd/routines.cpp", "-o", target], check=True)
    return target


@on_x86
def test_a_wide_build_shares_no_function(tmp_path):
    """The linker could give such a function to callers on a processor that cannot run it."""
    built = compile_level(tmp_path, "avx512", "-O0", "-fno-exceptions", "-mavx512f")
    listing = subprocess.check_output(["nm", "-C", "--defined-only", "-g", built], text=True)
    assert [line.split()[-1] for line in listing.splitlines()] == ["depute::simd::avx512"]


@pytest.mark.slow
def test_sixteen_lanes_on_any_processor(tmp_path):
    flags = "-O1", "-fsanitize=address"
    narrow = compile_level(tmp_path, "baseline", *flags)
    wide = compile_level(tmp_path, "avx512", "-DDEPUTE_VECTOR_BYTES=64", *flags)
    driver = Path(__file__).with_name("nn_lanes.cpp")
    command = ["c++", "-std=c++17", f"-I{CORE}", *flags, driver, narrow, wide]
    subprocess.run([*command, "-o", tmp_path / "lanes"], check=True)
    subprocess.run([tmp_path / "lanes"], check=True)
