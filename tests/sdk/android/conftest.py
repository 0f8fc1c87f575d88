"""The AAR, the example's classes and its assets, each built once."""

import fcntl
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import depute
from tests import ROOT
from tests.helpers.manual import blocks
from tests.sdk.android.support import (
    ANDROID,
    EXAMPLE,
    HERE,
    Host,
    aar_in,
    joined,
    make_aar,
    run,
    unzipped,
)


@pytest.fixture(scope="session")
def debian():
    """Installs the tools, and returns the folder of the jars that Debian 12 lacks."""
    folder = ROOT / "build/android/debian"
    folder.mkdir(parents=True, exist_ok=True)
    # Test processes share the system and the folder.
    with open(ROOT / "build/install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in ("java", "android"):
            run("sh", ROOT / "tools/system_packages.sh", ROOT / f"requirements/{name}.txt")
        if not (folder / "usr/share/java/com.android.dx.jar").exists():
            packages = ["libandroid-23-java", "dalvik-exchange"]
            run("sh", ROOT / "tools/android_debs.sh", folder, *packages)
    return folder / "usr/share/java"


@pytest.fixture(scope="session")
def android_jar(debian):
    return debian / "com.android.android-23.jar"


@pytest.fixture(scope="session")
def aar(debian, tmp_path_factory):
    """The folder of an unpacked AAR with both NPUs and no native libraries."""
    folder = tmp_path_factory.mktemp("aar")
    done = make_aar(folder, "xnnpack", "qualcomm", "mediatek", ANDROID_HOME="")
    assert done.returncode == 0, done.stderr
    return unzipped(aar_in(folder), folder / "unpacked")


@pytest.fixture(scope="session")
def example(aar, android_jar, tmp_path_factory):
    """A folder with the example's classes.jar, resources.apk, and aapt's rules for ProGuard."""
    folder, main = tmp_path_factory.mktemp("example"), EXAMPLE / "src/main"
    # This is the part of Gradle's manifest merging that the AAR needs.
    manifest, library = (ElementTree.parse(p / "AndroidManifest.xml") for p in (main, aar))
    manifest.getroot().set("package", "depute.example")
    manifest.getroot().insert(0, library.find("uses-sdk"))
    manifest.find("application").extend(library.find("application"))
    ElementTree.register_namespace("android", ANDROID.strip("{}"))
    manifest.write(folder / "AndroidManifest.xml")

    inputs = ["-M", "AndroidManifest.xml", "-S", main / "res"]
    inputs += ["-I", "/usr/share/android-framework-res/framework-res.apk"]
    run("aapt", "package", *inputs, "-J", ".", "-G", "aapt.pro", "-F", "resources.apk", cwd=folder)
    flags = ["--release", "8", "-Xlint:all,-options,-classfile", "-Werror"]
    flags += ["-cp", joined(aar / "classes.jar", android_jar)]
    run("javac", *flags, "-d", "classes", "R.java", *main.rglob("*.java"), cwd=folder)
    run("jar", "cf", "classes.jar", "-C", "classes", ".", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def host(android_jar, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    run("cmake", "-S", ROOT / "java", "-B", folder, f"-Ddepute_DIR={depute.cmake_dir()}")
    run("cmake", "--build", folder)
    run("javac", "-cp", android_jar, "-d", folder / "mock", *HERE.glob("mock/**/*.java"))
    return Host(folder, android_jar)


@pytest.fixture(scope="session")
def real_assets(tmp_path_factory):
    """ResNet-50, SmolLM2 and a photograph, from the commands in the example's README."""
    folder = tmp_path_factory.mktemp("real")
    script = blocks("examples/android/README.md", "sh")[0]
    path = joined(Path(sys.executable).parent, os.environ["PATH"])
    run("sh", "-ec", script, cwd=folder, env=os.environ | {"PATH": path})
    return folder / "src/main/assets"
