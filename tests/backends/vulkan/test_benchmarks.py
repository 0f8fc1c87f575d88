"""The tools that give the README's figures: the report on shaders, and the GPU's benchmark."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.gpu import __main__ as gpu
from benchmarks.shaders import reports

# The loop's latch comes before its header, as AMD's compiler lays some loops out.
REPORT = """@dispatch 3,matmul/IntegerDot
@statistic VGPRs=24.000000
@statistic Spilled VGPRs=2.000000
@statistic Spilled SGPRs=0.000000
@statistic Scratch size=1.000000
@assembly
BB0:
\tv_fma_f32 v0, v1, v2, v0
\ts_branch BB2
BB1:
\tv_fmac_f32 v0, v1, v2
\tv_fmac_f32 v3, v1, v2
BB2:
\tv_dot4_i32_iu8 v4, v1, v2, v4
\ts_cmp_lt_u32 s0, s1
\ts_cbranch_scc1 BB1
BB3:
\tv_mov_b32 v1, v0
\ts_endpgm
"""


def test_a_report_has_the_share_of_the_inner_loop():
    assert reports.read(REPORT, "radeon") == [reports.Report(3, "matmul", "IntegerDot", 24, 3, 0.6)]


@pytest.mark.slow
def test_saved_files_are_timed_with_no_depute_installed(tmp_path):
    gpu.save(["tiny_linear"], tmp_path)
    hiding = "import runpy, sys; sys.modules['depute'] = None; sys.argv.pop(0); "
    command = [sys.executable, "-c", hiding + "runpy.run_path(sys.argv[0], run_name='__main__')"]
    command += [tmp_path / "measure.py", "--torch-device", "cpu", "--runs", "3"]
    table = subprocess.check_output(command, cwd=tmp_path, text=True)
    rows = [line.split(" | ") for line in table.splitlines()[2:]]
    assert [row[:2] for row in rows] == [["| tiny_linear", "fp32"], ["| tiny_linear", "fp16"]]
    assert all(row[2].endswith(" ms") and row[3].endswith(" ms") for row in rows)

    expected = tmp_path / "tiny_linear/expected.npy"
    np.save(expected, np.load(expected) + 1)
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 1
