"""The example firmware, built and run as the manual says."""

import re
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import depute
from tests import ROOT
from tests.helpers.manual import blocks

EXPORT, *BUILD, EMULATE = (
    blocks("docs/microcontrollers.md", "sh")[0].replace("\\\n", "").splitlines()
)


def shell(command, folder):
    """The manual's commands, with their output in `folder`."""
    command = command.replace("$PWD/build", "$OUT").replace(" build/", " $OUT/")
    script = f'OUT="$1"; {command} 2>&1'
    result = subprocess.run(
        ["sh", "-c", script, "sh", folder],
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        timeout=1800,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def build(folder):
    shell(f"{BUILD[0]} -DDEPUTE_WERROR=ON", folder)
    shell(BUILD[1], folder)
    return folder / "firmware"


def tool(name, *arguments):
    return subprocess.check_output([f"arm-none-eabi-{name}", *arguments], text=True)


def line(text, start):
    return re.search(rf"^{start} (.*)", text, re.M)[1]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    return shell(EXPORT, folder), build(folder)


def test_it_matches_the_host(example):
    host, built = example
    board = shell(EMULATE, built.parent)
    assert line(board, "scores") == line(host, "scores")
    assert line(board, "keyword") == line(host, "keyword")
    assert len(set(line(board, "scores").split())) == 12
    # The board's clock times the steps. QEMU counts an instruction as a nanosecond.
    times = {name: int(us) for us, name in re.findall(r"(\d+) us (\S+)", board)}
    assert 100 < times["conv"] < times["DeputeCadence"] < 100_000


def test_it_has_no_heap_and_only_the_kernels_that_it_needs(example):
    firmware = example[1] / "firmware.elf"
    symbols = tool("nm", "-C", "-S", firmware)
    assert not re.search(r"malloc|_sbrk|operator new|__cxa_throw|printf", symbols)
    kernels = re.findall(r"boxed<&\(?depute::\(anonymous namespace\)::(\w+)", symbols)
    assert sorted(kernels) == ["dequantize_tensor", "quantize_tensor"]
    # With every dtype, the conversions alone take about 9 KB.
    (size,) = re.findall(r"(\w+) T depute::convert\(", symbols)
    assert int(size, 16) < 2500


def test_the_executor_is_under_40_kb(example, tmp_path):
    """All of the C API, with its messages and its share of the C library, and no kernel."""
    objects = list(example[1].glob("depute/core/**/runtime/**/*.obj"))
    calls = set(re.findall(r" T (depute_\w+)", tool("nm", *objects)))
    assert {"depute_load_bytes", "depute_run"} <= calls
    flags = re.search(
        r'C_FLAGS_INIT "(.*)"', (ROOT / "examples/firmware/cortex-m55.cmake").read_text()
    )
    links = ["--gc-sections", "--defsym=_ZN6depute16portable_kernelsEv=0", "-edepute_run"]
    links += [f"-u{call}" for call in calls]
    words = [*flags[1].split(), "-nostartfiles", "-Wl," + ",".join(links), *objects]
    tool("g++", *words, "-o", tmp_path / "executor")
    code, data = map(int, tool("size", tmp_path / "executor").splitlines()[1].split()[:2])
    print(f"the executor has {code + data} bytes")
    assert 20_000 < code + data < 40_000


@pytest.mark.slow
def test_a_float_model_on_the_portable_kernels(tmp_path):
    layers = nn.Conv2d(1, 4, 3), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(36)
    model, x = nn.Sequential(*layers, nn.Linear(36, 5), nn.Softmax(1)), torch.randn(1, 1, 8, 8)
    (folder := tmp_path / "keywords").mkdir()
    depute.export(model, (x,), partitioners=[]).save(folder / "model.pte")
    x.numpy().tofile(folder / "features.bin")
    build(tmp_path)
    bits = [int(word, 16) for word in line(shell(EMULATE, tmp_path), "scores").split()]
    np.testing.assert_allclose(np.uint32(bits).view("f4"), model(x).detach()[0], rtol=1e-4)


@pytest.mark.slow
def test_every_kernel_compiles_for_the_board(tmp_path):
    toolchain = "--toolchain $PWD/examples/firmware/cortex-m55.cmake -DCMAKE_BUILD_TYPE=MinSizeRel"
    shell(f"cmake -S . -B build/all -GNinja {toolchain} -DDEPUTE_WERROR=ON", tmp_path)
    shell("cmake --build build/all", tmp_path)
    assert "convolution_kernels" in tool("nm", tmp_path / "all/core/libdepute.a")
