"""Time the Vulkan backend beside eager PyTorch on this machine's GPU, or save files for another.

With --save, the folder gets each model, depute-run and its libraries, and measure.py. On a Linux
machine with the same kind of processor, `python FOLDER/measure.py` then needs only torch and NumPy.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import depute
from benchmarks.gpu import measure
from benchmarks.workloads import WORKLOADS, Workload, seeded
from depute import plugins
from depute.runtime.adapter import native_plugin
from depute_vulkan import VulkanPartitioner

_SIDE, _PRODUCTS = 4096, 8
_SOFTWARE_DRIVERS = ("llvmpipe", "swiftshader")


class Products(nn.Module):
    """Square GEMMs in a row, between a small input and output, so that copies take no time."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(_SIDE, _SIDE) / _SIDE**0.5)

    def forward(self, x: Tensor) -> Tensor:
        y = x + self.weight
        for _ in range(_PRODUCTS):
            y = nn.functional.linear(y, self.weight)
        return y.mean(0)


MODELS: dict[str, Callable[[], Workload]] = {
    "gemm": seeded(lambda: (Products().eval(), (torch.randn(_SIDE),))),
    **WORKLOADS,
}
_USUAL = ["gemm", "resnet50", "minilm", "mobilenet_v2", "vit_base"]


def has_gpu() -> bool:
    try:
        names = native_plugin(plugins.find("vulkan")).devices().values()
    except depute.Error:
        return False
    return any(not name.lower().startswith(_SOFTWARE_DRIVERS) for name in names)


def save_model(name: str, folder: Path) -> None:
    model, inputs = MODELS[name]()
    folder.mkdir(parents=True, exist_ok=True)
    exported = torch.export.export(model, inputs)
    torch.export.save(exported, folder / "eager.pt2")
    for number, tensor in enumerate(inputs):
        np.save(folder / f"input_{number}.npy", tensor)
    with torch.no_grad():
        np.save(folder / "expected.npy", model(*inputs))
    for precision in measure.PRECISIONS:
        gpu = VulkanPartitioner(fp16=precision == "fp16")
        # The machine that times a file also checks its output, and this one may have no GPU.
        program = depute.export(exported, partitioners=[gpu], check=False)
        program.save(folder / f"{precision}.pte")
    flop = 2 * _PRODUCTS * _SIDE**3 if name == "gemm" else None
    (folder / "about.json").write_text(json.dumps({"inputs": len(inputs), "flop": flop}))


def save(names: list[str], folder: Path) -> None:
    for name in names:
        print(f"Exporting {name} ...", file=sys.stderr)
        save_model(name, folder / name)
    runner = Path(sys.executable).with_name("depute-run")
    core = resources.files("depute") / "lib" / "libdepute.so"
    plugin = plugins.find("vulkan").library_path()
    for path in (runner, core, plugin, measure.__file__):
        shutil.copy(str(path), folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="only writes the files there")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    if options.save:
        save(options.models or _USUAL, options.save)
        return 0
    if not has_gpu():
        print("Vulkan finds no GPU here, so there are no GPU rows. See --save.")
        return 0
    with tempfile.TemporaryDirectory() as folder:
        save(options.models or _USUAL, Path(folder))
        return measure.main([folder])


if __name__ == "__main__":
    sys.exit(main())
