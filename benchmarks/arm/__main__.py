"""Count the aarch64 instructions of one inference, on depute and on ONNX Runtime."""

import argparse
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import onnx

from benchmarks.arm import inner_loops
from benchmarks.report import markdown

HERE, BUILD = Path(__file__).parent, Path("build/arm").resolve()
# QEMU's name for each CPU, and the part number of the Cortex-A72, Neoverse N1 or Neoverse V2.
CPUS = {
    "plain": ("cortex-a72", 0xD08),
    "dotprod": ("neoverse-n1", 0xD0C),
    "i8mm": ("max,sve=off,sme=off", 0xD4F),
}
# For each of depute's columns in the table, the run-time option that the XNNPACK backend gets.
SETTINGS = {"depute": "kernels=auto", "XNNPACK alone": "kernels=xnnpack", "fp16": "precision=fp16"}
ONNX_RUNTIME = "ONNX Runtime"
MODELS = ("mobilenet_v2", "resnet18", "minilm")


class Count(NamedTuple):
    instructions: int
    error: float
    hottest_code: bytes


def call(*words: Any) -> None:
    subprocess.run(list(map(str, words)), check=True, stdout=sys.stderr)


def build_tools() -> None:
    BUILD.mkdir(parents=True, exist_ok=True)
    call("make", "sdk", "PRESET=linux-aarch64")
    call("tar", "-xf", "dist/depute-sdk-linux-aarch64.tar.gz", "-C", BUILD)
    sdk = BUILD / "depute-sdk-linux-aarch64"
    flags = [f"-I{sdk}/include", f"-L{sdk}/lib", f"-Wl,-rpath,{sdk}/lib", "-ldepute"]
    call("aarch64-linux-gnu-g++", "-std=c++17", HERE / "driver.cpp", *flags, "-o", BUILD / "driver")
    call("cc", "-O2", "-shared", "-fPIC", HERE / "count_instructions.c", "-o", BUILD / "count.so")
    download = ["download", "-q", "--no-deps", "--platform", "manylinux_2_28_aarch64", "-d", BUILD]
    call(sys.executable, "-m", "pip", *download, f"onnxruntime=={version('onnxruntime')}")
    with zipfile.ZipFile(max(BUILD.glob("onnxruntime-*.whl"))) as wheel:
        [library] = (name for name in wheel.namelist() if "/libonnxruntime.so" in name)
        (BUILD / "libonnxruntime.so").write_bytes(wheel.read(library))


def make_root(folder: Path, cpu: str) -> Path:
    """Make QEMU's root folder, with a /proc/cpuinfo for `cpu`: engines choose kernels by it."""
    (folder / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    (folder / "proc").mkdir()
    core = "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x1\n"
    core += f"CPU part\t: {CPUS[cpu][1]:#x}\nCPU revision\t: 0\n\n"
    cores = (f"processor\t: {i}\n{core}" for i in range(os.cpu_count() or 1))
    (folder / "proc/cpuinfo").write_text("".join(cores))
    return folder


def count(folder: Path, engine: str, cpu: str) -> Count:
    model = folder / "onnxruntime.model"
    graph = onnx.load(model, format="protobuf").graph
    if engine == ONNX_RUNTIME:
        words = [BUILD / "libonnxruntime.so", model, graph.output[0].name]
    else:
        words = ["depute", folder / "depute.model", SETTINGS[engine]]
    with TemporaryDirectory() as work:
        for given, array in zip(graph.input, np.load(folder / "inputs.npz").values(), strict=True):
            array.tofile(Path(work, given.name))
            words += [given.name, str(array.dtype), "x".join(map(str, array.shape)), given.name]
        qemu = ["qemu-aarch64", "-L", make_root(Path(work), cpu), "-cpu", CPUS[cpu][0]]
        command = [*qemu, "-plugin", BUILD / "count.so", BUILD / "driver", *words]
        total, code = subprocess.check_output(command, cwd=work, text=True).split()[-2:]
        output = np.fromfile(Path(work, "output.bin"), np.float32)
    expected = np.load(folder / "expected.npy").ravel()
    error = np.abs(output - expected).max() / np.abs(expected).max()
    print(folder.name, engine, cpu, total, f"{error:.0e}", file=sys.stderr, flush=True)
    return Count(int(total), float(error), bytes.fromhex(code))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*MODELS, *(f"{name}_int8" for name in MODELS)]
    parser.add_argument("workloads", nargs="*", default=known, help=", ".join(known))
    parser.add_argument("--keep", type=Path, default=BUILD, help="the folder of the exports")
    settings = parser.parse_args()
    build_tools()
    runs = []
    for name in settings.workloads:
        folder, is_int8 = settings.keep.resolve() / name, name.endswith("_int8")
        if missing := [
            e for e in ("depute", "onnxruntime") if not (folder / f"{e}.model").exists()
        ]:
            folder.mkdir(parents=True, exist_ok=True)
            call(sys.executable, "-m", "benchmarks.prepare", folder, name, *missing)
        # fp32 uses neither dotprod nor i8mm.
        engines = [e for e in (*SETTINGS, ONNX_RUNTIME) if e != "fp16" or not is_int8]
        runs += [(folder, e, cpu) for cpu in (CPUS if is_int8 else ["dotprod"]) for e in engines]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counts = dict(zip(runs, pool.map(lambda run: count(*run), runs), strict=True))

    columns = [*SETTINGS, ONNX_RUNTIME]
    rows = [["millions of instructions (error)", "CPU", *columns]]
    loops = [["hottest loop", "length", "multiplies", "stack", *inner_loops.PIPES]]
    for folder, cpu in dict.fromkeys((folder, cpu) for folder, _, cpu in runs):
        found = [counts.get((folder, engine, cpu)) for engine in columns]
        cells = [f"{x.instructions / 1e6:.1f} ({x.error:.0e})" if x else "-" for x in found]
        rows.append([folder.name, cpu, *cells])
        for engine in ("depute", "fp16"):
            if x := counts.get((folder, engine, cpu)):
                title = f"{folder.name}, {engine}, {cpu}"
                loops.append([title, *inner_loops.describe(x.hottest_code)])
    print(markdown(rows), markdown(loops), sep="\n\n")


if __name__ == "__main__":
    main()
