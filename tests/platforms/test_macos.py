"""macOS's libraries compile and link, with warnings as errors. Nothing here can run them."""

import re
import subprocess
import zipfile

import pytest

from tests.helpers.cross import make_dist, make_sdk

pytestmark = pytest.mark.slow


def imports_of(binary):
    """Maps each symbol that a binary needs to the library that the linker found it in."""
    listed = subprocess.check_output(["llvm-nm", "-um", binary], text=True)
    return dict(re.findall(r"external (?:\[.*\] )?(\S+) \((?:from )?(.*)\)", listed))


def assert_links(binary, libraries):
    assert "ARM64" in subprocess.check_output(
        ["llvm-objdump", "--macho", "--private-header", binary], text=True
    )
    needed = {
        name: library for name, library in imports_of(binary).items() if not re.match("__?Py", name)
    }
    assert needed and set(needed.values()) <= libraries, binary


def test_the_sdk(tmp_path, capfd):
    sdk = make_sdk(tmp_path, "macos-arm64", "WITH=xnnpack vulkan")
    assert not re.search(r"(?m)^(ld|zig)?:? ?warning", "".join(capfd.readouterr()))
    for binary in ("lib/libdepute.dylib", "bin/depute-run"):
        assert_links(sdk / binary, {"libSystem"})


def test_the_wheels(tmp_path):
    packages = "--packages core xnnpack vulkan openvino"
    for wheel in make_dist(tmp_path, "--platforms macos-arm64 --pythons 3.12", packages):
        zipfile.ZipFile(wheel).extractall(tmp_path / "files")
    binaries = [
        path
        for name in ("*.so", "*.dylib", "depute-run")
        for path in tmp_path.glob(f"files/**/{name}")
    ]
    assert len(binaries) == 6
    for binary in binaries:
        assert_links(binary, {"libSystem", "libdepute"})
