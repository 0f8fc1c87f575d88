"""Export a PyTorch model once, hand each part to a backend, and run it without PyTorch."""

from typing import TYPE_CHECKING

from depute._lazy import EQUIVALENTS, lazy_exports
from depute.errors import (
    AccuracyError,
    BackendError,
    Cancelled,
    Error,
    ExperimentalWarning,
    ExportError,
    InputError,
    LoadError,
    Unavailable,
)

if TYPE_CHECKING:
    from depute.compiler.api import export, lower_module
    from depute.compiler.configs import EdgeCompileConfig, ExecutorchBackendConfig
    from depute.compiler.staged import EdgeProgramManager, to_edge, to_edge_transform_and_lower
    from depute.program import Program, combine
    from depute.quantizers.flow import quantize
    from depute.report import Report
    from depute.runtime.device import DeviceTensor
    from depute.runtime.kernels import load_kernels, register_kernel
    from depute.runtime.limits import Limits
    from depute.runtime.module import Module, load
    from depute.runtime.paths import cmake_dir, include_dir
    from depute.runtime.pipeline import Pipeline, pipeline
    from depute.verify.compare import compare

__version__ = "0.2.0"

__all__ = [
    "AccuracyError",
    "BackendError",
    "Cancelled",
    "DeviceTensor",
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
    "Pipeline",
    "Program",
    "Report",
    "Unavailable",
    "cmake_dir",
    "combine",
    "compare",
    "export",
    "include_dir",
    "load",
    "load_kernels",
    "lower_module",
    "pipeline",
    "quantize",
    "register_kernel",
    "to_edge",
    "to_edge_transform_and_lower",
]

# These are imported on first use, so that `import depute` does not import torch.
_LAZY = {
    ".compiler.api": ["export", "lower_module"],
    ".compiler.configs": ["EdgeCompileConfig", "ExecutorchBackendConfig"],
    ".compiler.staged": ["EdgeProgramManager", "to_edge", "to_edge_transform_and_lower"],
    ".program": ["Program", "combine"],
    ".quantizers.flow": ["quantize"],
    ".report": ["Report"],
    ".runtime.device": ["DeviceTensor"],
    ".runtime.kernels": ["load_kernels", "register_kernel"],
    ".runtime.limits": ["Limits"],
    ".runtime.module": ["Module", "load"],
    ".runtime.pipeline": ["Pipeline", "pipeline"],
    ".runtime.paths": ["cmake_dir", "include_dir"],
    ".verify.compare": ["compare"],
}
_SUBPACKAGES = ("devtools", "llm", "partitioners", "plugins", "quantizers", "tasks", "training")
_MODULES = {name: module for module, names in _LAZY.items() for name in names}
__getattr__ = lazy_exports(
    __name__, _MODULES | {name: f".{name}" for name in _SUBPACKAGES}, instead=EQUIVALENTS
)
