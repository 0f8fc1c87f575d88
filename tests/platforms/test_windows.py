"""The Windows SDK and wheels, run under Wine, in folders whose names have accents."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import depute
from depute.plugins import conformance
from tests import RELEASED, ROOT
from tests.helpers.common import assert_close
from tests.helpers.cross import make_dist, make_sdk
from tests.helpers.manual import blocks
from tools import conda

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="Wine runs x86-64 programs natively"),
]
# No one legacy code page has all of these letters.
NAME = "modèle Žluť 模型"


@pytest.fixture(scope="module")
def wine():
    settings = {"WINEPREFIX": str(ROOT / "build/wine"), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
    # Wine would offer to download Mono and Gecko.
    settings["WINEDLLOVERRIDES"] = "mscoree,mshtml="

    settings = os.environ | settings
    # Wine's services outlive the command that starts them, and would hold its pipes open.
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    (ROOT / "build/wine").mkdir(parents=True, exist_ok=True)
    for command in (["wineserver", "--persistent"], ["wine", "wineboot"]):
        subprocess.run(command, env=settings, **quiet)

    def run(*words, cwd, status=0):
        pipes = {"input": b"", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["wine", *words], cwd=cwd, env=settings, **pipes)
        text = done.stdout.decode("utf-8", "replace")
        assert status is None or done.returncode == status, text[-3000:]
        return text

    yield run
    subprocess.run(["wineserver", "--kill"], env=settings)


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    return make_sdk(tmp_path_factory.mktemp("sdk"), "windows-x86_64")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / NAME).mkdir()
    return tmp_path / NAME


@pytest.fixture
def model(folder):
    """Its file is over 1 MiB, so it is mapped. Returns its answer for x.npy."""
    layers = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.GELU()).eval()
    x = torch.randn(4, 512)
    np.save(folder / f"{NAME}.npy", x)
    for backend in ("xnnpack", "openvino"):
        depute.export(layers, (x,), partitioners=[backend]).save(folder / f"{NAME} {backend}.pte")
    return layers(x)


def test_xnnpacks_saved_conformance_cases(sdk, wine, folder):
    count = conformance.save("xnnpack", folder)
    wine(sdk / "bin/depute-run.exe", "--verify", NAME, cwd=folder.parent, status=None)
    results = conformance.read(folder)
    print(results)
    assert results.ok and len(results.passed) > 0.8 * count > 600, str(results)


def test_the_runner_reads_and_writes_any_path(sdk, wine, folder, model):
    runner, long = sdk / "bin/depute-run.exe", "/".join([NAME * 4] * 6)
    assert len(long) > 260
    (folder / long).mkdir(parents=True)
    shutil.copy(folder / f"{NAME} xnnpack.pte", folder / long / "m.pte")
    wine(runner, f"../{NAME}/{long}/m.pte", f"{NAME}.npy", "--output", "résultats", cwd=folder)
    assert_close([np.load(folder / "résultats/output_0.npy")], model)
    assert f"cannot read {NAME}.pte: No such file" in wine(
        runner, f"{NAME}.pte", cwd=folder, status=1
    )
    assert "it is a folder" in wine(runner, "résultats", cwd=folder, status=1)


def test_the_manuals_programs_use_the_dll(sdk, wine, folder):
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 224), torch.nn.Flatten()).eval()
    image = torch.zeros(1, 3, 224, 224)
    depute.export(layers, (image,), partitioners=["xnnpack"]).save(folder / "resnet50.pte")
    shutil.copy(sdk / "bin/depute.dll", folder)
    for language, compiler in (("c", "cc"), ("cpp", "c++")):
        (source := folder / f"main.{language}").write_text(blocks("docs/c.md", language)[0])
        zig = [sys.executable, "-m", "ziglang", compiler, "-target", "x86_64-windows-gnu", "-O3"]
        files = [source, f"-I{sdk}/include", sdk / "lib/depute.lib", "-o", folder / "main.exe"]
        subprocess.run([*zig, *files], check=True)
        assert float(wine("main.exe", cwd=folder)) == pytest.approx(
            layers(image)[0, 0].item(), abs=1e-5
        )


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """CPython for Windows, with depute's wheels and what they need to run files."""
    top = tmp_path_factory.mktemp("python")
    packages = "--packages core xnnpack vulkan openvino"
    wheels = make_dist(top, "--platforms windows-x86_64 --pythons 3.12", packages)
    home = shutil.copytree(conda.python("3.12", "win-64"), top / NAME, symlinks=True)
    # Wine takes lib and Lib for one folder.
    shutil.rmtree(home / "lib", ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--upgrade"]
    windows = ["--platform", "win_amd64", "--python-version", "3.12"]
    # NumPy 2 calls functions for complex numbers that Wine 8 lacks.
    needs = [
        "numpy==1.26.4",
        "packaging",
        "pluggy",
        "-r",
        ROOT / "backends/openvino/requirements.txt",
    ]
    target = ["--target", home / "Lib/site-packages"]
    subprocess.run([*pip, *windows, *target, *wheels, *needs], check=True)
    shutil.copy(home / "Lib/site-packages/bin/depute-run.exe", home / "Scripts")
    return home / "python.exe"


@pytest.mark.parametrize("backend", ["xnnpack", "openvino"])
def test_python_and_the_wheels_runner_run_a_file(python, wine, folder, model, backend):
    script = """if True:
        import sys, numpy, depute
        (y,) = depute.load(sys.argv[1]).run(numpy.load(sys.argv[2]))
        numpy.save("y.npy", y)"""
    files = [f"{NAME} {backend}.pte", f"{NAME}.npy"]
    wine(python, "-c", script, *files, cwd=folder)
    wine(python.parent / "Scripts/depute-run.exe", *files, "--output", ".", cwd=folder)
    assert_close([np.load(folder / name) for name in ("y.npy", "output_0.npy")], [model] * 2)


def test_a_loaded_file_cannot_be_overwritten_but_can_be_replaced(python, wine, folder, model):
    script = """if True:
        import sys, numpy, pathlib, depute, depute._files
        file, x = pathlib.Path(sys.argv[1]), numpy.load(sys.argv[2])
        module = depute.load(file)
        try:
            file.write_bytes(b"overwritten")
        except PermissionError:
            depute._files.replace_files({file: [b"replaced"]})
        numpy.save("y.npy", *module.run(x))
        del module
        depute._files.replace_files({file: [file.read_bytes(), b" twice"]})"""
    wine(python, "-c", script, file := f"{NAME} xnnpack.pte", f"{NAME}.npy", cwd=folder)
    assert_close([np.load(folder / "y.npy")], model)
    assert (folder / file).read_bytes() == b"replaced twice"
    assert not list(folder.glob(".depute*"))


def test_the_commands_that_need_no_torch(python, wine, folder):
    def depute(*words):
        return wine(python, "-m", "depute", *words, cwd=folder)

    shutil.copy(RELEASED / "v1.pte", folder / f"{NAME}.pte")
    listed = depute("backends")
    assert "xnnpack" in listed and "vulkan" in listed
    assert "forward" in depute("inspect", f"{NAME}.pte")
    depute("inspect", f"{NAME}.pte", "--html", "pagé.html")
    assert (folder / "pagé.html").read_text("utf-8").startswith("<!")
    assert "ms" in depute("profile", f"{NAME}.pte")
    assert "MiB" in depute("bench", f"{NAME}.pte")
