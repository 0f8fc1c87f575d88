"""Installs compilers and Pythons from conda-forge into build/conda, once."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "build/conda"


def environment(name: str, *packages: str, platform: str | None = None) -> Path:
    """Return the folder of the environment `name`. `platform` is conda's, such as win-64."""
    prefix, marker = FOLDER / name, FOLDER / f"{name}.installed"
    if marker.exists():
        return prefix
    if not shutil.which("micromamba"):
        sys.exit(f"{packages[0]} comes from conda-forge. Install micromamba, which fetches it.")
    shutil.rmtree(prefix, ignore_errors=True)
    command = ["micromamba", "create", "-yq", "--override-channels", "-c", "conda-forge"]
    chosen = ["--platform", platform] if platform else []
    subprocess.run([*command, "-p", str(prefix), *chosen, *packages], check=True)
    marker.touch()
    return prefix


def python(version: str, platform: str | None = None) -> Path:
    name = f"python{version}-{platform or 'host'}"
    return environment(name, f"python={version}", "pip", platform=platform)


def manylinux_gcc(processor: str) -> Path:
    """Install a GCC for glibc 2.28, in the folder that sdk/toolchains/manylinux.cmake expects."""
    target = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[processor]
    prefix = environment(f"gcc-{processor}", f"gxx_{target}=14", f"sysroot_{target}=2.28")
    # conda's GCC adds its own folder to the rpath of every binary, so remove that from its specs.
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        if (text := re.sub(r"-rpath [^\s}]+", "", specs.read_text())) != specs.read_text():
            specs.unlink()  # It may be a hard link to conda's cache.
            specs.write_text(text)
    return prefix
