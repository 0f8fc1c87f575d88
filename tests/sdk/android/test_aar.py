"""What `make aar` writes, and that it and the example become Android's formats."""

import re
import tarfile
import zipfile
from importlib import metadata
from xml.etree import ElementTree

import pytest

import depute
from tests import ROOT
from tests.sdk.android.support import ANDROID, EXAMPLE, aar_in, make_aar, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("debian")]


def vendor_libraries(folder):
    with zipfile.ZipFile(aar_in(folder)) as aar:
        manifest = ElementTree.fromstring(aar.read("AndroidManifest.xml"))
    entries = manifest.findall("application/uses-native-library")
    # A required library would stop the app from installing on other vendors' phones.
    assert all(entry.get(f"{ANDROID}required") == "false" for entry in entries)
    return {entry.get(f"{ANDROID}name") for entry in entries}


def dependencies(folder):
    pom = ElementTree.parse(aar_in(folder).with_suffix(".pom"))
    assert (pom.findtext("{*}packaging"), pom.findtext("{*}version")) == ("aar", depute.__version__)
    return {
        f"{x.findtext('{*}groupId')}:{x.findtext('{*}artifactId')}": x.findtext("{*}version")
        for x in pom.findall("{*}dependencies/{*}dependency")
    }


def test_without_an_ndk_it_builds_the_rest_and_says_what_is_missing(tmp_path):
    done = make_aar(tmp_path, "xnnpack")
    assert done.returncode == 0, done.stderr
    assert "lacks libdepute.so and libdepute_jni.so for arm64-v8a and x86_64" in done.stderr
    assert "ANDROID_NDK_HOME" in done.stderr
    with zipfile.ZipFile(aar_in(tmp_path)) as aar:
        tops = {name.split("/")[0] for name in aar.namelist()}
    assert tops == {"AndroidManifest.xml", "classes.jar", "proguard.txt", "R.txt", "META-INF"}
    assert not vendor_libraries(tmp_path) and not dependencies(tmp_path)

    first = aar_in(tmp_path).read_bytes()
    assert make_aar(tmp_path, "xnnpack").returncode == 0
    assert aar_in(tmp_path).read_bytes() == first


def test_each_npu_brings_its_libraries(tmp_path):
    assert make_aar(tmp_path, "qualcomm").returncode == 0
    assert vendor_libraries(tmp_path) == {"libcdsprpc.so"}
    assert make_aar(tmp_path, "qualcomm", "mediatek").returncode == 0
    assert {"libcdsprpc.so", "libneuronusdk_adapter.mtk.so"} < vendor_libraries(tmp_path)

    # The phone must get the releases that export and the tests use.
    versions = dependencies(tmp_path)
    pins = (ROOT / "backends/qualcomm/requirements.txt").read_text()
    assert f"onnxruntime-qnn=={versions['com.qualcomm.qti:onnxruntime-android-qnn']};" in pins
    assert "com.qualcomm.qti:qnn-runtime" in versions
    litert = versions["com.google.ai.edge.litert:litert"]
    assert litert == versions["com.google.ai.edge.litert:litert-npu-runtime-mediatek"]
    assert litert.split(".")[:2] == metadata.version("ai-edge-litert").split(".")[:2]


def test_an_unknown_backend_is_refused(tmp_path):
    done = make_aar(tmp_path, "xnpack")
    assert done.returncode and 'there is no native backend "xnpack"' in done.stderr


def make_with_a_mock_ndk(folder, page_size, *words):
    """`make sdk` only records its arguments, and its archives are made here with this compiler."""
    (folder / "make").write_text(f'#!/bin/sh\necho "$@" >>{folder}/calls\n')
    (folder / "make").chmod(0o755)
    for preset in ("android-arm64", "android-x86_64"):
        with tarfile.open(folder / f"depute-sdk-{preset}.tar.gz", "w:gz") as archive:
            archive.add(ROOT / "NOTICE", f"depute-sdk-{preset}/share/depute/licenses/other")
            for name in ("libdepute.so", "libdepute_jni.so"):
                flags = ["-shared", f"-Wl,-z,max-page-size={page_size}", "-o", folder / name]
                run("cc", "-xc", "-", *flags, input=f'char which[] = "{preset} {name}";')
                archive.add(folder / name, f"depute-sdk-{preset}/lib/{name}")
    return make_aar(folder, *words, ANDROID_NDK_HOME="ndk", MAKE=str(folder / "make"))


def test_each_abi_gets_its_libraries(tmp_path):
    done = make_with_a_mock_ndk(tmp_path, 16384, "xnnpack", "vulkan")
    assert (done.returncode, done.stderr) == (0, "")
    calls = re.findall(r"^sdk PRESET=(\S+) .* WITH=(.*)", (tmp_path / "calls").read_text(), re.M)
    assert calls == [("android-arm64", "xnnpack vulkan"), ("android-x86_64", "xnnpack vulkan")]
    with zipfile.ZipFile(aar_in(tmp_path)) as aar:
        assert "META-INF/depute/licenses/other" in aar.namelist()
        for abi, preset in [("arm64-v8a", "android-arm64"), ("x86_64", "android-x86_64")]:
            for name in ("libdepute.so", "libdepute_jni.so"):
                assert f"{preset} {name}".encode() in aar.read(f"jni/{abi}/{name}")


def test_a_library_for_4_kb_pages_is_refused(tmp_path):
    done = make_with_a_mock_ndk(tmp_path, 4096, "xnnpack", "--abis", "x86_64")
    assert done.returncode and "libdepute.so for x86_64 is aligned to 4096 bytes" in done.stderr
    assert not aar_in(tmp_path).exists()


def test_the_aar_and_the_example_dex(aar, example, debian, tmp_path):
    jars = [aar / "classes.jar", example / "classes.jar"]
    dx = ["java", "-cp", debian / "com.android.dx.jar", "com.android.dx.command.Main", "--dex"]
    run(*dx, "--min-sdk-version=28", f"--output={tmp_path}/classes.dex", *jars)
    dex = (tmp_path / "classes.dex").read_bytes()
    assert dex.startswith(b"dex\n")

    manifest = run("aapt", "dump", "xmltree", example / "resources.apk", "AndroidManifest.xml")
    assert "libcdsprpc.so" in manifest
    components = set(re.findall(r'android:name\S*="\.(\w+)"', manifest))
    assert {"MainActivity", "Report"} < components
    for name in [*(f"example/{name}" for name in components), "android/Assets", "Module"]:
        assert f"Ldepute/{name};".encode() in dex


def test_the_versions_agree(aar):
    presets = (ROOT / "CMakePresets.json").read_text()
    level = ElementTree.parse(aar / "AndroidManifest.xml").find("uses-sdk")
    assert "android-" + level.get(f"{ANDROID}minSdkVersion") in presets
    for page in (ROOT / "docs/android.md", EXAMPLE / "build.gradle.kts"):
        assert f'"depute:depute-android:{depute.__version__}"' in page.read_text()
