"""The `@experimental` decorator, for public functions and classes that any release may change."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from depute.errors import ExperimentalWarning

Marked = TypeVar("Marked", bound=Callable[..., Any])
_NOTE = "experimental, and may change in any release"


def experimental(target: Marked) -> Marked:
    """Make a function warn on its first call, or a class on its first instantiation."""
    marked: Any = target
    original = marked.__init__ if isinstance(target, type) else target
    message, warned = f"{target.__module__}.{target.__qualname__} is {_NOTE}", False

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        nonlocal warned
        if not warned:
            warnings.warn(message, ExperimentalWarning, stacklevel=2)
            warned = True
        if original is object.__init__ and type(args[0]).__new__ is not object.__new__:
            return None  # As in a NamedTuple, `__new__` has already consumed the arguments.
        return original(*args, **kwargs)

    if isinstance(target, type):
        marked.__init__ = wrapper
    else:
        marked = wrapper
    marked.__doc__ = f"{inspect.cleandoc(target.__doc__ or '')}\n\nThis is {_NOTE}.".lstrip()
    marked.__stability__ = "experimental"
    return marked
