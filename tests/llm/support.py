"""Lets a program with no Python load llguidance."""

import os
import re
import subprocess
from pathlib import Path

import llguidance


def with_llguidance(folder):
    """Build a libllguidance.so, and return an environment in which the loader finds it.

    The real one is built with cargo. The wheel's extension has the same C API, and loads in any
    process once placeholders stand for Python's symbols, which that API never uses.
    """
    (extension,) = Path(llguidance.__file__).parent.glob("_lib.*.so")
    needed = subprocess.check_output(["nm", "-D", "--undefined-only", extension], text=True)
    source = "".join(f"char {name}[1];\n" for name in re.findall(r" (_?Py\w+)", needed))
    command = ["cc", "-shared", "-fPIC", "-o", folder / "libllguidance.so", "-Wl,--no-as-needed"]
    subprocess.run([*command, extension, "-xc", "-"], input=source, text=True, check=True)
    return os.environ | {"LD_LIBRARY_PATH": str(folder)}
