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
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from benchmarks import int8
from benchmarks.engines import ENGINES
from benchmarks.variants import build

# ExecuTorch unrolls a recurrent layer, and can then take very long.
MOST_SECONDS = 300


def export(exporter: Any, program: Any, inputs: tuple[Any, ...], path: Path) -> None:
    try:
        timed = exporter(program, inputs, path) if exporter else None
        start = time.perf_counter()
        data = timed() if timed else None
        result: dict[str, Any] = {"export_s": time.perf_counter() - start} if timed else {}
        if data is not None:
            path.write_bytes(data)
    except Exception as error:
        result = {"failed": f"{type(error).__name__}: {error}".split("\n")[0]}
    path.with_suffix(".json").write_text(json.dumps(result))


def main(folder: Path, name: str, engines: list[str]) -> None:
    # A child forked after OpenMP has started its threads would hang.
    torch.set_num_threads(1)
    workload, dynamic = int8.ROWS.get(name, (name, False))
    model, inputs, dynamic_shapes = build(workload)
    program = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    counted = {attention: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v)}
    with torch.no_grad():
        expected = copy.deepcopy(model)(*inputs)
        with FlopCounterMode(display=False, custom_mapping=counted) as counter:
            copy.deepcopy(model)(*inputs)
    (folder / "flop").write_text(str(counter.get_total_flops()))
    np.savez(folder / "inputs.npz", *inputs)
    np.save(folder / "expected.npy", expected)
    for engine in engines:
        exporter = ENGINES[engine].exporter
        if name in int8.ROWS:
            exporter = functools.partial(int8.EXPORTERS[engine], dynamic=dynamic)
        # Export in a forked child, so that no engine alters the program or warms another's caches.
        arguments = (exporter, program, inputs, folder / f"{engine}.model")
        child = multiprocessing.get_context("fork").Process(target=export, args=arguments)
        child.start()
        child.join(MOST_SECONDS)
        if child.is_alive():
            child.kill()
            failure = {"failed": f"its export took over {MOST_SECONDS // 60} minutes"}
            (folder / f"{engine}.json").write_text(json.dumps(failure))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
