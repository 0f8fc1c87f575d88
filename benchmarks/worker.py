"""Loads one model and times it on request. Usage: worker FOLDER WORKLOAD ENGINE THREADS"""

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import ENGINES, Run


def memory_mib(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) / 1024 if found else float("nan")


def timings(run: Run, seconds: float) -> list[float]:
    """Return each run's milliseconds, after one run to refill caches that other engines evicted."""
    start = time.perf_counter()
    run()
    # Time very short runs in batches, or reading the clock would dominate.
    batch = 100 if time.perf_counter() - start < 1e-3 else 1
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(batch):
            run()
        times.append(1e3 * (time.perf_counter() - start) / batch)
    return times


def main(folder: Path, name: str, engine: str, threads: int) -> None:
    # Send stdout to stderr, so that an engine's output cannot corrupt the JSON replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def reply(message: Any) -> None:
        print(json.dumps(message), file=replies, flush=True)

    inputs = list(np.load(folder / "inputs.npz").values())
    expected = np.load(folder / "expected.npy")
    load = ENGINES[engine].loader(name, folder / f"{engine}.model", inputs, threads)
    before = memory_mib("VmRSS")
    start = time.perf_counter()
    run = load()
    loaded = time.perf_counter()
    output = np.asarray(run())
    first_run_ms = 1e3 * (time.perf_counter() - loaded)
    error = float(np.abs(output - expected).max() / np.abs(expected).max())
    reply({"load_ms": 1e3 * (loaded - start), "first_run_ms": first_run_ms, "error": error})
    for line in sys.stdin:
        reply({"times": timings(run, float(line)), "peak_mib": memory_mib("VmHWM") - before})


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4]))
