"""The hook that a plugin implements, and the description that it returns."""

import importlib.util
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pluggy

from depute.errors import BackendError

hookspec = pluggy.HookspecMarker("depute")
hookimpl = pluggy.HookimplMarker("depute")


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Rough figures for a backend on typical hardware, from which "auto" estimates times."""

    gflops: float
    memory_gbps: float
    # What each call of a partition costs, and how fast its inputs and outputs cross over.
    call_us: float = 0.0
    transfer_gbps: float = math.inf


@dataclass(frozen=True, kw_only=True)
class BackendInfo:
    """A light description of a plugin.

    Each part is a "module:attribute" string, imported on first use, or the object itself.
    """

    name: str
    version: str
    # The backend ids that it writes into files, and those of them that stock ExecuTorch runs.
    ids: Sequence[str] = ()
    executorch_ids: Sequence[str] = ()
    # How it runs on this machine: on real hardware, the vendor's emulator, or another engine.
    level: Literal["native", "emulated", "stand-in"] = "native"
    # Too slow here for the accuracy check, which then lists it as unchecked.
    slow: bool = False
    # The error, over the largest output, that the accuracy check allows it in fp32.
    tolerance: float = 1e-4
    # Without it, "auto" measures.
    cost: Cost | None = None
    # Used when the user names no partitioner.
    default: bool = False
    # Returns why it cannot run on this machine, or None. Export still works.
    unavailable: Callable[[], str | None] | None = None

    # Classes, called with no arguments.
    partitioner: Any = None
    preprocess: Any = None
    quantizer: Any = None
    # The run-time half: a subclass of Backend, or a shared library built on backend.h, given
    # as a path or as "package:file".
    backend: Any = None
    library: str | os.PathLike[str] | None = None
    # The names of the extra kernels in that library, so that it is loaded only when needed.
    kernels: Sequence[str] = ()
    # False if it needs static shapes. A language model then gets methods of fixed sizes.
    dynamic_shapes: bool = True

    def library_path(self) -> str:
        """Where the shared library is, as `depute-run --plugin` and C programs need it."""
        package, colon, file = os.fspath(self.library or "").partition(":")
        if not colon or not all(map(str.isidentifier, package.split("."))):
            return os.fspath(self.library or "")
        spec = importlib.util.find_spec(package)
        # An editable install keeps what was built apart from the sources.
        paths = [os.path.join(f, file) for f in (spec and spec.submodule_search_locations) or [""]]
        return next(filter(os.path.exists, paths), paths[0])

    def load(self, part: Literal["partitioner", "preprocess", "quantizer", "backend"]) -> Any:
        """Import one part."""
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

    Called once per process, when a backend is first needed, in every installed plugin. So the
    module must import neither torch nor an SDK, and nor must its package's `__init__`.
    """
