"""The most fp32 arithmetic that this machine can do."""

import subprocess
import tempfile
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".cpp")


def gflops(threads: int) -> float:
    flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "peak"
        core = SOURCE.parents[1] / "core"
        subprocess.run(["c++", *flags, "-I", core, SOURCE, "-o", program], check=True)
        return float(subprocess.check_output([program, str(threads)]))
