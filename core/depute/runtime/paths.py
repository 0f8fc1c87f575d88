"""The install locations of the C API's headers and CMake package."""

from pathlib import Path

from depute import _native

# Build products are beside the extension, which an editable install keeps apart from the sources.
_ROOT = Path(_native.__file__).parent


def include_dir() -> str:
    """Return the include path for depute/depute.h, module.hpp and backend.h."""
    return str(_ROOT / "include")


def cmake_dir() -> str:
    """Return the value of `depute_DIR` for CMake's `find_package(depute)`."""
    return str(_ROOT / "lib" / "cmake" / "depute")
