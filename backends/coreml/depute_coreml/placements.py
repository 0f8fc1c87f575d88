"""Asks Core ML, through coremltools, which compute unit it prefers for each op. It needs a Mac."""

import os
import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path

from depute_coreml.package import Package

_UNITS = {
    "MLCPUComputeDevice": "cpu",
    "MLGPUComputeDevice": "gpu",
    "MLNeuralEngineComputeDevice": "neural_engine",
}


def _compiled(package: Package, cache: str | None) -> str:
    """Compile a package into the cache, under the same name that the C++ runtime would give it."""
    import coremltools as ct

    folder = Path(cache or "~/Library/Caches/depute/coreml").expanduser()
    path = folder / f"{package.digest}-{platform.release()}.mlmodelc"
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
