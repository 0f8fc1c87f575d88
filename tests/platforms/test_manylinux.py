"""The Linux wheels suit old systems, install quickly with no compiler, and run."""

import json
import platform
import re
import shutil
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest

import depute
from tests import RELEASED
from tests.helpers.cross import QEMU, make_dist
from tests.helpers.manual import blocks
from tests.release.environments import Environment, run
from tools import conda

pytestmark = pytest.mark.slow
OURS = f"{sys.version_info.major}.{sys.version_info.minor}"
HERE = f"manylinux-{platform.machine()}"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    make_dist(folder, f"--platforms {HERE} --pythons 3.10 {OURS} 3.14 --packages core xnnpack")
    return folder


def assert_portable(wheel, folder):
    shown = json.loads(
        subprocess.check_output([sys.executable, "-m", "auditwheel", "show", "--json", wheel])
    )
    assert int(re.fullmatch(r"manylinux_2_(\d+)_\w+", shown["overall_tag"])[1]) <= 28, shown
    zipfile.ZipFile(wheel).extractall(folder)
    for library in [*folder.rglob("*.so"), *folder.rglob("depute-run")]:
        paths = re.findall(r"PATH\).*\[(.*)\]", run("readelf", "-d", library, cwd=folder))
        assert all(path.startswith("$ORIGIN") for path in paths), library


def test_auditwheel_accepts_them(dist, tmp_path):
    assert len(list(dist.glob("depute_xnnpack-*-py3-none-*.whl"))) == 1
    for wheel in dist.glob("*.whl"):
        assert_portable(wheel, tmp_path)


def test_auditwheel_accepts_the_other_plugins(tmp_path):
    """MPS's wheel needs MLX's library. On Linux, Arm's and Core ML's wheels have no library."""
    names = ["cadence", "mediatek", "openvino", "qualcomm", "vulkan"]
    wheels = make_dist(tmp_path, f"--platforms {HERE} --packages", *names)
    assert len(wheels) == len(names)
    for wheel in wheels:
        assert_portable(wheel, tmp_path)


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_they_run_a_file_without_torch(dist, tmp_path, version):
    run(conda.python(version) / "bin/python", "-m", "venv", "venv", cwd=tmp_path)
    pip = ["venv/bin/pip", "install", "--only-binary", ":all:"]
    run(*pip, "--no-index", "--no-deps", "-f", dist, "depute", "depute-xnnpack", cwd=tmp_path)
    run(*pip, "depute-xnnpack", cwd=tmp_path)
    run("venv/bin/depute", "run", file := RELEASED / "v1.pte", "-o", "there.npz", cwd=tmp_path)
    run("venv/bin/depute-run", file, "--output", ".", cwd=tmp_path)
    run("depute", "run", file, "-o", "here.npz", cwd=tmp_path)
    here, there = (
        next(iter(np.load(tmp_path / f"{name}.npz").values())) for name in ("here", "there")
    )
    for result in (there, np.load(tmp_path / "output_0.npy")):
        np.testing.assert_allclose(result, here, atol=1e-5)


def test_the_manuals_install_and_the_readmes_example_need_no_compiler(dist, tmp_path):
    environment = Environment(tmp_path, ["torch", "pip"])
    (tmp_path / "dist").symlink_to(dist)
    (tmp_path / "example.py").write_text(blocks("README.md", "python")[0])
    script = blocks("docs/platforms.md", "bash")[0].replace("pip ", "python -m pip ")
    start = time.monotonic()
    # With the environment's own folder as the whole PATH, there is no compiler and no apt.
    printed = run(
        shutil.which("sh"),
        "-ec",
        f"{script}\npython example.py",
        cwd=tmp_path,
        PATH=str(environment.bin),
    )
    print(f"Installing and the example took {time.monotonic() - start:.0f} s")
    assert "xnnpack" in printed and not list(environment.packages.glob("torch-*"))
    assert depute.load(tmp_path / "model.pte").methods == ["forward"]


@pytest.mark.skipif(HERE != "manylinux-x86_64", reason="the other tests run aarch64's wheels")
def test_those_for_aarch64(tmp_path):
    arguments = f"--platforms manylinux-aarch64 --pythons {OURS} --packages core xnnpack"
    for wheel in make_dist(tmp_path, arguments):
        assert_portable(wheel, tmp_path)
    (runner,) = tmp_path.glob("*.data/scripts/depute-run")
    runner.chmod(0o755)
    # This is the glibc 2.28 that the wheels are for.
    gcc = conda.manylinux_gcc("aarch64")
    (libgcc,) = gcc.glob("lib/gcc/aarch64-*/*/libgcc_s.so.1")
    settings = [
        "-L",
        gcc / "aarch64-conda-linux-gnu/sysroot",
        "-E",
        f"LD_LIBRARY_PATH=depute/lib:{libgcc.parent}",
    ]
    settings += ["-E", "DEPUTE_PLUGIN_PATH=depute_xnnpack"]
    for command, output in (([QEMU[0], *settings, runner], "there"), (["depute-run"], "here")):
        subprocess.run(
            [*command, RELEASED / "v1.pte", "--output", output], cwd=tmp_path, check=True
        )
    here, there = (np.load(tmp_path / name / "output_0.npy") for name in ("here", "there"))
    np.testing.assert_allclose(there, here, atol=1e-5)
