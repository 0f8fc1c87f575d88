"""Measures how partitioning scales with the graph's size, and a new process's start-up time."""

import gc
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import torch

import depute
from depute_xnnpack import XnnpackPartitioner

START_UP = """import sys, time
start = time.perf_counter()
import depute
depute.load(sys.argv[1])
print(time.perf_counter() - start)
"""


class Long(torch.nn.Module):
    """A chain of residual blocks of five nodes each, one of which XNNPACK declines."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.blocks = nodes // 5

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.blocks):
            x = (x * x).relu().cumsum(0).sigmoid() + x
        return x


def seconds(function: Any, *args: Any) -> float:
    gc.collect()
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def main() -> None:
    sizes, example = (2_000, 20_000), (torch.ones(4, 4),)
    edges = [depute.to_edge(torch.export.export(Long(nodes), example)) for nodes in sizes]
    programs = [edge.exported_program() for edge in edges]
    partition = XnnpackPartitioner().partition
    for name, times in {
        "partition": [min(seconds(partition, p) for _ in range(3)) for p in programs],
        "to_backend": [seconds(edge.to_backend, "xnnpack") for edge in edges],
    }.items():
        shown = ", ".join(f"{t:.2f} s for {n} nodes" for t, n in zip(times, sizes, strict=True))
        print(f"{name}: {shown}: {times[1] / times[0]:.1f} times")

    with tempfile.TemporaryDirectory() as folder:
        depute.export(torch.nn.Linear(4, 4), example).save(path := f"{folder}/small.pte")
        command = [sys.executable, "-c", START_UP, path]
        start_up = statistics.median(float(subprocess.check_output(command)) for _ in range(9))
    print(f"import depute, and load a small XNNPACK file: {start_up:.3f} s")


if __name__ == "__main__":
    main()
