"""Builds the sdists, and from them the wheels of each platform, on one Linux machine.

Only the main package, depute, needs a wheel for each Python version. Building from the sdists
proves that they are complete.
"""

import argparse
import platform
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib

from tools import conda

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build/dist"
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
THIS_PLATFORM = f"manylinux-{platform.machine()}"
# Each platform has a file in sdk/toolchains, and maps to its wheel tag and the conda platform of
# its Python headers. None means the host's, as x86-64 and aarch64 Linux can share headers.
PLATFORMS = {
    "manylinux-x86_64": ("manylinux_2_28_x86_64", None),
    "manylinux-aarch64": ("manylinux_2_28_aarch64", None),
    "windows-x86_64": ("win_amd64", "win-64"),
    "macos-arm64": ("macosx_13_0_arm64", "osx-arm64"),
}


@dataclass(frozen=True)
class Package:
    folder: Path

    @property
    def settings(self) -> dict[str, Any]:
        return tomllib.loads((self.folder / "pyproject.toml").read_text("utf-8"))

    @property
    def name(self) -> str:
        return str(self.settings["project"]["name"])

    def builds_for(self, target: str) -> bool:
        """A package builds for Linux, and for the platforms that its pyproject.toml lists."""
        links_an_sdk = any(
            not need.startswith(("scikit-build-core", "pybind11"))
            for need in self.settings["build-system"]["requires"]
        )
        listed = self.settings["tool"].get("depute", {}).get("platforms", [])
        # A vendor's SDK is installed only for the host, so it cannot be linked in a cross build.
        is_linux = target == THIS_PLATFORM if links_an_sdk else target.startswith("manylinux")
        return is_linux or target in listed


def build(kind: str, source: Path, out: Path, settings: dict[str, object]) -> None:
    flags = [f"-C{key}={value}" for key, value in settings.items()]
    command = [sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "-o", str(out)]
    subprocess.run([*command, *flags, str(source)], check=True)


def unpacked_sdist(package: Package, out: Path) -> Path:
    """Unpack over the last build's copy, so that unchanged files are not compiled again."""
    build("sdist", package.folder, out, {})
    stem = f"{package.name.replace('-', '_')}-{package.settings['project']['version']}"
    with tarfile.open(out / f"{stem}.tar.gz") as archive:
        files = {WORK / m.name: f.read() for m in archive if (f := archive.extractfile(m))}
    for stale in {path for path in (WORK / stem).rglob("*") if path.is_file()} - set(files):
        stale.unlink()
    for path, data in files.items():
        if not path.exists() or path.read_bytes() != data:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    return WORK / stem


def build_wheels(
    package: Package, source: Path, target: str, pythons: list[str], out: Path
) -> None:
    tag, conda_platform = PLATFORMS[target]
    if target.startswith("manylinux"):
        conda.manylinux_gcc(target.partition("-")[2])
    settings: dict[str, object] = {
        "build-dir": WORK / target / package.name,
        "cmake.toolchain-file": ROOT / f"sdk/toolchains/{target}.cmake",
        "cmake.define.DEPUTE_WERROR": "ON",
    }
    if package.folder != ROOT:
        print(f"Building {package.name} for {target}", flush=True)
        return build("wheel", source, out, settings | {"wheel.tags": f"py3-none-{tag}"})
    for version in pythons:
        print(f"Building {package.name} for {target} and Python {version}", flush=True)
        abi = "cp" + version.replace(".", "")
        settings["cmake.define.DEPUTE_PYTHON"] = conda.python(version, conda_platform)
        build("wheel", source, out, settings | {"wheel.tags": f"{abi}-{abi}-{tag}"})


def main() -> None:
    folders = {"core": ROOT} | {
        p.parent.name: p.parent for p in ROOT.glob("backends/*/pyproject.toml")
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    parser.add_argument("--platforms", nargs="+", choices=PLATFORMS, default=list(PLATFORMS)[:2])
    parser.add_argument("--pythons", nargs="+", choices=PYTHONS, default=list(PYTHONS))
    parser.add_argument("--packages", nargs="+", choices=folders, default=sorted(folders))
    options = parser.parse_args()
    for package in (Package(folders[name]) for name in options.packages):
        source = unpacked_sdist(package, options.out)
        if not (source / "CMakeLists.txt").exists():
            build("wheel", source, options.out, {})
            continue
        for target in filter(package.builds_for, options.platforms):
            build_wheels(package, source, target, options.pythons, options.out)


if __name__ == "__main__":
    main()
