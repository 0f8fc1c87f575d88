"""The Swift package, the manual's code and the example app, on Linux with the real runtime."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import RELEASED, ROOT
from tests.helpers.builds import check
from tests.helpers.cross import make_sdk
from tests.helpers.manual import blocks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="on a Mac, `make ios-test` runs the tests"),
]

PAGE = "docs/ios.md"
STRICT = ["-Xswiftc", "-strict-concurrency=complete", "-Xswiftc", "-warnings-as-errors"]


@pytest.fixture(scope="module")
def toolchain():
    return Path(check("sh", ROOT / "swift/toolchain.sh").strip())


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    """It has the backends that `make xcframework` links in."""
    return make_sdk(tmp_path_factory.mktemp("sdk"), "host", "WITH=xnnpack coreml")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    from tests.swift.files import write_files

    write_files(folder := tmp_path_factory.mktemp("files"))
    return folder


@pytest.fixture
def swift(toolchain, sdk, tmp_path):
    def run(action, package, **variables):
        variables["PATH"] = f"{toolchain}:{os.environ['PATH']}"
        variables["PKG_CONFIG_PATH"] = str(sdk / "lib/pkgconfig")
        folders = "--package-path", package, "--scratch-path", tmp_path / "build"
        rpath = "-Xlinker", f"-rpath={sdk}/lib"
        jobs = "--jobs", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", os.cpu_count())
        return check(toolchain / "swift", action, *folders, *jobs, *rpath, *STRICT, **variables)

    return run


@pytest.mark.parametrize(("package", "only_on_apple"), [("swift", 1), ("examples/ios", 0)])
def test_a_packages_own_tests(swift, files, package, only_on_apple):
    print(printed := swift("test", ROOT / package, DEPUTE_TEST_FILES=str(files)))
    sources = "".join(path.read_text() for path in ROOT.glob(f"{package}/Tests/*/*.swift"))
    count = sources.count("func test") - only_on_apple
    assert f"Executed {count} tests, with 0 failures" in printed.rpartition("'All tests'")[2]


APP_MANIFEST = f"""// swift-tools-version:5.9
import PackageDescription
let package = Package(
  name: "App",
  dependencies: [.package(name: "Depute", path: "{ROOT}/swift")],
  targets: [.executableTarget(name: "App", dependencies: ["Depute"], path: "Sources")])
"""
APP_MAIN = """import Depute
import Foundation
if CommandLine.arguments.count > 1 { try check(depute_load_plugin(CommandLine.arguments[1])) }
let photo = try Data(contentsOf: Bundle.main.url(forResource: "cat", withExtension: "ppm")!)
try await describe(RGBImage(width: 451, height: 300, pixels: Array(photo.suffix(451 * 300 * 3))))
var gray = [Float](repeating: 0, count: 3 * 224 * 224)
let (new, old) = try await (logits(of: gray), classify(&gray))
print("\\nlogits:", new.count, zip(new, old).allSatisfy { abs($0 - $1) < 1e-3 })
"""


def test_the_manuals_code_gives_a_result_on_each_backend(swift, files, tmp_path):
    examples = blocks(PAGE, "swift")
    assert len(examples[0].splitlines()) < 15
    (sources := tmp_path / "app/Sources").mkdir(parents=True)
    (sources.parent / "Package.swift").write_text(APP_MANIFEST)
    (sources / "main.swift").write_text(APP_MAIN)
    (sources / "manual.swift").write_text("\n".join(examples))
    shutil.copy(Path(__file__).with_name("released_example.swift"), sources)
    swift("build", sources.parent)
    bundle = tmp_path / "build/debug"
    for name in ("cat.ppm", "chat.pte", "photo.pte"):
        shutil.copy(files / name, bundle)
    (bundle / "resnet50.pte").symlink_to("photo.pte")
    answer = r"[\w ,]*cat 0\.\d+\n.{50,}\nlogits: 1000 true\n"
    assert re.fullmatch(answer, printed := check(bundle / "App"), re.S), printed

    if platform.machine() != "x86_64":
        pytest.skip("XNNPACK passed. Exporting for Core ML needs x86-64")
    from tests.backends.coreml.mock.build import built
    from tests.backends.coreml.mock.device import mock_device
    from tests.swift.files import export_as_in_the_manual

    export_as_in_the_manual(bundle, "photo.pte")
    with mock_device(built(sanitize=False), tmp_path) as device:
        assert re.fullmatch(answer, printed := check(bundle / "App", device.plugin), re.S), printed
        assert device.events("backing")


def test_all_the_swift_parses_and_is_formatted(toolchain):
    """This is the only check of the code that imports Apple's frameworks."""
    sources = [*ROOT.glob("swift/[PST]*"), *ROOT.glob("examples/ios/[APST]*")]
    settings = "--configuration", ROOT / "swift/.swift-format"
    check(toolchain / "swift-format", "lint", "--strict", "--recursive", *settings, *sources)


# This `make` records its arguments, and gives the host's SDK for every preset.
STAND_INS = {
    "make": """echo "$@" >>"$LOG"
        for word; do case $word in ARGS=*) dist=${word#*DIST=} && dist=${dist%% *} ;; esac; done
        mkdir "$dist" && cp "$ARCHIVE" "$dist"
        """,
    "xcodebuild": """[ "$1" = -create-xcframework ] && shift
        for output; do :; done
        while [ "$1" = -library ] && [ "$3" = -headers ]; do
          slice=$output/$# && mkdir -p "$slice" && cp "$2" "$slice" && cp -R "$4" "$slice/Headers"
          shift 4
        done
        [ "$1" = -output ]
        """,
}


def test_the_xcframeworks_layout(toolchain, sdk, tmp_path):
    command = ["sh", ROOT / "swift/xcframework.sh", tmp_path / "dist", "WITH=xnnpack coreml"]
    refusal = subprocess.run(command, capture_output=True, text=True)
    assert refusal.returncode == 1 and "needs a Mac with Xcode" in refusal.stderr

    for name, script in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh -e\n{script}")
        (tmp_path / name).chmod(0o755)
    variables = {"LOG": str(tmp_path / "log"), "ARCHIVE": f"{sdk}.tar.gz"}
    check(*command, PATH=f"{tmp_path}:{os.environ['PATH']}", **variables)
    presets = re.findall(r"sdk PRESET=(\S+) .* WITH=xnnpack coreml", (tmp_path / "log").read_text())
    known = json.loads((ROOT / "CMakePresets.json").read_text())["configurePresets"]
    assert len(presets) == 3 and set(presets) <= {preset["name"] for preset in known}

    package = tmp_path / "dist/Depute"
    assert (package / "Licenses/NOTICE-coreml").exists()
    dump = check(toolchain / "swift", "package", "--package-path", package, "dump-package")
    runtime = json.loads(dump)["targets"][0]
    assert runtime["type"] == "binary"
    first, *others = (package / runtime["path"]).iterdir()
    assert len(others) == 2
    # As Xcode does, give the compiler only the slice's headers and its static library.
    sources = sorted(package.glob("Sources/Depute/*.swift"))
    (main := tmp_path / "main.swift").write_text(
        "import Foundation\n"
        "do { _ = try Module(contentsOf: URL(fileURLWithPath: CommandLine.arguments[1])) }\n"
        "catch { print(error) }"
    )
    inputs = "-I", first / "Headers", *sources, main, first / "libdepute.a", "-lstdc++"
    check(toolchain / "swiftc", *inputs, "-o", app := tmp_path / "app", cwd=tmp_path)
    assert "Core ML exists only on Apple" in check(app, RELEASED / "coreml_v1.pte")
