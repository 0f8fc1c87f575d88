"""Times the OpenVINO backend in depute-run, against OpenVINO with its own conversion of the model.

Usage: python -m benchmarks.openvino_backend [WORKLOAD ...]
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import depute
from benchmarks.variants import build
from depute_openvino.sdk import ov

ROUNDS, RUNS = 12, 30


def time_depute(file: Path, inputs: list[Path]) -> float:
    command = [Path(sys.executable).with_name("depute-run"), file, *inputs, "--runs", str(RUNS)]
    return float(re.findall(r"time: ([\d.]+) ms", subprocess.check_output(command, text=True))[0])


def time_openvino(model: Any, inputs: list[Any]) -> float:
    """Compile anew in each round, as depute-run does, since timings vary between compilations."""
    threads = len(os.sched_getaffinity(0))
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
    for index, array in enumerate(inputs):
        request.set_input_tensor(index, ov.Tensor(array))
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        request.infer(share_outputs=True)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def main() -> None:
    print("| Model | `depute-run` | OpenVINO alone | Ratio |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or ["resnet50", "minilm"]:
        model, example, *_ = build(name)
        arrays = [tensor.numpy() for tensor in example]
        own = ov.convert_model(
            torch.export.export(model, example), input=[array.shape for array in arrays]
        )
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.pte")
            depute.export(model, example, partitioners=["openvino"]).save(file)
            paths = [Path(folder, f"{index}.npy") for index in range(len(arrays))]
            for path, array in zip(paths, arrays, strict=True):
                np.save(path, array)
            rounds = [(time_depute(file, paths), time_openvino(own, arrays)) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {ours:.1f} ms | {theirs:.1f} ms | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
