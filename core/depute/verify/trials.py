"""Generates trials, the calls that a model is checked on: its example, and variations of it."""

import enum
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from depute._torch import pytree
from depute.compiler.capture.input_rules import InputRules
from depute.compiler.diagnostics import show
from depute.compiler.ir.delegate import delegates_of
from depute.compiler.ir.method import Method
from depute.errors import ExportError
from depute.graph.sizes import expression, expressions, linear_in

_OFFSETS = (1, -1, 2, -2, 4, -4, 8, -8, 16, -16, 32, -32)
_MOST_TRIES = 400
_MOST_WITH_SIZE_ONE = 5


class Kind(enum.Enum):
    EXAMPLE = enum.auto()
    # A second call, with other sizes or values. It also checks the state that the first call left.
    LATER = enum.auto()
    # A call with dynamic sizes of 1. Tracing assumes that they are above 1, and does not record
    # where that mattered.
    SIZE_ONE = enum.auto()


@dataclass(frozen=True, eq=False)
class Trial:
    """One call of a method. A list of trials runs in order, on one loaded module."""

    method: str
    inputs: list[Any]
    kind: Kind = Kind.EXAMPLE

    def __str__(self) -> str:
        return f"the inputs {show(self.inputs)}"


def flatten_example(name: str, in_spec: Any, example: Any) -> list[Any]:
    args, kwargs = example
    order = in_spec.child(1).context
    if set(order) == set(kwargs):
        kwargs = {key: kwargs[key] for key in order}
    inputs = pytree.tree_leaves((tuple(args), kwargs))
    if len(inputs) != in_spec.num_leaves:
        raise ExportError(
            f"{name}: got {len(inputs)} example inputs, but the program takes "
            f"{in_spec.num_leaves}. Give those that it was captured with, or none"
        )
    return inputs


def plan_trials(
    examples: Mapping[str, list[Any]], methods: Mapping[str, Method], has_state: bool
) -> list[Trial]:
    """List the trials to run. `methods` need only contain the methods with dynamic sizes."""
    trials = [Trial(name, inputs) for name, inputs in examples.items()]
    at_size_one = []
    for name, inputs in examples.items():
        later = with_other_values(inputs) if is_placeholder(inputs) else inputs
        if name in methods:
            later = next(other_sizes(methods[name], later), later)
            smallest = other_sizes(methods[name], inputs, ones=True)
            for small in itertools.islice(smallest, _MOST_WITH_SIZE_ONE):
                at_size_one.append(Trial(name, small, Kind.SIZE_ONE))
        if later is not inputs or has_state:
            trials.append(Trial(name, later, Kind.LATER))
    return trials + at_size_one


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel() > 1


def is_constant(tensor: torch.Tensor) -> bool:
    return bool(tensor.min() == tensor.max())


def is_placeholder(inputs: list[Any]) -> bool:
    """Whether each input tensor is filled with one value, such as zero, which hides most faults."""
    tensors = [x for x in inputs if isinstance(x, torch.Tensor) and x.numel() > 1]
    return any(map(_is_float, tensors)) and all(map(is_constant, tensors))


def with_other_values(inputs: list[Any], seed: int = 0) -> list[Any]:
    """Shuffle each float tensor, or randomize it if it is constant. Other inputs are unchanged."""
    generator = torch.Generator().manual_seed(seed)

    def varied(x: torch.Tensor) -> torch.Tensor:
        if is_constant(x):
            return torch.rand(x.shape, generator=generator).to(x.dtype)
        return x.flatten()[torch.randperm(x.numel(), generator=generator)].view(x.shape)

    return [_laid_out_like(x, varied(x.detach())) if _is_float(x) else x for x in inputs]


def other_sizes(method: Method, example: list[Any], ones: bool = False) -> Iterator[list[Any]]:
    """Generate valid inputs of slightly different sizes or, with `ones`, with sizes of 1.

    The inputs repeat the example's values, so that token ids and indices stay valid.
    """
    rules = InputRules(method)
    traced = [node.meta["val"] for node in rules.inputs]
    now = {}
    for fake, real in zip(traced, example, strict=True):
        is_tensor = isinstance(fake, torch.Tensor)
        pairs = zip(expressions(fake), real.shape, strict=True) if is_tensor else [(fake, real)]
        for size, actual in pairs:
            if isinstance(expression(size), sympy.Expr) and (linear := linear_in(expression(size))):
                now[linear[0]] = (actual - linear[2]) // linear[1]
    if not now:
        return
    guards = rules.guards()
    options = [
        [
            n + offset
            for offset in _OFFSETS
            if n + offset >= 2 and n + offset in rules.range_of(symbol)
        ]
        + [n]
        for symbol, n in now.items()
    ]
    if ones:
        options = [[1, n] if 1 in rules.range_of(symbol) else [n] for symbol, n in now.items()]
    # Moving all sizes by the same offset keeps most relations between them, so that is tried first.
    mixtures = itertools.chain(zip(*options, strict=False), itertools.product(*options))
    if ones:
        # After all sizes at 1, try each size at 1 alone, such as a batch of one ordinary image.
        alone = (tuple(x[0] if x is one else x[-1] for x in options) for one in options)
        mixtures = itertools.chain([tuple(x[0] for x in options)], alone, mixtures)
    if listed := next((own.spec.sizes for own in delegates_of(method.graph) if own.spec.sizes), ()):
        cases = (tuple(case.get(str(symbol), n) for symbol, n in now.items()) for case in listed)
        mixtures = itertools.chain(case for case in cases if (1 in case) == ones)
    for choice in dict.fromkeys(itertools.islice(mixtures, _MOST_TRIES)):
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
    resized = real
    for dim, size in enumerate(expressions(fake)):
        if not isinstance(size, int):
            positions = torch.arange(int(size.xreplace(sizes))) % real.shape[dim]
            resized = resized.index_select(dim, positions)
    return _laid_out_like(real, resized)


def _laid_out_like(example: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Copy `values` to the example's order of dims in memory, which a file may require."""
    if example.is_contiguous():
        return values
    order = sorted(range(example.dim()), key=lambda dim: -example.stride(dim))
    return torch.empty_permuted(values.shape, order, dtype=values.dtype).copy_(values)
