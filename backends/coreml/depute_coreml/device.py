"""Runs a package on Core ML, through coremltools. This is the only code that needs a Mac."""

import os
import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from depute import Unavailable
from depute_coreml.package import Package

_UNITS = {
    "MLCPUComputeDevice": "cpu",
    "MLGPUComputeDevice": "gpu",
    "MLNeuralEngineComputeDevice": "neural_engine",
}


def _compiled(package: Package, cache: str | None) -> str:
    """Compile to a lasting path, since Core ML keys its device-specific cache by that path."""
    import coremltools as ct

    folder = Path(cache or "~/Library/Caches/depute/coreml").expanduser()
    path = folder / f"{package.digest}-macOS{platform.mac_ver()[0]}.mlmodelc"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            package.save(source := Path(draft, "model.mlpackage"))
            made = ct.models.utils.compile_model(str(source), os.path.join(draft, path.name))
            try:
                os.rename(made, path)
            except OSError:
                if not path.exists():  # If it exists, another process has just compiled it.
                    raise
    return str(path)


class Device:
    def __init__(self, package: Package, units: str, cache: str | None) -> None:
        import coremltools as ct

        path = _compiled(package, cache)
        try:
            self._model = ct.models.CompiledMLModel(path, ct.ComputeUnit[units.upper()])
        except RuntimeError as error:
            raise Unavailable(f"Core ML cannot load {path}: {error}") from error
        self._state = self._model.make_state() if package.states else None

    def predict(self, inputs: dict[str, np.ndarray]) -> Any:
        # coremltools asks for writable memory.
        writable = {name: np.require(x, requirements=["C", "W"]) for name, x in inputs.items()}
        return self._model.predict(writable, self._state)

    def read_state(self, name: str) -> Any:
        assert self._state
        return self._state.read_state(name)

    def write_state(self, name: str, value: np.ndarray) -> None:
        assert self._state
        self._state.write_state(name, value.astype(np.float32))


def placements(package: Package, units: str, cache: str | None) -> Iterator[tuple[str, str, str]]:
    """Yield each op's name and type, and the compute unit that Core ML prefers for it."""
    import coremltools as ct
    from coremltools.models.compute_plan import MLComputePlan

    plan = MLComputePlan.load_from_path(_compiled(package, cache), ct.ComputeUnit[units.upper()])
    for op in plan.model_structure.program.functions["main"].block.operations:
        usage = plan.get_compute_device_usage_for_mlprogram_operation(op)
        if usage and op.outputs:
            unit = _UNITS[type(usage.preferred_compute_device).__name__]
            yield op.outputs[0].name, op.operator_name, unit
