"""Lazy imports, which keep torch and vendors' SDKs out of processes that only run models."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_exports(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` for `package` that imports each name on first use.

    `modules` maps each name to the relative module that defines it, as in {"export": ".api"}. A
    name that maps to itself, as in {"llm": ".llm"}, gives the submodule.
    """

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            module = importlib.import_module(modules[name], package)
        except ModuleNotFoundError as missing:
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
