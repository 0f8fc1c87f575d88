"""Builds of the runtime under clang's sanitizers, which are kept in build/ for the next time."""

import fcntl
import os
import subprocess
from pathlib import Path

import depute
from tests import ROOT


def sanitized(sanitizer, targets, *settings):
    """The folder in which these targets have been built."""
    folder = ROOT / "build" / sanitizer
    folder.mkdir(parents=True, exist_ok=True)
    compilers = "-DCMAKE_C_COMPILER=clang", "-DCMAKE_CXX_COMPILER=clang++"
    own = f"-DDEPUTE_SANITIZE={sanitizer}", "-DDEPUTE_WIDE_VECTORS=OFF"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        check("cmake", "-S", ROOT, "-B", folder, "-GNinja", *compilers, *own, *settings)
        check("cmake", "--build", folder, "-t", *targets)
    return folder


def compiled(source, folder):
    """A C program, linked with the installed library."""
    program, library = folder / source.stem, Path(depute.cmake_dir()).parents[1]
    flags = "-Wall", "-Wextra", "-Werror", "-pthread", "-I", depute.include_dir()
    links = f"-L{library}", f"-Wl,-rpath,{library}", "-ldepute"
    check("cc", *flags, source, *links, "-o", program)
    return program


def check(*command, cwd=None, **environment):
    """What it prints. It must succeed, which it does not after a sanitizer's report."""
    variables = os.environ | {"UBSAN_OPTIONS": "print_stacktrace=1"} | environment
    done = subprocess.run(
        list(map(str, command)), capture_output=True, errors="replace", cwd=cwd, env=variables
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-6000:]}"
    return done.stdout
