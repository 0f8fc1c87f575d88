"""Builds depute's Android library, an AAR with its POM, in a Maven repository on disk.

The classes need a JDK and android.jar. The native libraries need the NDK, and without it the rest
is still built. A backend adds to the manifest and to the POM from its own folder `android`.
"""

import argparse
import io
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
JAVA = ROOT / "java/src"
LIBRARIES = ("libdepute.so", "libdepute_jni.so")
PAGE_SIZE = 16384
POM = "{http://maven.apache.org/POM/4.0.0}"
ElementTree.register_namespace("", POM.strip("{}"))
ElementTree.register_namespace("android", "http://schemas.android.com/apk/res/android")

# The contents of an archive's files, by their paths in it.
Files = dict[str, bytes]


def android_jar() -> Path:
    """Return the newest android.jar of the Android SDK, or else Debian's."""
    if home := os.environ.get("ANDROID_HOME"):
        platforms = Path(home).glob("platforms/android-[0-9][0-9]*/android.jar")
        if newest := max(platforms, default=None):
            return newest
    folder = ROOT / "build/android/debian"
    jar = folder / "usr/share/java/com.android.android-23.jar"
    command = ["sh", str(ROOT / "tools/android_debs.sh"), str(folder), "libandroid-23-java"]
    if not jar.exists() and subprocess.run(command).returncode:
        sys.exit("There is no android.jar. Set ANDROID_HOME to an Android SDK that has a platform.")
    return jar


def zipped(files: Files) -> bytes:
    """Zip the files with a fixed order and date, so that equal files give an equal archive."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def classes() -> bytes:
    sources = sorted([*JAVA.glob("main/java/**/*.java"), *JAVA.glob("android/java/**/*.java")])
    # With android.jar as the boot class path, a call of a method that Android lacks is an error.
    flags = ["-source", "8", "-target", "8", "-bootclasspath", str(android_jar())]
    flags += ["-encoding", "UTF-8", "-Xlint:all,-options,-classfile", "-Werror"]
    with tempfile.TemporaryDirectory() as out:
        subprocess.run(["javac", *flags, "-d", out, *sources], check=True)
        paths = Path(out).rglob("*.class")
        return zipped({path.relative_to(out).as_posix(): path.read_bytes() for path in paths})


def child(parent: ElementTree.Element, tag: str) -> ElementTree.Element:
    (only,) = parent.findall(tag)
    return only


def fragments(backends: list[str], name: str) -> list[ElementTree.Element]:
    """Parse the XML file of this name for each backend that has one."""
    paths = [ROOT / "backends" / backend / "android" / name for backend in backends]
    return [ElementTree.parse(path).getroot() for path in paths if path.exists()]


def serialized(root: ElementTree.Element) -> bytes:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def manifest(backends: list[str]) -> bytes:
    root = ElementTree.parse(JAVA / "android/AndroidManifest.xml").getroot()
    for fragment in fragments(backends, "AndroidManifest.xml"):
        child(root, "application").extend(child(fragment, "application"))
    return serialized(root)


def pom(backends: list[str], version: str) -> bytes:
    root = ElementTree.parse(JAVA / "android/pom.xml").getroot()
    child(root, f"{POM}version").text = version
    for fragment in fragments(backends, "dependencies.xml"):
        child(root, f"{POM}dependencies").extend(fragment)
    return serialized(root)


def presets_by_abi() -> dict[str, str]:
    presets = json.loads((ROOT / "CMakePresets.json").read_text())["configurePresets"]
    abis = {
        preset["name"]: preset.get("cacheVariables", {}).get("ANDROID_ABI") for preset in presets
    }
    return {abi: name for name, abi in abis.items() if abi}


def page_alignment(library: bytes) -> int:
    """Return the least alignment of a 64-bit ELF file's loadable segments."""
    table, entry_size, count = struct.unpack_from("<32xQ14xHH", library)
    segments = (struct.unpack_from("<I44xQ", library, table + i * entry_size) for i in range(count))
    pt_load = 1
    return min(alignment for kind, alignment in segments if kind == pt_load)


def native_files(abi: str, preset: str, backends: list[str], dist: Path) -> Files:
    """Build the SDK for one ABI, and return its libraries and their licenses."""
    arguments = f"ARGS=-DDEPUTE_DIST={dist} {os.environ.get('ARGS', '')}".strip()
    command = [os.environ.get("MAKE", "make"), "sdk", f"PRESET={preset}", arguments]
    subprocess.run([*command, f"WITH={' '.join(backends)}"], cwd=ROOT, check=True)
    with tarfile.open(dist / f"depute-sdk-{preset}.tar.gz") as archive:
        sdk = {
            member.name.partition("/")[2]: file.read()
            for member in archive
            if re.search(r"/lib/[^/]*\.so$|/share/depute/", member.name)
            and (file := archive.extractfile(member))
        }
    files = {
        name.replace("share/", "META-INF/", 1): data
        for name, data in sdk.items()
        if name.startswith("share/")
    }
    for name in LIBRARIES:
        files[f"jni/{abi}/{name}"] = library = sdk[f"lib/{name}"]
        if (alignment := page_alignment(library)) < PAGE_SIZE:
            sys.exit(
                f"{name} for {abi} is aligned to {alignment} bytes, so a phone with 16 KB pages "
                f"could not load it. Delete build/{preset}, and use the NDK r27 or later."
            )
    return files


def main() -> None:
    presets = presets_by_abi()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", help="the backends to link in")
    parser.add_argument("--abis", nargs="*", choices=presets, help="the default is all")
    parser.add_argument("--dist", type=Path, default=ROOT / "dist", help="where maven/ goes")
    options = parser.parse_args()
    backends, abis = list(dict.fromkeys(options.backends)), options.abis or list(presets)
    native = sorted(path.parent.name for path in ROOT.glob("backends/*/CMakeLists.txt"))
    if unknown := [name for name in backends if name not in native]:
        parser.error(f'there is no native backend "{unknown[0]}". Choose from: {" ".join(native)}')
    if not shutil.which("javac"):
        sys.exit("There is no javac. Install a JDK, and put it on PATH.")

    files = {
        "AndroidManifest.xml": manifest(backends),
        "classes.jar": classes(),
        "proguard.txt": (JAVA / "main/resources/META-INF/proguard/depute.pro").read_bytes(),
        "R.txt": b"",
        **{f"META-INF/depute/{name}": (ROOT / name).read_bytes() for name in ("LICENSE", "NOTICE")},
    }
    dist, has_ndk = options.dist.resolve(), bool(os.environ.get("ANDROID_NDK_HOME"))
    for abi in abis if has_ndk else []:
        files |= native_files(abi, presets[abi], backends, dist)

    version = child(ElementTree.parse(ROOT / "java/pom.xml").getroot(), f"{POM}version").text or ""
    folder = dist / "maven/depute/depute-android" / version
    folder.mkdir(parents=True, exist_ok=True)
    (aar := folder / f"depute-android-{version}.aar").write_bytes(zipped(files))
    aar.with_suffix(".pom").write_bytes(pom(backends, version))
    print(f"Wrote {aar} and its POM.")
    if not has_ndk:
        print(
            f"The AAR lacks {' and '.join(LIBRARIES)} for {' and '.join(abis)}, so an app will "
            "compile against it but cannot load a model. To build them, set ANDROID_NDK_HOME to "
            "the NDK r27 or later.",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
