"""The C++ run-time half under AddressSanitizer, and compiled for Apple's platforms."""

import importlib.util
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from depute.plugins import conformance
from tests import ROOT
from tests.backends.coreml.mock.build import built
from tests.backends.coreml.mock.device import mock_device
from tests.helpers.builds import check, sanitized

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "darwin", reason="a Mac builds with Xcode, and has Core ML"),
]


@pytest.mark.parametrize(
    ("variant", "ios", "only", "least"),
    [("", 18, (), 1300), ("fp32", 26, "model", 50), ("iOS15", 15.4, "model", 50)],
)
def test_the_files_of_conformance_run_on_the_mock(tmp_path, variant, ios, only, least):
    count = conformance.save("coreml", cases := tmp_path / "cases", variant=variant, only=only)
    runner = sanitized("address", ["depute-run"]) / "core/depute-run"
    with mock_device(built(sanitize=True), tmp_path) as device:
        device.set(ios=ios)
        command = [runner, "--verify", cases, "--plugin", device.plugin]
        done = subprocess.run(command, capture_output=True, text=True)
        assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
        assert len(device.events("load")) == len(device.events("unload")) >= count > least
    assert done.stdout.count("\tpassed\t") == count, str(conformance.read(cases))


def test_every_failure_is_clean_under_the_sanitizers():
    # Python itself is not sanitized, so it needs the runtime preloaded, and it leaks by design.
    names = "libclang_rt.asan-x86_64.so", "libstdc++.so"
    preload = " ".join(check("clang++", f"-print-file-name={name}").strip() for name in names)
    settings = dict(LD_PRELOAD=preload, ASAN_OPTIONS="detect_leaks=0", COREML_MOCK_SANITIZED="1")
    built(sanitize=True)
    tests = Path(__file__).with_name("test_native.py")
    printed = check(sys.executable, "-m", "pytest", "-qs", "-m", "", tests, cwd=ROOT, **settings)
    assert " passed" in printed and "skipped" not in printed


@pytest.fixture(scope="module")
def zig():
    check("make", ".venv/zig.stamp", cwd=ROOT)
    importlib.invalidate_caches()
    return Path(importlib.util.find_spec("ziglang").origin).parent


def platform_of(binary):
    """Return the platform's number in a Mach-O file's LC_BUILD_VERSION."""
    at = 32
    while (command := struct.unpack_from("<3I", binary, at))[0] != 0x32:
        at += command[1]
    return command[2]


# Zig has the stub of macOS's C library, so it can link for macOS. For iOS, it only compiles.
@pytest.mark.parametrize(
    ("target", "platform", "flag"),
    [
        ("aarch64-macos.13.0", 1, "-shared"),
        ("x86_64-macos.13.0", 1, "-c"),
        ("aarch64-ios.15.0", 2, "-c"),
        ("aarch64-ios.15.0-simulator", 7, "-c"),
    ],
)
def test_it_compiles_for_apples_platforms_with_no_warning(zig, tmp_path, target, platform, flag):
    sources = sorted(ROOT.glob("backends/coreml/runtime/*.cpp"))
    (unity := tmp_path / "all.cpp").write_text("".join(f'#include "{s}"\n' for s in sources))
    flags = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/core/include"]
    flags += ["-isystem", zig / "lib/libc/include/any-darwin-any"] * (platform != 1)
    flags += ['-DCOREML_LIBRARY="CoreML"', '-DDEPUTE_PLUGIN_VERSION="0"']
    check(zig / "zig", "c++", "-target", target, *flags, flag, unity, "-o", tmp_path / "out")
    binary = (tmp_path / "out").read_bytes()
    assert platform_of(binary) == platform and b"_depute_coreml_plugin\0" in binary
