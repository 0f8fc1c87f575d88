"""Loading and running a .pte file."""

import mmap
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from depute import _native, plugins
from depute.errors import BackendError, Error, InputError, LoadError
from depute.plugins.options import from_command_line
from depute.runtime import nesting
from depute.runtime.adapter import forget_raised, native_plugin
from depute.runtime.device import DeviceTensor
from depute.runtime.kernels import plugins_with
from depute.runtime.limits import Limits, as_limits
from depute.runtime.meta import MethodMeta, ValueMeta

if TYPE_CHECKING:
    from concurrent.futures import Future

    from depute.devtools.profile import Profile
    from depute.runtime.run_queue import RunQueue

Source = str | os.PathLike[str] | bytes | bytearray | memoryview
_PHASES = ("open the file", "load plugins", "prepare methods")
_NATIVE_REMEDY = "Load its plugin first, or export the model without that backend"


class Module:
    """A loaded program, from `depute.load`. Threads may share it, but run one at a time."""

    def __init__(
        self, native: Any, path: str, load_ms: dict[str, float], skipped: list[str]
    ) -> None:
        self._native, self._path, self._load_ms, self._skipped = native, path, load_ms, skipped
        self._queue: RunQueue | None = None
        # Keyed by process id, because a forked child has none of its parent's threads.
        self._queues: dict[int, RunQueue] = {}
        self._nestings: dict[str, Any] = {}

    @property
    def methods(self) -> list[str]:
        """The names of the program's methods."""
        return list(self._native.methods())

    @property
    def alternative(self) -> int:
        """The index of the loaded program among those given to `depute.combine`, or else 0."""
        return int(self._native.alternative())

    @property
    def skipped(self) -> list[str]:
        """For a file from `depute.combine`, why each program before the loaded one cannot run."""
        return list(self._skipped)

    def meta(self, method: str = "forward") -> MethodMeta:
        """Return the names, dtypes and shapes of a method's inputs and outputs."""
        inputs, outputs, _ = self._native.describe(method)
        return MethodMeta(method, *([ValueMeta(*v) for v in side] for side in (inputs, outputs)))

    def run(
        self, *inputs: Any, method: str = "forward", out: Sequence[Any] | None = None
    ) -> list[Any]:
        """Run `method` on flattened `inputs`, and return a flat list of newly allocated outputs.

        An input tensor may be from NumPy, torch or any library with DLPack. Outputs are NumPy
        arrays, with bfloat16 widened to float32. `out` may give an array to fill, or None, for each
        output. A DeviceTensor may stand for any of these arrays. Raises InputError for a wrong
        input, and BackendError if a backend fails.
        """
        if self._queue:
            self._queue.wait()
        if out is None:
            return self._native.run(method, inputs)
        return self._run_into(inputs, method, out, self._native.cancellations())

    def start(
        self, *inputs: Any, method: str = "forward", out: Sequence[Any] | None = None
    ) -> "Future[list[Any]]":
        """Start `run` on another thread, and return a `concurrent.futures.Future` of its outputs.

        Runs take place in the order of their starts, and `run` and `reset` wait for them. Leave
        `inputs` and `out` alone until the run is done. `asyncio.wrap_future` makes it awaitable.
        """
        from depute.runtime.run_queue import RunQueue

        # `setdefault` is atomic, so threads that start their first runs together get one queue.
        process = os.getpid()
        self._queue = self._queues.get(process) or self._queues.setdefault(process, RunQueue())
        started_at = self._native.cancellations()
        return self._queue.submit(lambda: self._run_into(inputs, method, out, started_at))

    def cancel(self) -> None:
        """Make the run in progress and all started runs raise Cancelled. Any thread may call this.

        Later runs are unaffected, but mutable buffers may be left half updated.
        """
        self._native.cancel()

    def allocate(self, backend: str, shape: Sequence[int], dtype: Any = "float32") -> DeviceTensor:
        """Return an uninitialized tensor on the device of one of this module's backends."""
        return DeviceTensor(self._native.handle(), backend, shape, dtype)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the method "forward", as `call` does."""
        return self.call("forward", *args, **kwargs)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Run `method` with the original model's arguments, and nest the outputs as it does."""
        if method not in self._nestings:
            _, described, text = self._native.describe(method)
            self._nestings[method] = nesting.parse(text, len(described))
        if tree := self._nestings[method]:
            outputs = self.run(*nesting.flatten_call(tree, args, kwargs), method=method)
            return nesting.unflatten(tree["outputs"], iter(outputs))
        if kwargs:
            raise InputError(f"the file has no names for {list(kwargs)}; give them by position")
        outputs = self.run(*args, method=method)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def profile(
        self,
        *inputs: Any,
        method: str = "forward",
        runs: int = 20,
        debug: str | os.PathLike[str] | None = None,
    ) -> "Profile":
        """Run `method` once to warm up, then `runs` times, and return the time of each op.

        The runs update mutable buffers, and no other thread may use the module meanwhile. If
        NAME.pte was saved with its debug information in a separate file, `debug` is that file's
        path (default: NAME.debug).
        """
        from depute.devtools.traces import record

        return record(self, inputs, method, runs, debug)

    def reset(self) -> None:
        """Restore every mutable buffer to its initial value."""
        if self._queue:
            self._queue.wait()
        self._native.reset()

    def seed(self, seed: int) -> None:
        """Seed the model's random number generator. By default, each load has a different seed."""
        if self._queue:
            self._queue.wait()
        self._native.seed(seed % 2**64)

    def _run_into(
        self, inputs: tuple[Any, ...], method: str, out: Sequence[Any] | None, started_at: int
    ) -> list[Any]:
        import numpy as np

        if out is None:
            return self._native.run_into(method, inputs, [], started_at)
        expected = self.meta(method).outputs
        out = [out] if hasattr(out, "shape") else out
        if len(out) != len(expected):
            raise InputError(
                f"{method}: out has {len(out)} items, but there are {len(expected)} outputs. "
                "Give an array, or None, for each"
            )
        # Validate `out` first, because the run may change the module's state.
        for index, (array, meta) in enumerate(zip(out, expected, strict=True)):
            fits = isinstance(array, DeviceTensor) or (
                isinstance(array, np.ndarray)
                and array.flags.writeable
                and array.dtype.name == ("float32" if meta.dtype == "bfloat16" else meta.dtype)
                and array.ndim == len(meta.shape or ())
                and (array.shape == meta.shape or meta.min_shape != meta.shape)
            )
            if array is not None and not fits:
                raise _wrong_out(method, index, array, str(meta))
        on_device = [array if isinstance(array, DeviceTensor) else None for array in out]
        results: list[Any] = self._native.run_into(method, inputs, on_device, started_at)
        for index, array in enumerate(out):
            if isinstance(array, DeviceTensor):
                results[index] = array
            elif array is not None:
                if array.shape != results[index].shape:
                    raise _wrong_out(method, index, array, f"shape {list(results[index].shape)}")
                array[...] = results[index]
                results[index] = array
        return results


def _wrong_out(method: str, index: int, array: Any, expected: str) -> InputError:
    actual = f"{array.dtype}{list(array.shape)}" if hasattr(array, "shape") else repr(array)
    return InputError(
        f"{method}: out[{index}] is {actual}, but a writable NumPy array of {expected} was "
        "expected. Give one, or None"
    )


def _native_source(source: Any, what: str, verify: bool | None) -> Any:
    """Convert a source for the C++ extension: a path to a bytearray, and data to a memoryview."""
    if isinstance(source, (str, os.PathLike)):
        return bytearray(os.fsencode(source))
    if isinstance(source, (bytes, bytearray, memoryview)):
        # The owner of a read-only view may still change its memory, so only `bytes` are used
        # without a copy. With `verify=False`, the caller's own mmap is trusted too.
        view = memoryview(source)
        trusted = (bytes, mmap.mmap) if verify is False else (bytes,)
        in_place = isinstance(view.obj, trusted) and view.readonly and view.c_contiguous
        return view if in_place else memoryview(bytes(view))
    remedy = ". Give its `.buffer`" if hasattr(source, "buffer") else ""
    raise LoadError(f"{what} is a {type(source).__name__}, not a path or bytes{remedy}")


def _options(options: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, str, str]]:
    for backend, settings in options.items():
        if not isinstance(settings, Mapping):
            raise InputError(
                f"options[{backend!r}] is {settings!r}, but options maps each backend's name to a "
                "dict of its settings"
            )
        for key, value in settings.items():
            yield backend, key, str(value).lower() if isinstance(value, bool) else str(value)


def load(
    source: Source,
    *,
    threads: int | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    weights: Source | None = None,
    limits: Limits | Mapping[str, int] | None = None,
    verify: bool | None = None,
    cache: str | os.PathLike[str] | bool = True,
) -> Module:
    """Load a .pte file from a path, which is memory-mapped, or from bytes, and return a Module.

    `threads` defaults to the number of cores that the process may use. `options` maps a backend's
    name to a dict of its run-time options. `weights` is the .ptd file, if the weights were saved
    separately. `limits` caps the resources that the file may use. By default, a file's checksum is
    verified if it has one; `verify=True` requires a checksum, and `verify=False` skips the check.
    `cache` is the folder in which backends may keep compiled models, or False for none. The default
    is the variable DEPUTE_CACHE, or else "depute" in the user's cache folder.

    Raises LoadError for an unreadable or damaged file, and BackendError if a backend cannot run.
    """
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads < 2**31):
        raise InputError(f"threads is {threads!r}, but a whole number from 1, or None, is needed")
    verify = None if verify is None else bool(verify)
    files = (
        _native_source(source, "the source", verify),
        None if weights is None else _native_source(weights, "weights", verify),
    )
    timestamps = [time.perf_counter()]
    native = _native.Module(*files)
    native.set_verify(verify)
    if cache is not True:
        native.set_cache(os.fsencode(cache or ""))
    if limits is not None:
        native.limit(vars(as_limits(limits)))
    path = os.fspath(source) if isinstance(source, (str, os.PathLike)) else ""
    try:
        skipped = _load(native, threads or 0, options or {}, timestamps)
    except Error as error:
        if isinstance(source, (str, os.PathLike)):
            error.args = (f"{os.fspath(source)}: {error}",)
        raise
    timestamps.append(time.perf_counter())
    phases = zip(_PHASES, timestamps, timestamps[1:], strict=False)
    return Module(native, path, {name: 1e3 * (end - start) for name, start, end in phases}, skipped)


def _load(
    native: Any, threads: int, options: Mapping[str, Mapping[str, Any]], timestamps: list[float]
) -> list[str]:
    """Load the file's plugins and then its methods.

    A file may hold several alternative programs. Returns why each skipped one cannot run here.
    """
    backend_ids, kernels = native.needs()
    timestamps.append(time.perf_counter())
    provided: dict[str, Any] = {}
    missing: dict[str, Error] = {}
    for backend_id in backend_ids:
        try:
            info = plugins.find(backend_id)
            if info.name not in provided:
                provided[info.name] = native_plugin(info)
        except BackendError as error:
            missing[backend_id] = error
    settings = [*_options(from_command_line("run")), *_options(options)]
    # Options for an installed backend that this file does not use are ignored; a typo is an error.
    for name in options:
        if not missing and name not in plugins.installed():
            raise InputError(
                f'there are options for "{name}", but no plugin has that name '
                f"(installed: {', '.join(plugins.installed()) or 'none'}). Correct or drop it"
            )
    timestamps.append(time.perf_counter())

    def explained(message: str) -> str:
        # The C++ runtime can only say that a plugin is absent, so replace that with the reason.
        for backend_id, why in missing.items():
            absent = f'"{backend_id}", and no loaded plugin provides it. {_NATIVE_REMEDY}'
            message = message.replace(absent, f'"{backend_id}", but {why}')
        return message

    try:
        native.load([*plugins_with(kernels), *provided.values()], threads, settings)
    except BackendError as error:
        raise type(error)(explained(str(error))) from error.__cause__
    forget_raised()
    return list(map(explained, native.skipped()))
