"""Glue to the C++ runtime: maps status codes to exceptions, and wraps backends as plugins."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from depute import _native
from depute.errors import BackendError, Cancelled, InputError, LoadError, Unavailable
from depute.plugins import Backend, BackendInfo, CompileSpec, Option

# The depute_status codes of backend.h.
INVALID_FILE, INVALID_ARGUMENT, UNAVAILABLE, BACKEND_FAILED, CANCELLED = 1, 2, 4, 6, 8
_ERRORS = {
    INVALID_ARGUMENT: InputError,
    UNAVAILABLE: Unavailable,
    BACKEND_FAILED: BackendError,
    CANCELLED: Cancelled,
}
# For each Python type that a backend option may have, its `depute_kind` in backend.h.
_KINDS = {int: 1, bool: 2, str: 5}

# By thread: the exception that a Python callback raised, kept while the C++ runtime unwinds.
_raised: dict[int, BaseException] = {}


def tell(error: BaseException) -> tuple[int, str]:
    """Called from C++: remember a callback's exception, and return its status code and message."""
    _raised[threading.get_ident()] = error
    statuses: dict[type, int] = {
        InputError: INVALID_ARGUMENT,
        LoadError: INVALID_FILE,
        BackendError: BACKEND_FAILED,
        Unavailable: UNAVAILABLE,
    }
    if type(error) in statuses:
        return statuses[type(error)], str(error)
    return BACKEND_FAILED, f"{type(error).__name__}: {error}"


def forget_raised() -> None:
    """Forget a callback's exception if the call succeeded anyway, as when a load falls back."""
    _raised.pop(threading.get_ident(), None)


def fail(status: int, message: str, from_backend: bool) -> NoReturn:
    """Called from C++: raise the exception for a failed status."""
    cause = _raised.pop(threading.get_ident(), None)
    if cause is not None and (status == CANCELLED or not isinstance(cause, Exception)):
        raise cause
    default = BackendError if from_backend and status != INVALID_FILE else LoadError
    error = _ERRORS.get(status, default)(message)
    # Chain the callback's exception only if this failure is about it, and not an earlier one.
    raise error from (cause if cause is not None and str(cause) in message else None)


def native_plugin(info: BackendInfo) -> Any:
    """Load a plugin's shared library, or wrap its Python backend, for the C++ runtime."""
    if info.unavailable and (why := unavailable(info)):
        raise Unavailable(f'the backend "{info.name}" cannot run here: {why}')
    if info.library is None:
        backend = info.load("backend")
        kernels = {name: python_kernel(*kernel) for name, kernel in backend.kernels.items()}
        adapters = dict.fromkeys(info.ids, _BackendAdapter(backend, info.name))
        options = [
            (o.name, _KINDS.get(o.type, _KINDS[str]), " ".join(o.choices), o.help)
            for o in info.run_options
        ]
        return _native.python_plugin(info.name, adapters, kernels, options or None)
    try:
        return _native.open_library(os.fsencode(info.library_path()))
    except BackendError as error:
        raise BackendError(f'the plugin "{info.name}" is broken: {error}') from None


def run_options(info: BackendInfo) -> list[Option] | None:
    """Return a plugin's run-time options, or None if it declares none or cannot be loaded."""
    if info.run_options or info.library is None:
        return list(info.run_options) or None
    try:
        declared = native_plugin(info).options()
    except BackendError:
        return None
    types = {kind: type for type, kind in _KINDS.items()}
    return declared and [
        Option(key, help, types.get(kind, str), choices.split())
        for key, kind, choices, help in declared
    ]


def python_kernel(function: Callable[..., Any], arguments: int, outputs: int) -> tuple[Any, ...]:
    def run(values: list[Any]) -> list[Any]:
        results = function(*values)
        return list(results) if isinstance(results, (tuple, list)) else [results]

    return run, arguments, outputs


def unavailable(info: BackendInfo) -> str | None:
    try:
        return info.unavailable() if info.unavailable else None
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def why_not_runnable(info: BackendInfo) -> str | None:
    """Load the plugin, and return why it cannot run on this machine, or None if it can."""
    if info.library is None and info.backend is None:
        return "it has no run-time half"
    try:
        native_plugin(info).check_available()
    except BackendError as error:
        return str(error)
    return None


class _BackendAdapter:
    """A Python Backend class, with the methods that the extension module calls."""

    def __init__(self, backend: type[Backend], plugin: str) -> None:
        self.backend, self.plugin = backend, plugin
        self.fork_safe, self.devices = backend.fork_safe, backend.devices

    def check(self) -> None:
        if not self.backend.is_available():
            raise BackendError("its is_available method returned False")

    def open(self, options: Mapping[str, str], host: Any) -> "_Session":
        return _Session(self.backend(options), host, self.plugin)


class _Session:
    """The instance of a Python backend that serves one loaded module."""

    def __init__(self, backend: Backend, host: Any, plugin: str) -> None:
        self.backend, self.host, self.plugin = backend, host, plugin
        self.execute, self.reset, self.destroy = backend.execute, backend.reset, backend.destroy
        self.output_count, self.keeps_arrays = backend.output_count, bool(backend.keeps_arrays)

    def init(
        self, blob: bytes, specs: list[tuple[str, bytes]], method: str, *signature: Any
    ) -> Any:
        compile_specs = [CompileSpec(key, value) for key, value in specs]
        return self.backend.init(
            blob, compile_specs, _Context(self.host, self.plugin, method, *signature)
        )


class _Context:
    def __init__(
        self, host: Any, plugin: str, method: str, inputs: list[Any], outputs: list[Any]
    ) -> None:
        self._host, self._plugin = host, plugin
        self.method, self.inputs, self.outputs = method, inputs, outputs
        self.threads: int = host.threads()

    @property
    def cancelled(self) -> bool:
        return bool(self._host.cancelled())

    @property
    def profiling(self) -> bool:
        return bool(self._host.profiling())

    @property
    def cache_folder(self) -> str | None:
        folder = self._host.cache_folder(self._plugin)
        return folder and os.fsdecode(folder)

    def now_ns(self) -> int:
        return int(self._host.now_ns())

    def add_event(self, name: str, start_ns: int, end_ns: int, handle: int = -1) -> None:
        if self.profiling:
            self._host.event(name, handle, int(start_ns), int(end_ns))

    def named_data(self, key: str) -> bytes:
        data: bytes | None = self._host.named_data(key)
        if data is None:
            raise LoadError(
                f'the data "{key}" is not in the file; if its weights were saved separately, give '
                "their .ptd file as `weights`"
            )
        return data

    def log(self, message: str, level: int = logging.INFO) -> None:
        logging.getLogger("depute").log(level, "%s", message)

    def value(self, handle: int, array: Any) -> None:
        if self._host.watching():
            import numpy as np

            self._host.value(handle, np.array(array, order="C"))

    @contextlib.contextmanager
    def event(self, name: str, handle: int = -1) -> Iterator[None]:
        start = self.now_ns()
        yield
        self.add_event(name, start, self.now_ns(), handle)
