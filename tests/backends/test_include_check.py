"""The lint check that keeps backends to depute's public headers and CMake files."""

import subprocess
import sys

import pytest

from tests import ROOT

SOURCE, CMAKE = "runtime/plugin.cpp", "CMakeLists.txt"
FILES = [
    "core/include/depute/backend.hpp",
    "core/runtime/kernel.hpp",
    "backends/acme/runtime/blob.hpp",
    "backends/other/runtime/blob.hpp",
    "backends/other/runtime/device.hpp",
]


@pytest.mark.parametrize(
    ("name", "line", "allowed"),
    [
        (SOURCE, '#include "depute/backend.hpp"', True),
        (SOURCE, '#include "blob.hpp"', True),
        (SOURCE, '#include "runtime/blob.hpp"', True),
        (SOURCE, "#include <vulkan/vulkan.h>", True),
        (SOURCE, '#include "depute/detail/failure.hpp"', False),
        (SOURCE, '#include "depute/../../runtime/kernel.hpp"', False),
        (SOURCE, "#include <runtime/kernel.hpp>", False),
        (SOURCE, '#include "../../../core/runtime/kernel.hpp"', False),
        (SOURCE, '#include "device.hpp"', False),
        (CMAKE, "set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/../../core/include/depute)", True),
        (CMAKE, "file(GLOB license ${MLX_DIR}/../../LICENSE)", True),
        (CMAKE, "include(${PROJECT_SOURCE_DIR}/../../core/selective.cmake)", False),
        (CMAKE, "include(../../core/selective.cmake)", False),
        (CMAKE, "include_directories(${DEPUTE_INCLUDE_DIR}/..)", False),
        ("pyproject.toml", '"../../core/runtime/kernel.hpp" = "include/kernel.hpp"', False),
    ],
)
def test_a_planted_line(tmp_path, name, line, allowed):
    for path in map(tmp_path.joinpath, FILES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "backends/acme" / name).write_text(f"\n{line}\n")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    command = [sys.executable, ROOT / "tools/check_backend_includes.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    report = f"backends/acme/{name}:2: not public: {line}\n"
    assert (done.returncode, done.stderr) == ((0, "") if allowed else (1, report))
