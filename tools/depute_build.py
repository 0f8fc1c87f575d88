"""depute's PEP 517 build backend: scikit-build-core, with extras that point into this checkout.

The backend plugins are on no package index. So in the metadata that pip resolves, each plugin's
requirement points at its folder in backends/, while a built wheel keeps the plain package names.
When pip installs from a git URL, the requirements point at that URL and commit instead, both in
that metadata and in the wheel.
"""

import re
import subprocess
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (  # noqa: F401
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

ROOT = Path(__file__).resolve().parent.parent
PLUGIN = re.compile(r"\bdepute-(\w+) *==[\w.]+")


def _git(*words: str) -> str:
    return subprocess.check_output(["git", "-C", str(ROOT), *words], text=True).strip()


def _in_pips_clone() -> bool:
    temporary = ROOT.parent.name.startswith(("pip-install-", "pip-wheel-", "pip-download-"))
    return (temporary or ROOT.name.startswith("pip-req-build-")) and (ROOT / ".git").exists()


def _location(name: str) -> str:
    if not _in_pips_clone():
        return (ROOT / "backends" / name).as_uri()
    origin = _git("remote", "get-url", "origin")
    if origin.startswith("/"):
        origin = Path(origin).as_uri()
    # A requirement's URL must have a host.
    origin = origin.replace("file:///", "file://localhost/")
    return f"git+{origin}@{_git('rev-parse', 'HEAD')}#subdirectory=backends/{name}"


def _point_at_plugins(file: Path) -> None:
    def rewrite(match: re.Match[str]) -> str:
        is_here = (ROOT / "backends" / match[1]).is_dir()
        return f"depute-{match[1]} @ {_location(match[1])} " if is_here else match[0]

    file.write_text(PLUGIN.sub(rewrite, file.read_text("utf-8")), "utf-8")


def prepare_metadata_for_build_wheel(directory: str, config_settings: Any = None) -> str:
    dist_info = build.prepare_metadata_for_build_wheel(directory, config_settings)
    _point_at_plugins(Path(directory, dist_info, "METADATA"))
    return dist_info


def prepare_metadata_for_build_editable(directory: str, config_settings: Any = None) -> str:
    dist_info = build.prepare_metadata_for_build_editable(directory, config_settings)
    _point_at_plugins(Path(directory, dist_info, "METADATA"))
    return dist_info


def build_wheel(directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    if _in_pips_clone():
        # pip caches the wheel that it builds from a commit, and a later install reads the cached
        # wheel's requirements. So the wheel too must point at the plugins.
        _point_at_plugins(ROOT / "pyproject.toml")
    return build.build_wheel(directory, config_settings)


def build_editable(
    directory: str, config_settings: Any = None, metadata_directory: Any = None
) -> str:
    return build.build_editable(directory, config_settings)
