"""Export a PyTorch model once, hand each part to a backend, and run it without PyTorch."""

from typing import TYPE_CHECKING

from depute._lazy import lazy_exports
from depute.errors import (
    AccuracyError,
    BackendError,
    Error,
    ExperimentalWarning,
    ExportError,
    InputError,
    LoadError,
)

if TYPE_CHECKING:
    from depute.compiler.api import export, lower_module
    from depute.compiler.staged import (
        EdgeCompileConfig,
        EdgeProgramManager,
        ExecutorchBackendConfig,
        to_edge,
        to_edge_transform_and_lower,
    )
    from depute.program import Program, combine
    from depute.quantizers.flow import quantize
    from depute.report import Report
    from depute.runtime.kernels import load_kernels, register_kernel
    from depute.runtime.limits import Limits
    from depute.runtime.module import Module, load
    from depute.runtime.paths import cmake_dir, include_dir
    from depute.verify.compare import compare

__version__ = "0.1.0"

__all__ = [
    "AccuracyError",
    "BackendError",
    "EdgeCompileConfig",
    "EdgeProgramManager",
    "Error",
    "ExecutorchBackendConfig",
    "ExperimentalWarning",
    "ExportError",
    "InputError",
    "Limits",
    "LoadError",
    "Module",
    "Program",
    "Report",
    "cmake_dir",
    "combine",
    "compare",
    "export",
    "include_dir",
    "load",
    "load_kernels",
    "lower_module",
    "quantize",
    "register_kernel",
    "to_edge",
    "to_edge_transform_and_lower",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "EdgeCompileConfig": ".compiler.staged",
        "EdgeProgramManager": ".compiler.staged",
        "ExecutorchBackendConfig": ".compiler.staged",
        "Limits": ".runtime.limits",
        "Module": ".runtime.module",
        "Program": ".program",
        "Report": ".report",
        "cmake_dir": ".runtime.paths",
        "combine": ".program",
        "compare": ".verify.compare",
        "devtools": ".devtools",
        "export": ".compiler.api",
        "include_dir": ".runtime.paths",
        "llm": ".llm",
        "load": ".runtime.module",
        "load_kernels": ".runtime.kernels",
        "lower_module": ".compiler.api",
        "quantize": ".quantizers.flow",
        "partitioners": ".partitioners",
        "plugins": ".plugins",
        "quantizers": ".quantizers",
        "register_kernel": ".runtime.kernels",
        "to_edge": ".compiler.staged",
        "to_edge_transform_and_lower": ".compiler.staged",
        "training": ".training",
    },
)
