"""Lazy imports, which keep torch and vendors' SDKs out of processes that only run models."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from depute import _torch_versions

# For each ExecuTorch name that depute lacks, what to use instead.
EQUIVALENTS = {
    "Runtime": "depute.load(path), whose Module has `methods`, `meta` and `run`",
    "generate_etrecord": "`depute profile` or depute.compare, as each file has debug information",
    "Inspector": "Module.profile, or depute.devtools.read_profile for an ETDump",
    "MemoryPlanningPass": "no pass, as depute always plans memory itself",
    "ExecutorchProgramManager": "depute.Program",
}


def lazy_exports(
    package: str, modules: Mapping[str, str], instead: Mapping[str, str] | None = None
) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` for `package` that imports each name on first use.

    `modules` maps each name to the relative module that defines it, as in {"export": ".api"}. A
    name that maps to itself, as in {"llm": ".llm"}, gives the submodule. `instead` maps missing
    names to advice on what to use. Asking for such a name raises an ImportError with that advice.
    """

    def load(name: str) -> Any:
        if instead and name in instead:
            raise ImportError(f"{package} has no {name}. Use {instead[name]}")
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            module = importlib.import_module(modules[name], package)
        except ImportError as missing:
            if (missing.name or "").startswith("torch.") and (note := _torch_versions.note()):
                raise ImportError(f"{missing}. {note}", name=missing.name) from missing
            if missing.name not in ("torch", "flatbuffers", "sympy"):
                raise
            raise ModuleNotFoundError(
                f"{package}.{name} needs {missing.name}, which is not installed. "
                'Install depute with its extra "export".',
                name=missing.name,
            ) from None
        is_submodule = modules[name] == f".{name}" and not hasattr(module, name)
        return module if is_submodule else getattr(module, name)

    return load
