"""Keeps the `backward` of a torch.autograd.Function, which torch.export would drop.

Capture records each call of such a function as one node, `depute::autograd_function`. When the
backward pass is traced, that node calls the function again, so autograd uses its `backward`.
"""

import contextlib
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from depute._torch import around_autograd_functions, is_fake, pytree

# The recorded calls. A node holds its call's index in this list.
_calls: list[Callable[[list[Tensor], list[int]], list[Tensor]]] = []

_library = torch.library.Library("depute", "FRAGMENT")
_library.define("autograd_function(int call, Tensor[] tensors, SymInt[] sizes) -> Tensor[]")
_library.impl(
    "autograd_function", lambda call, *args: _calls[call](*args), "CompositeImplicitAutograd"
)
# The function may write to a buffer, so its node must stay even if its results are unused.
_OP = torch.fx.node.has_side_effect(torch.ops.depute.autograd_function.default)

_PLAIN = (Tensor, torch.SymInt, numbers.Number, str, torch.dtype, torch.device, type(None))


@contextlib.contextmanager
def recording_functions() -> Iterator[None]:
    """Record the functions that a capture calls. Trace its backward pass in the same block."""
    try:
        with around_autograd_functions(_record):
            yield
    finally:
        _calls.clear()


def _record(apply: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given, nesting = pytree.tree_flatten((args, kwargs))
    tensors = [x for x in given if isinstance(x, Tensor)]
    # An argument such as a module may hold tensors that the node would not list as its inputs. Then
    # only `forward` is traced, and the comparison with PyTorch's gradients shows if that is right.
    if not any(map(is_fake, tensors)) or not all(isinstance(x, _PLAIN) for x in given):
        return apply(*args, **kwargs)
    returned = None

    def call(tensors: list[Tensor], sizes: list[int]) -> list[Tensor]:
        nonlocal returned
        leaves = _replaced(_replaced(given, Tensor, tensors), torch.SymInt, sizes)
        args, kwargs = pytree.tree_unflatten(leaves, nesting)
        returned = apply(*args, **kwargs)
        return [x for x in pytree.tree_leaves(returned) if isinstance(x, Tensor)]

    _calls.append(call)
    results = _OP(len(_calls) - 1, tensors, [x for x in given if isinstance(x, torch.SymInt)])
    leaves, result_nesting = pytree.tree_flatten(returned)
    return pytree.tree_unflatten(_replaced(leaves, Tensor, results), result_nesting)


def _replaced(values: list[Any], kind: type, replacements: list[Any]) -> list[Any]:
    """Replace the values of one type, in order."""
    remaining = iter(replacements)
    return [next(remaining) if isinstance(x, kind) else x for x in values]
