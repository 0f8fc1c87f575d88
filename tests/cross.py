"""depute-run and the XNNPACK plugin, built for aarch64 and run under QEMU."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def build_for_aarch64(source, target):
    folder = ROOT / "build" / "aarch64" / target
    settings = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_C_COMPILER": "aarch64-linux-gnu-gcc",
        "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
        "Python_EXECUTABLE": sys.executable,
        "DEPUTE_WERROR": "ON",
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", "-GNinja", "-S", source, "-B", folder, *defines], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return next(folder.rglob(target))


@pytest.fixture(scope="session")
def aarch64_runner():
    """The start of a command line. `make test-all` installs the compiler and the emulator."""
    if platform.machine() != "x86_64":
        pytest.skip("the cross compiler is for x86-64; on aarch64 every test runs NEON")
    runner = build_for_aarch64(ROOT, "depute-run")
    plugin = build_for_aarch64(ROOT / "backends/xnnpack", "libdepute_xnnpack.so")
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", runner, "--plugin", plugin]
