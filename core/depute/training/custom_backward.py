"""Keeps the `backward` of a torch.autograd.Function, which torch.export would drop.

Capture records each call of such a function as one node, `depute::autograd_function`. When the
backward pass is traced, that node calls the function again, so autograd uses its `backward`.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from depute._torch import around_autograd_functions, is_fake, pytree

_SYMBOLIC = (torch.SymInt, torch.SymFloat)
# The recorded calls, each with its function's name. A node holds its call's index in this list.
_calls: list[tuple[str, Callable[[list[Tensor], list[Any]], list[Tensor]]]] = []
# The recorded functions that are running now. Calls within them are not recorded.
_running: list[Any] = []

_library = torch.library.Library("depute", "FRAGMENT")
_library.define("autograd_function(int call, Tensor[] tensors, Scalar[] numbers) -> Tensor[]")
_library.impl(
    "autograd_function", lambda call, *args: _calls[call][1](*args), "CompositeImplicitAutograd"
)
# The function may write to a buffer, so its node must stay even if its results are unused.
_OP = torch.fx.node.has_side_effect(torch.ops.depute.autograd_function.default)


@contextlib.contextmanager
def recording_functions() -> Iterator[None]:
    """Record the functions that a capture calls. Trace its backward pass in the same block."""
    try:
        with around_autograd_functions(_record):
            yield
    finally:
        _calls.clear()


def function_name(node: Node) -> str | None:
    """The name of the autograd.Function that a node calls, if it calls one."""
    index: Any = node.args[0] if node.target is _OP else None
    return None if index is None else _calls[index][0]


def _record(kind: Any, *args: Any, **kwargs: Any) -> Any:
    given, nesting = pytree.tree_flatten((args, kwargs))
    tensors = [x for x in given if isinstance(x, Tensor)]
    # PyTorch's own functions, such as those behind checkpointing, have the ordinary gradient.
    if _running or not any(map(is_fake, tensors)) or kind.__module__.startswith("torch."):
        return NotImplemented
    returned = None

    def call(tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
        nonlocal returned
        leaves = _replaced(_replaced(given, Tensor, tensors), _SYMBOLIC, numbers)
        args, kwargs = pytree.tree_unflatten(leaves, nesting)
        _running.append(kind)
        try:
            returned = kind.apply(*args, **kwargs)
        finally:
            _running.pop()
        return [x for x in pytree.tree_leaves(returned) if isinstance(x, Tensor)]

    _calls.append((kind.__name__, call))
    results = _OP(len(_calls) - 1, tensors, [x for x in given if isinstance(x, _SYMBOLIC)])
    leaves, result_nesting = pytree.tree_flatten(returned)
    return pytree.tree_unflatten(_replaced(leaves, Tensor, results), result_nesting)


def _replaced(values: list[Any], kind: Any, replacements: list[Any]) -> list[Any]:
    """Replace the values of one type, in order."""
    remaining = iter(replacements)
    return [next(remaining) if isinstance(x, kind) else x for x in values]
