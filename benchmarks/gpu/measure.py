"""Time the models that `python -m benchmarks.gpu --save` wrote, with depute-run and with PyTorch.

Both take their inputs from the host, and return their output to it. This file is copied beside the
models, so it imports nothing of depute's.
"""

import argparse
import json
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
from torch.export.passes import move_to_device_pass

# The error allowed in each precision, relative to the output's largest magnitude.
PRECISIONS = {"fp32": 1e-3, "fp16": 5e-2}


def time_depute(file: Path, inputs: list[Path], options: argparse.Namespace) -> tuple[float, Any]:
    """Return the median milliseconds of a run, and the output."""
    tools = options.folder.resolve()
    libraries = os.pathsep.join(filter(None, [str(tools), os.getenv("LD_LIBRARY_PATH")]))
    variables = os.environ | {"LD_LIBRARY_PATH": libraries, "DEPUTE_PLUGIN_PATH": str(tools)}
    with tempfile.TemporaryDirectory() as outputs:
        command = [tools / "depute-run", file, *inputs, "--runs", options.runs, "--output", outputs]
        command += [word for option in options.option for word in ("--option", option)]
        said = subprocess.check_output(list(map(str, command)), env=variables, text=True)
        return float(re.findall(r"time: (\S+) ms", said)[-1]), np.load(f"{outputs}/output_0.npy")


@torch.no_grad()
def time_eager(file: Path, inputs: list[Path], fp16: bool, options: argparse.Namespace) -> float:
    """Run the saved graph op by op, with no compiler. With `fp16`, run it under autocast."""
    device = torch.device(options.torch_device)
    model = move_to_device_pass(torch.export.load(file), device).module()
    tensors, times = [torch.from_numpy(np.load(path)) for path in inputs], []
    # One context serves all the runs, so that autocast converts each weight only once.
    with torch.autocast(device.type, torch.float16, enabled=fp16):
        for _ in range(options.runs + 1):
            start = time.perf_counter()
            model(*(tensor.to(device) for tensor in tensors)).cpu()
            times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def measure(model: Path, precision: str, options: argparse.Namespace) -> tuple[list[str], bool]:
    """Return a row's cells of times and error, and whether depute's output is within tolerance."""
    about = json.loads((model / "about.json").read_text())
    expected = np.load(model / "expected.npy")
    inputs = [model / f"input_{number}.npy" for number in range(about["inputs"])]

    def cell(ms: float) -> str:
        return f"{ms:.3f} ms" + (
            f", {about['flop'] / ms / 1e9:.2f} TFLOP/s" if about["flop"] else ""
        )

    try:
        ours, output = time_depute(model / f"{precision}.pte", inputs, options)
    except subprocess.CalledProcessError:
        return ["failed", "", "", ""], False
    error = float(np.abs(output - expected).max() / np.abs(expected).max())
    beside = ["", ""]
    if options.torch_device:
        theirs = time_eager(model / "eager.pt2", inputs, precision == "fp16", options)
        beside = [cell(theirs), f"{theirs / ours:.2f}"]
    return [cell(ours), *beside, f"{error:.1e}"], error <= PRECISIONS[precision]


def main(words: list[str]) -> int:
    gpu = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    parser.add_argument("--runs", type=int, default=101, help="enough for the GPU to leave idle")
    parser.add_argument("--torch-device", default=gpu, help="default: PyTorch's GPU")
    parser.add_argument("--option", action="append", default=[], help="is passed to depute-run")
    options = parser.parse_args(words)
    if not (models := sorted(path.parent for path in options.folder.glob("*/about.json"))):
        parser.error(f"{options.folder} has no saved model")
    # TF32 has only fp16's mantissa, so it is not the same precision as fp32.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    if not options.torch_device:
        print("This build of PyTorch finds no GPU, so its columns are empty.\n")
    print(f"| Model | Precision | depute | Eager on {options.torch_device} | Speed-up | Error |")
    print("|---|---|--:|--:|--:|--:|")
    status = 0
    for model in models:
        for precision in PRECISIONS:
            cells, is_right = measure(model, precision, options)
            print(f"| {' | '.join([model.name, precision, *cells])} |", flush=True)
            status |= not is_right
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
