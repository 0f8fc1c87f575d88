"""Programs outside the checkout, built against the archive of `make sdk` alone."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import depute
from benchmarks import workloads
from tests import RELEASED, ROOT
from tests.helpers.common import assert_close
from tests.helpers.cross import QEMU, make_sdk
from tests.helpers.manual import blocks

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    return make_sdk(tmp_path_factory.mktemp("sdk"), "host")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """A folder with the example's sources, resnet50 and a photograph."""
    folder = tmp_path_factory.mktemp("app")
    subprocess.run([sys.executable, ROOT / "examples/classify/export_model.py", folder], check=True)
    return shutil.copytree(ROOT / "examples/classify/native", folder, dirs_exist_ok=True)


def assert_classifies(app, command, photograph="cat.ppm"):
    words = [*command, "resnet50.pte", photograph, "labels.txt"]
    index, logit, label = subprocess.check_output(words, cwd=app, text=True).split(maxsplit=2)
    logits = np.array(json.loads((app / "pytorch.json").read_text())["logits"])
    assert int(index) == logits.argmax() and "cat" in label
    assert float(logit) == pytest.approx(logits.max(), abs=1e-4 * np.abs(logits).max())


def test_with_cmake(sdk, app):
    for words in ([f"-DCMAKE_PREFIX_PATH={sdk}", "-B", "out"], ["--build", "out"]):
        subprocess.run(["cmake", *words], cwd=app, check=True)
    assert b"libdepute" not in subprocess.check_output(["ldd", app / "out/classify_c"])
    assert_classifies(app, ["out/classify_c"])
    assert_classifies(app, ["out/classify_cpp"])


def test_the_manual_with_pkg_config(sdk, app):
    (app / "main.c").write_text(blocks("docs/c.md", "c")[0])
    (app / "main.cpp").write_text(blocks("docs/c.md", "cpp")[0])
    environment = os.environ | {"SDK": str(sdk)}
    script = blocks("docs/c.md", "sh")[1]
    printed = subprocess.check_output(["sh", "-ec", script], cwd=app, env=environment).split()
    (logits,) = depute.load(app / "resnet50.pte").run(np.zeros((1, 3, 224, 224), np.float32))
    assert [float(word) for word in printed] == pytest.approx([logits[0, 0]] * 3, abs=1e-4)


def test_beside_an_app_with_the_same_symbols(sdk, app):
    """Both have instances of the standard library's templates, and a function of XNNPACK's name."""
    (app / "own.cpp").write_text('extern "C" int xnn_initialize(void*) { return 5; }')
    files = ["classify.cpp", "own.cpp", sdk / "lib/libdepute.a"]
    subprocess.run(
        ["c++", "-std=c++17", f"-I{sdk}/include", *files, "-o", "both"], cwd=app, check=True
    )
    assert_classifies(app, ["./both"])


def test_with_java(sdk, app):
    subprocess.run(["make", "jar"], cwd=ROOT, check=True)
    # A mapped file installs a SIGBUS handler, about which -Xcheck:jni would print a warning.
    options = ["-Xcheck:jni", "-XX:+AllowUserSignalHandlers", "-Djava.awt.headless=true"]
    options.append(f"-Djava.library.path={sdk}/lib")
    jar = ROOT / f"dist/depute-{depute.__version__}.jar"
    assert_classifies(app, ["java", *options, "-cp", jar, "Classify.java"], "cat.png")


@pytest.mark.parametrize(("library", "flag"), [("libdepute.so", "-D"), ("libdepute.a", "-g")])
def test_only_the_c_api_is_exported(sdk, library, flag):
    listed = subprocess.check_output(["nm", flag, "-j", "--defined-only", sdk / "lib" / library])
    headers = "".join(path.read_text() for path in sdk.glob("include/depute/*.h"))
    declared = set(re.findall(r"^DEPUTE_API [^(]*(depute_\w+)\(", headers, re.M))
    assert set(listed.decode().split()) == declared - {"depute_memory_used"}


def test_mobilenet_on_aarch64_in_a_small_library(tmp_path):
    model, (image,) = workloads.WORKLOADS["mobilenet_v2"]()
    depute.export(model, (image,), partitioners=["xnnpack"]).save(file := tmp_path / "model.pte")
    np.save(tmp_path / "image.npy", image)
    sdk = make_sdk(tmp_path, "linux-aarch64", f"MODELS={file}")
    assert (sdk / "lib/libdepute.so").stat().st_size < 2_500_000

    command = [*QEMU, sdk / "bin/depute-run", file, "image.npy", "--output", "."]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_close([np.load(tmp_path / "output_0.npy")], model(image))


def test_every_backend_that_can_be_linked_in(tmp_path):
    """Each is asked whether it can run, with no plugin loaded."""
    sdk = make_sdk(tmp_path, "host", "WITH=xnnpack vulkan qualcomm mediatek cadence")
    for file in ("cadence_v1", "mediatek_v1", "qualcomm_v1_graph"):
        command = [sdk / "bin/depute-run", RELEASED / f"{file}.pte"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert "output 0" in done.stdout or "it cannot run here" in done.stderr
