"""The base class for a backend's runtime in Python. depute adapts it to the C plugin ABI."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol

from depute.errors import InputError
from depute.plugins.contract import CompileSpec


class Context(Protocol):
    """Runtime services for one partition.

    A backend may keep the context, but may use it only while depute is calling the backend.
    """

    @property
    def method(self) -> str:
        """The name of the method that the partition belongs to."""

    @property
    def inputs(self) -> list[tuple[str, tuple[int, ...]] | None]:
        """The dtype and the upper-bound shape of each input, or None for a number."""

    @property
    def outputs(self) -> list[tuple[str, tuple[int, ...]] | None]:
        """The dtype and the upper-bound shape of each output, or None for a number."""

    @property
    def threads(self) -> int:
        """How many threads the application allows."""

    @property
    def cancelled(self) -> bool:
        """Whether the application has cancelled this run. If so, `execute` may return at once."""

    @property
    def profiling(self) -> bool:
        """Whether the application is profiling, so that events are worth measuring."""

    @property
    def cache_folder(self) -> str | None:
        """The plugin's folder for caching compiled models, or None. Other processes share it."""

    def named_data(self, key: str) -> bytes:
        """Return what `PreprocessResult.named_data` held under `key`, or raise LoadError."""

    def log(self, message: str, level: int = ...) -> None:
        """Write to the application's log, at a level of the `logging` module."""

    def event(self, name: str, handle: int = -1) -> AbstractContextManager[None]:
        """Profile a `with` block. `handle` is a key of `PreprocessResult.debug_handle_map`."""

    def now_ns(self) -> int:
        """Return the time on the profile's clock, in nanoseconds."""

    def add_event(self, name: str, start_ns: int, end_ns: int, handle: int = -1) -> None:
        """Report a span that was measured elsewhere, such as one of the SDK's own layer times."""

    def value(self, handle: int, array: Any) -> None:
        """Report the intermediate tensor for a debug `handle`. Only `depute.compare` uses it."""


class Backend:
    """The base class for a backend's runtime in Python. Override `init` and `execute`.

    Each loaded module creates one instance, which all of its partitions share. Calls to an instance
    never overlap. An exception reaches the user as a BackendError with the same message.
    """

    # Custom kernels by name, such as "mylib::scale.out", which `BackendInfo.kernels` must also
    # list. Each is (a function from NumPy arrays to NumPy arrays, argument count, output count).
    kernels: ClassVar[Mapping[str, tuple[Callable[..., Any], int, int]]] = {}
    # Set this to False if the SDK's threads or driver do not survive a fork. A child of a process
    # that has used the backend then gets an error, and no method is called in the child.
    fork_safe: ClassVar[bool] = True
    # Set this to True if the SDK holds on to the arrays of `execute`, or writes to its inputs. The
    # backend then gets copies instead of views.
    keeps_arrays: ClassVar[bool] = False

    def __init__(self, options: Mapping[str, str]) -> None:
        """Take the backend's `options` from `depute.load`. Raise InputError for unknown ones."""
        if options:
            raise InputError(f"it has no options, but got {', '.join(options)}")

    @classmethod
    def is_available(cls) -> bool:
        """Return whether the backend can run on this machine. An exception gives the reason."""
        return True

    @classmethod
    def devices(cls) -> Mapping[str, str]:
        """Return a description of each usable device on this machine, by name."""
        return {}

    def output_count(self, blob: bytes) -> int | None:
        """Return a blob's number of outputs. This is needed only for files that ExecuTorch wrote.

        Those files do not record the number.
        """
        return None

    def init(self, blob: bytes, compile_specs: Sequence[CompileSpec], context: Context) -> Any:
        """Load one partition, and return any object as its handle. The blob may be damaged.

        Raise Unavailable if the blob is for another chip or driver.
        """
        raise NotImplementedError(f"{type(self).__name__} has no init method")

    def execute(self, handle: Any, inputs: list[Any], outputs: list[Any]) -> None:
        """Run the partition `handle` on `inputs`, which are NumPy arrays and numbers.

        Fill or replace each array in `outputs`. An output of dynamic shape starts as None. The
        arrays are views of the runtime's memory: inputs are read-only, and none may be kept after
        the call. NumPy has no bfloat16, so such tensors are float32 copies.
        """
        raise NotImplementedError(f"{type(self).__name__} has no execute method")

    def reset(self, handle: Any) -> None:
        """Restore the initial values of the mutable buffers that the partition holds."""

    def destroy(self, handle: Any) -> None:
        """Free the resources that `init` acquired for the partition."""
