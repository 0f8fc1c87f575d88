"""The hook that every plugin implements, and the BackendInfo that the hook returns."""

import importlib.util
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pluggy

from depute.errors import BackendError
from depute.plugins.options import Option

hookspec = pluggy.HookspecMarker("depute")
# The decorator that marks a plugin's `depute_backend` function.
hookimpl = pluggy.HookimplMarker("depute")

# The ways in which a backend's hardware may be known to differ from PyTorch.
DEVIATIONS = {
    "no-nan": "the hardware has no NaN or infinity",
    "int32": "the hardware's integers have 32 bits",
    "coarse-rounding": "the hardware rounds inside an op, which costs up to 18 dB in 16 bits",
}


@dataclass(frozen=True, kw_only=True)
class Cost:
    """A backend's rough speed on typical hardware, for the estimates of `partitioners="auto"`."""

    # The compute throughput in GFLOP/s. `memory_gbps` is the memory bandwidth in GB/s.
    gflops: float
    memory_gbps: float
    # The overhead of a call in microseconds. `transfer_gbps` is the speed of copying its tensors.
    call_us: float = 0.0
    transfer_gbps: float = math.inf


@dataclass(frozen=True, kw_only=True)
class BackendInfo:
    """Describes a plugin without importing its heavy parts. `depute_backend` returns it.

    `partitioner`, `preprocess`, `quantizer` and `backend` are each a class, or a "module:attribute"
    string that is imported on first use.
    """

    name: str
    version: str
    # The versions of depute that the plugin works with, such as ">=0.1,<0.3". Empty means any.
    requires: str = ""
    # The backend ids that the plugin writes into files. `executorch_ids` lists those that
    # ExecuTorch's runtime can run too.
    ids: Sequence[str] = ()
    executorch_ids: Sequence[str] = ()
    # How the backend runs here: on real hardware, on the vendor's emulator, or on another engine.
    level: Literal["native", "emulated", "stand-in"] = "native"
    # Whether the backend is too slow here for the accuracy check, which then skips it and says so.
    slow: bool = False
    # The error that the accuracy check allows in fp32, relative to an output's largest value.
    tolerance: float = 1e-4
    # If this is None, `partitioners="auto"` times the backend instead of estimating.
    cost: Cost | None = None
    # Whether export uses the backend when the user names no partitioner.
    default: bool = False
    # A function that returns why the backend cannot run here, or None. Export works either way.
    unavailable: Callable[[], str | None] | None = None

    # The keyword arguments of the partitioner that a command line may set.
    export_options: Sequence[Option] = ()
    # The options of a Python `backend`. A `library` declares its own, in `depute_plugin.options`.
    run_options: Sequence[Option] = ()

    # The export-time classes. Each must work with no arguments.
    partitioner: Any = None
    preprocess: Any = None
    quantizer: Any = None
    # The runtime is either `backend`, a subclass of Backend, or `library`, a shared library built
    # on backend.h, given as a path or as "package:file".
    backend: Any = None
    library: str | os.PathLike[str] | None = None
    # The names of the plugin's custom kernels. The plugin is loaded if a file needs one of them.
    kernels: Sequence[str] = ()
    # Whether the backend supports dynamic shapes. If not, language models export with static ones.
    dynamic_shapes: bool = True
    # Known limits of the hardware: "no-nan" (no NaN or infinity), "int32" (32-bit integers), and
    # "coarse-rounding" (fp16 and 16-bit integer results up to 18 dB noisier than PyTorch's). A
    # conformance case that hits one may then deviate without failing, and the op table says so.
    deviations: Sequence[Literal["no-nan", "int32", "coarse-rounding"]] = ()

    def library_path(self) -> str:
        """Return the shared library's path, as `depute-run --plugin` and C programs need it."""
        package, colon, file = os.fspath(self.library or "").partition(":")
        has_drive = bool(os.path.splitdrive(self.library or "")[0])
        if has_drive or not colon or not all(map(str.isidentifier, package.split("."))):
            return os.fspath(self.library or "")
        spec = importlib.util.find_spec(package)
        # In an editable install, the package's sources and its build products are in separate
        # folders.
        paths = [os.path.join(f, file) for f in (spec and spec.submodule_search_locations) or [""]]
        return next(filter(os.path.exists, paths), paths[0])

    def load(self, part: Literal["partitioner", "preprocess", "quantizer", "backend"]) -> Any:
        """Import and return the class named by the field `part`, or raise BackendError."""
        reference = getattr(self, part)
        if reference is None:
            raise BackendError(f'the plugin "{self.name}" has no {part}')
        if not isinstance(reference, str):
            return reference
        module, _, attribute = reference.partition(":")
        try:
            return getattr(importlib.import_module(module), attribute)
        except (Exception, SystemExit) as error:
            raise BackendError(
                f'the plugin "{self.name}" cannot load its {part}, {reference}: '
                f"{type(error).__name__}: {error}"
            ) from error


@hookspec
def depute_backend() -> BackendInfo:  # type: ignore[empty-body]
    """Describe the plugin.

    depute calls this once per process in every installed plugin, even just to run a file. So
    neither the plugin's module nor its package's `__init__` may import torch or an SDK.
    """
