"""Installs the CPU build of the torch that requirements/constraints.txt names, if it can be had.

Otherwise the requirements that are installed next bring the usual build.
"""

import re
import subprocess
import sys
from pathlib import Path

CPU_INDEX = "https://download.pytorch.org/whl/cpu"

if __name__ == "__main__" and sys.platform == "linux":
    constraints = (Path(__file__).parent.parent / "requirements/constraints.txt").read_text()
    (pinned,) = re.findall(r"(?m)^torch==.*", constraints)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", f"{pinned}+cpu"]
    # The user's own indexes come first.
    for index in ([], ["--index-url", CPU_INDEX, "--retries", "1", "--timeout", "15"]):
        if subprocess.run([*pip, *index], capture_output=True).returncode == 0:
            break
    else:
        print("No index offers it. The CUDA build, which is several GB, will be installed instead.")
