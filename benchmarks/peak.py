"""Measures this machine's peak fp32 throughput and memory bandwidth, with peak.cpp."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).with_suffix(".cpp")


class Peak(NamedTuple):
    gflops: float
    gbps: float


def measure(threads: int, avx2: bool = False) -> Peak:
    flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    flags += ["-mno-avx512f"] if avx2 else []
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "peak"
        core = SOURCE.parents[1] / "core"
        subprocess.run(["c++", *flags, "-I", core / "include", SOURCE, "-o", program], check=True)
        return Peak(*map(float, subprocess.check_output([program, str(threads)]).split()))
