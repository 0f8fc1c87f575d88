"""Builds the mock and the plugin that opens it. Builds are kept in build/ for the next time."""

import fcntl
import platform
from pathlib import Path

from tests import ROOT
from tests.helpers.builds import check


def built(sanitize: bool) -> Path:
    """Return the folder that holds libmock.so, and the plugin in plugin/."""
    folder = ROOT / "build" / ("coreml-mock-address" if sanitize else "coreml-mock")
    folder.mkdir(parents=True, exist_ok=True)
    # On x86-64, Clang 14 needs F16C to convert fp16 without its own runtime library.
    flags = "-g1 -fsanitize=address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all"
    flags += " -mf16c" * (platform.machine() == "x86_64")
    settings = ["-DCMAKE_CXX_COMPILER=clang++", f"-DCMAKE_CXX_FLAGS={flags}"] * sanitize
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        check("cmake", "-S", Path(__file__).parent, "-B", folder, "-GNinja", *settings)
        check("cmake", "--build", folder)
    return folder
