"""Detects a user's pass that looks for ExecuTorch's edge ops, which depute's graphs never have."""

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

_DIALECTS = "executorch.exir.dialects"
# Prefixes of the strings that name edge ops, in an import or in a comparison of targets as text.
_TEXTS = (_DIALECTS, "executorch_exir_dialects_edge", "EdgeOpOverload")
# The search skips these packages. They hold none of the user's patterns, and are slow to search.
_LIBRARIES = ("builtins", "torch", "depute", "abc", "typing", "executorch.exir.pass_base")
_MAX_DEPTH = 6


def _is_in(value: Any, packages: tuple[str, ...]) -> bool:
    is_named = isinstance(value, (type, types.FunctionType))
    module = str((value if is_named else type(value)).__module__)
    return any(module == name or module.startswith(f"{name}.") for name in packages)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes(inner) if isinstance(inner, types.CodeType) else ()


def _referents(value: Any) -> list[Any]:
    """Return a function's names and constants, an object's attributes, or a container's items."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, (list, tuple, set, frozenset)):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, (types.MethodType, staticmethod, classmethod)):
        return [value.__func__, getattr(value, "__self__", None)]
    if _is_in(value, _LIBRARIES):
        return []
    if isinstance(value, types.FunctionType):
        codes = list(_codes(value.__code__))
        names = [name for code in codes for name in code.co_names]
        found = [*names, *map(value.__globals__.get, names), *(value.__defaults__ or ())]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                found.append(cell.cell_contents)
        return found + [constant for code in codes for constant in code.co_consts]
    kinds = value.__bases__ if isinstance(value, type) else [type(value)]
    return [*kinds, *getattr(value, "__dict__", {}).values()]


def uses_edge_ops(edit: Any) -> bool:
    """Whether a pass, or anything within a few references of it, names an edge op."""
    level = [edit]
    seen: dict[int, Any] = {}
    for _ in range(_MAX_DEPTH):
        fresh = {id(value): value for value in level if id(value) not in seen}
        seen |= fresh
        for value in fresh.values():
            if _is_in(value, (_DIALECTS,)) or (isinstance(value, str) and value.startswith(_TEXTS)):
                return True
        level = [inner for value in fresh.values() for inner in _referents(value)]
    return False
