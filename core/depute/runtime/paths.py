"""Where the C API's files were installed."""

from pathlib import Path

from depute import _native

# In an editable install, this is not the folder of the Python sources.
_ROOT = Path(_native.__file__).parent


def include_dir() -> str:
    """The folder that holds depute/depute.h, module.hpp and backend.h."""
    return str(_ROOT / "include")


def cmake_dir() -> str:
    """The value of `depute_DIR` for CMake's `find_package(depute)`."""
    return str(_ROOT / "lib" / "cmake" / "depute")
