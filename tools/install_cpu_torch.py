"""Installs the CPU build of the torch that requirements/constraints.txt names, if pip finds it.

Otherwise the requirements that are installed next bring the usual build.
"""

import re
import subprocess
import sys
from pathlib import Path

ADVICE = """\
None of pip's indexes offers it, so the CUDA build, which is several GB, will be installed.
To avoid that, press Ctrl-C, and run this again with PIP_EXTRA_INDEX_URL set to the index that
PyTorch's installation page gives for the CPU."""

if __name__ == "__main__" and sys.platform == "linux":
    constraints = (Path(__file__).parent.parent / "requirements/constraints.txt").read_text()
    (pinned,) = re.findall(r"(?m)^torch==.*", constraints)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", f"{pinned}+cpu"]
    if subprocess.run(pip, capture_output=True).returncode:
        print(ADVICE)
