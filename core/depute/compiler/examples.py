"""A second example input, with other sizes for the dynamic dimensions."""

import itertools
from collections.abc import Iterator
from typing import Any

import sympy
import torch

from depute.compiler.conditions import InputRules
from depute.compiler.delegation import delegate_nodes
from depute.compiler.method import Method
from depute.graph.sizes import expression, expressions, linear_in

_STEPS = (1, -1, 2, -2, 4, -4, 8, -8, 16, -16, 32, -32)
_MOST_TRIES = 400


def other_sizes(method: Method, example: list[Any], ones: bool = False) -> Iterator[list[Any]]:
    """Inputs that the program should take: a little larger or smaller, or of size 1 where allowed.

    They repeat the example's values, so ids stay valid.
    """
    rules = InputRules(method)
    traced = [node.meta["val"] for node in rules.inputs]
    now = {}
    for fake, real in zip(traced, example, strict=True):
        is_tensor = isinstance(fake, torch.Tensor)
        pairs = zip(expressions(fake), real.shape, strict=True) if is_tensor else [(fake, real)]
        for size, actual in pairs:
            if isinstance(expression(size), sympy.Expr) and (line := linear_in(expression(size))):
                now[line[0]] = (actual - line[2]) // line[1]
    guards = rules.guards()
    options = [
        [n + step for step in _STEPS if n + step >= 2 and n + step in rules.range_of(symbol)] + [n]
        for symbol, n in now.items()
    ]
    if ones:
        options = [[1, n] if 1 in rules.range_of(symbol) else [n] for symbol, n in now.items()]
    # Alike steps first, which keeps most relations; then every mixture.
    mixtures = itertools.chain(zip(*options, strict=False), itertools.product(*options))
    delegates: list[Any] = [node.target for node in delegate_nodes(method.graph)]
    if listed := next((own.spec.sizes for own in delegates if own.spec.sizes), ()):
        cases = (tuple(case.get(str(symbol), n) for symbol, n in now.items()) for case in listed)
        mixtures = itertools.chain(case for case in cases if (1 in case) == ones)
    for choice in itertools.islice(mixtures, _MOST_TRIES):
        sizes = dict(zip(now, map(sympy.Integer, choice), strict=True))
        if list(choice) != list(now.values()) and all(
            g.xreplace(sizes) == sympy.true for g in guards
        ):
            yield [_resized(*pair, sizes) for pair in zip(traced, example, strict=True)]


def _resized(fake: Any, real: Any, sizes: dict[Any, Any]) -> Any:
    if isinstance(fake, torch.SymInt):
        return int(fake.node.expr.xreplace(sizes))
    if not isinstance(fake, torch.Tensor):
        return real
    for dim, size in enumerate(expressions(fake)):
        if not isinstance(size, int):
            positions = torch.arange(int(size.xreplace(sizes))) % real.shape[dim]
            real = real.index_select(dim, positions)
    return real
