"""Export one workload with each engine. Usage: prepare FOLDER WORKLOAD ENGINE..."""

import copy
import functools
import json
import multiprocessing
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import int8
from benchmarks.engines import ENGINES
from benchmarks.workloads import WORKLOADS


def export(exporter: Any, program: Any, inputs: tuple[Any, ...], path: Path) -> None:
    try:
        step = exporter(program, inputs, path) if exporter else None
        start = time.perf_counter()
        data = step() if step else None
        result: dict[str, Any] = {"export_s": time.perf_counter() - start} if step else {}
        if data is not None:
            path.write_bytes(data)
    except Exception as error:
        result = {"failed": f"{type(error).__name__}: {error}".split("\n")[0]}
    path.with_suffix(".json").write_text(json.dumps(result))


def main(folder: Path, name: str, engines: list[str]) -> None:
    # A child forked after OpenMP has started its threads would hang.
    torch.set_num_threads(1)
    workload, dynamic = int8.ROWS.get(name, (name, False))
    model, inputs = WORKLOADS[workload]()
    program = torch.export.export(model, inputs)
    with torch.no_grad():
        expected = copy.deepcopy(model)(*inputs)
    np.savez(folder / "inputs.npz", *inputs)
    np.save(folder / "expected.npy", expected)
    for engine in engines:
        exporter = ENGINES[engine].exporter
        if name in int8.ROWS:
            exporter = functools.partial(int8.EXPORTERS[engine], dynamic=dynamic)
        # Each starts from the same program, and warms no cache for the next.
        arguments = (exporter, program, inputs, folder / f"{engine}.model")
        child = multiprocessing.get_context("fork").Process(target=export, args=arguments)
        child.start()
        child.join()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
