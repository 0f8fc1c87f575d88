"""One export at a time. PyTorch's tracer keeps its state in globals, and patches shared classes."""

import functools
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_lock = threading.RLock()


def _new_lock() -> None:
    """In a forked child, the thread that held the lock is gone."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


def exclusive(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Threads take turns in the functions that have this decorator."""

    @functools.wraps(function)
    def locked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with _lock:
            return function(*args, **kwargs)

    return locked
