"""The run-time half of a backend whose SDK is Python. The core adapts it to the C ABI."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol

from depute.errors import InputError
from depute.plugins.contract import CompileSpec


class Context(Protocol):
    """The runtime's services. Keep it if you like, but use it only while the runtime calls you."""

    @property
    def method(self) -> str:
        """The name of the method that the partition belongs to."""

    @property
    def inputs(self) -> list[tuple[str, tuple[int, ...]] | None]:
        """The dtype and the largest sizes of each of the call's inputs; None for a number."""

    @property
    def outputs(self) -> list[tuple[str, tuple[int, ...]] | None]:
        """The same for its outputs."""

    @property
    def threads(self) -> int:
        """How many threads the application allows."""

    def named_data(self, key: str) -> bytes:
        """Read what `preprocess` stored under this key."""

    def log(self, message: str, level: int = ...) -> None:
        """Write to the application's log, at a level of the `logging` module."""

    def event(self, name: str, handle: int = -1) -> AbstractContextManager[None]:
        """Time a `with` block for the profiler. `handle` is a key of the debug-handle map."""

    def value(self, handle: int, array: Any) -> None:
        """Show `depute.compare` an intermediate value. At other times it does nothing."""


class Backend:
    """Runs blobs. Each loaded module makes one instance, which all its partitions share.

    Calls to an instance never overlap. An exception becomes a BackendError that keeps its message.
    """

    # Extra kernels, by names such as "mylib::scale.out", which BackendInfo.kernels must list too:
    # a function as for `depute.register_kernel`, and the numbers of its arguments and outputs.
    kernels: ClassVar[Mapping[str, tuple[Callable[..., Any], int, int]]] = {}
    # False if its SDK's threads or driver do not survive a fork. A child of a process that has
    # used the backend then gets an error, and none of these methods is called there.
    fork_safe: ClassVar[bool] = True

    def __init__(self, options: Mapping[str, str]) -> None:
        """Take the options that `depute.load` was given for this backend."""
        if options:
            raise InputError(f"it has no options, but got {', '.join(options)}")

    @classmethod
    def is_available(cls) -> bool:
        """Whether it can run here. Raise an exception to say why not."""
        return True

    def output_count(self, blob: bytes) -> int | None:
        """How many outputs a blob has. Asked only for ExecuTorch's files, which do not say."""
        return None

    def init(self, blob: bytes, compile_specs: Sequence[CompileSpec], context: Context) -> Any:
        """Prepare one partition, and return a handle to it. The blob may be damaged."""
        raise NotImplementedError(f"{type(self).__name__} has no init method")

    def execute(self, handle: Any, inputs: list[Any], outputs: list[Any]) -> None:
        """Run on NumPy arrays and numbers.

        Fill each array in `outputs`, or put another in its place. An output whose sizes vary starts
        as None. NumPy has no bfloat16, so such tensors are float32 here.
        """
        raise NotImplementedError(f"{type(self).__name__} has no execute method")

    def reset(self, handle: Any) -> None:
        """Restore the mutable buffers that this partition holds."""

    def destroy(self, handle: Any) -> None:
        """Free what `init` took."""
