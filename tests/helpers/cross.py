"""The SDK and the wheels built for other platforms, and programs run under QEMU."""

import platform
import shutil
import subprocess

import pytest

from tests import ROOT

QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def make_sdk(folder, preset, *variables):
    """Unpacks the archive of `make sdk` in the folder, and returns its top."""
    if preset == "linux-aarch64" and platform.machine() != "x86_64":
        pytest.skip("the cross compiler is for x86-64; on aarch64 every test runs NEON")
    arguments = f"ARGS=-DDEPUTE_WERROR=ON -DDEPUTE_DIST={folder}"
    subprocess.run(["make", "sdk", f"PRESET={preset}", arguments, *variables], cwd=ROOT, check=True)
    (archive,) = folder.glob("depute-sdk-*")
    shutil.unpack_archive(archive, folder)
    return folder / archive.name.removesuffix(".tar.gz").removesuffix(".zip")


def make_dist(folder, *arguments):
    """Runs `make dist` with these arguments of tools/dist.py, and returns the wheels."""
    subprocess.run(
        ["make", "dist", f"DIST={folder}", f"ARGS={' '.join(arguments)}"], cwd=ROOT, check=True
    )
    return sorted(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def aarch64_runner(tmp_path_factory):
    """The start of a command line, with XNNPACK linked in."""
    return [*QEMU, make_sdk(tmp_path_factory.mktemp("sdk"), "linux-aarch64") / "bin/depute-run"]
