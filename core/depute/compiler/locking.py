"""Allows one export at a time, since PyTorch's tracer uses globals and patches shared classes."""

import functools
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from depute._torch import without_noise

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_lock = threading.RLock()


def _new_lock() -> None:
    """Give a forked child a new lock, since the old one may be held by a thread that it lacks."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


def exclusive(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Let one thread at a time run `function`, with PyTorch's warnings and logs silenced."""

    @functools.wraps(function)
    def locked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with _lock, without_noise():
            return function(*args, **kwargs)

    return locked
