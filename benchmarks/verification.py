"""Measures the time that the accuracy check adds to export. Usage: verification [WORKLOAD ...]

Each export runs in its own child process on one thread, alternately with and without the check.
"""

import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

import depute
from benchmarks import int8
from benchmarks.workloads import WORKLOADS
from depute.report import table

ROUNDS = 3
# Forked children inherit the program from here, so its weights need no pickling.
_given: dict[str, Any] = {}


def _seconds(check: bool) -> float:
    start = time.perf_counter()
    depute.export(_given["program"], partitioners=["xnnpack"], check=check)
    return time.perf_counter() - start


def measure(name: str) -> list[str]:
    workload, dynamic = int8.ROWS.get(name, (name, False))
    model, inputs = WORKLOADS[workload]()
    _given["program"] = program = torch.export.export(model, inputs)
    if name in int8.ROWS:
        scheme = "xnnpack:int8-dynamic" if dynamic else "xnnpack:int8"
        _given["program"] = depute.quantize(program, quantizer=scheme, calibration=[inputs])
    times: dict[bool, list[float]] = {False: [], True: []}
    for check in (False, True) * ROUNDS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            times[check].append(child.submit(_seconds, check).result())
    without, checked = (statistics.median(times[check]) for check in (False, True))
    return [name, f"{without:.2f}", f"{checked:.2f}", f"{checked / without:.2f}"]


if __name__ == "__main__":
    # A child forked after OpenMP has started its threads would hang.
    torch.set_num_threads(1)
    # Imports are not part of the time.
    depute.export(torch.nn.ReLU(), (torch.ones(1),), partitioners=["xnnpack"], check=False)
    rows = [measure(name) for name in sys.argv[1:] or [*WORKLOADS, *int8.ROWS]]
    print(table([["workload", "check=False, s", "default, s", "ratio"], *rows]))
