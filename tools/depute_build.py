"""The build backend: scikit-build-core, with extras that find their plugins in this checkout.

The plugins are on no package index. So the metadata that pip resolves points each of them at its
folder here, while a built wheel keeps the plain names and installs with `--find-links`.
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
PLUGIN = re.compile(r"^Requires-Dist: depute-(\w+) *==[^;\s]+ *;", re.MULTILINE)


def _git(*words: str) -> str:
    return subprocess.check_output(["git", "-C", str(ROOT), *words], text=True).strip()


def _location(name: str) -> str:
    # pip deletes its own clone, and may cache a wheel whose metadata would then name nothing.
    temporary = ROOT.parent.name.startswith("pip-install-") or ROOT.name.startswith(
        "pip-req-build-"
    )
    if temporary and (ROOT / ".git").exists():
        origin = _git("remote", "get-url", "origin")
        origin = Path(origin).as_uri() if origin.startswith("/") else origin
        return f"git+{origin}@{_git('rev-parse', 'HEAD')}#subdirectory=backends/{name}"
    return (ROOT / "backends" / name).as_uri()


def _point_at_plugins(directory: str, dist_info: str) -> str:
    def rewrite(match: re.Match[str]) -> str:
        if not (ROOT / "backends" / match[1]).is_dir():
            return match[0]
        return f"Requires-Dist: depute-{match[1]} @ {_location(match[1])} ;"

    metadata = Path(directory, dist_info, "METADATA")
    metadata.write_text(PLUGIN.sub(rewrite, metadata.read_text("utf-8")), "utf-8")
    return dist_info


def prepare_metadata_for_build_wheel(directory: str, config_settings: Any = None) -> str:
    dist_info = build.prepare_metadata_for_build_wheel(directory, config_settings)
    return _point_at_plugins(directory, dist_info)


def prepare_metadata_for_build_editable(directory: str, config_settings: Any = None) -> str:
    dist_info = build.prepare_metadata_for_build_editable(directory, config_settings)
    return _point_at_plugins(directory, dist_info)


def build_wheel(directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    return build.build_wheel(directory, config_settings)


def build_editable(
    directory: str, config_settings: Any = None, metadata_directory: Any = None
) -> str:
    return build.build_editable(directory, config_settings)
