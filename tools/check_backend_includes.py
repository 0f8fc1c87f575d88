"""Checks that each backend's native code uses only what an outside vendor can use.

A backend may include its own headers, depute's public headers (core/include), and third-party
headers. Its CMake files and pyproject.toml may refer to nothing else in this repository.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*(?:include|import)\s*["<]([^">]+)')
BUILD_FILE = re.compile(r"CMakeLists\.txt|.*\.cmake|pyproject\.toml")
SOURCE_SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".m", ".mm", ".inc", ".glsl", ".comp"}


def _project_files(root: Path) -> list[Path]:
    """List the repository's files, except tests/, which has stand-ins for third-party headers."""
    command = ["git", "ls-files", "-co", "--exclude-standard", ":!tests"]
    names = subprocess.check_output(command, cwd=root, text=True).splitlines()
    return [root / name for name in names if (root / name).is_file()]


def _possible_headers(file: Path, name: str, backend: Path, files: list[Path]) -> list[Path]:
    """The files that `#include "name"` may mean. A third party's header gives none."""
    if name.startswith("depute/"):
        public = backend.parents[1] / "core/include" / name
        return [public.resolve() if public.is_file() else Path(name)]
    if ".." in name or (file.parent / name).is_file():
        return [(file.parent / name).resolve()]
    return [other for other in files if str(other).endswith(f"/{name}")]


def _build_paths(file: Path, line: str, backend: Path) -> Iterator[Path]:
    """The paths in a line of a build file, except those that start from a third party's folder."""
    root = backend.parents[1]
    folders = {
        "${PROJECT_SOURCE_DIR}": backend,
        "${CMAKE_CURRENT_SOURCE_DIR}": backend,
        "${CMAKE_CURRENT_LIST_DIR}": file.parent,
        "${CMAKE_SOURCE_DIR}": root,  # when the SDK's build includes the backend
        "${DEPUTE_INCLUDE_DIR}": root / "core/include",
    }
    for word in re.split(r"""[\s()"';=]+""", line.partition("#")[0]):
        first, _, rest = word.removeprefix("-I").partition("/")
        if first in folders or first == "..":
            yield (folders.get(first, file.parent.parent) / rest).resolve()


def violations(root: Path) -> Iterator[str]:
    files = _project_files(root)
    for file in files:
        parts = file.relative_to(root).parts
        is_source = file.suffix in SOURCE_SUFFIXES
        if parts[0] != "backends" or not (is_source or BUILD_FILE.fullmatch(file.name)):
            continue
        backend = root / "backends" / parts[1]

        def is_allowed(path: Path, backend: Path = backend) -> bool:
            return path.is_relative_to(backend) or path.is_relative_to(root / "core/include")

        for number, line in enumerate(file.read_text("utf-8").splitlines(), 1):
            if is_source:
                match = INCLUDE.match(line)
                headers = _possible_headers(file, match[1], backend, files) if match else []
                is_public = not headers or any(map(is_allowed, headers))
            else:
                is_public = all(map(is_allowed, _build_paths(file, line, backend)))
            if not is_public:
                yield f"{file.relative_to(root)}:{number}: not public: {line.strip()}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path.cwd().resolve())) or None)
