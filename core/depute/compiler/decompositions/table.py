"""The registry of decompositions. depute's own are tried before PyTorch's."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from depute._torch import can_decompose, registered_decomposition

Decomposition = TypeVar("Decomposition", bound=Callable[..., Any])

_OWN: dict[Any, list[Callable[..., Any]]] = {}
_DISTRUSTED: set[Any] = set()


def decomposes(*ops: Any) -> Callable[[Decomposition], Decomposition]:
    """Register a function that computes these overloads with other torch ops.

    The function is traced on fake tensors, with all of the schema's arguments. It may return
    NotImplemented to leave a case to the next decomposition, or raise Unsupported to refuse the
    case. Give an op by its name, as a string, if its library might not be imported.
    """

    def register(function: Decomposition) -> Decomposition:
        for op in ops:
            _OWN.setdefault(op, []).append(function)
        return function

    return register


def distrust(*ops: Any) -> None:
    """Never use PyTorch's decompositions of these ops."""
    _DISTRUSTED.update(ops)


def own_decompositions(op: Any) -> list[Callable[..., Any]]:
    return _OWN.get(op) or _OWN.get(str(op), [])


@functools.cache
def torch_decompositions(op: Any) -> list[Callable[..., Any]]:
    """PyTorch's decompositions of an op, in order of preference."""
    if op in _DISTRUSTED:
        return []
    found = [op.decompose] if can_decompose(op) else []
    if registered := registered_decomposition(op):
        found.append(registered)
    return found
