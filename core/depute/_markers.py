"""`@deprecated` and `@experimental`, for public functions and classes."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from depute.errors import DeprecatedWarning, ExperimentalWarning

Marked = TypeVar("Marked", bound=Callable[..., Any])


def deprecated(*, since: str, instead: str) -> Callable[[Marked], Marked]:
    """Mark what still works, but has a successor. `instead` names what to use."""
    note = f"deprecated since depute {since}; use {instead} instead"
    return lambda target: _mark(target, "deprecated", note, DeprecatedWarning)


def experimental(target: Marked) -> Marked:
    """Mark what any release may change."""
    note = "experimental, and may change in any release"
    return _mark(target, "experimental", note, ExperimentalWarning)


def _mark(target: Any, stability: str, note: str, category: type[Warning]) -> Any:
    """A class stays itself, and warns when it is first instantiated."""
    is_class = isinstance(target, type)
    original = target.__init__ if is_class else target
    message, warned = f"{target.__module__}.{target.__qualname__} is {note}", False

    @functools.wraps(original)
    def warning(*args: Any, **kwargs: Any) -> Any:
        nonlocal warned
        if not warned:
            warnings.warn(message, category, stacklevel=2)
            warned = True
        if original is object.__init__ and type(args[0]).__new__ is not object.__new__:
            return None  # `__new__` took the arguments
        return original(*args, **kwargs)

    marked: Any = target if is_class else warning
    if is_class:
        marked.__init__ = warning
    marked.__doc__ = f"{inspect.cleandoc(target.__doc__ or '')}\n\nThis is {note}.".lstrip()
    marked.__stability__ = stability
    return marked
