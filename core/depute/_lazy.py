"""Imports on first use, which keep torch and vendors' SDKs out of processes that only run."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_exports(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Make a package's `__getattr__`, given the relative module that defines or is each name."""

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
        return (
            module
            if modules[name] == f".{name}" and not hasattr(module, name)
            else getattr(module, name)
        )

    return load
