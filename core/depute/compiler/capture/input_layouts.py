"""Finds the inputs whose strides change the model's answer, by running it with other strides.

The exported file computes the answer for the example's strides. So for these inputs, the runtime
refuses any other memory layout.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.func import functional_call

from depute._torch import pytree
from depute.compiler.capture.program_inputs import example_inputs
from depute.compiler.capture.snapshot import preserved
from depute.compiler.capture.stride_use import body_depends_on_strides, depends_on_strides
from depute.errors import ExportError


def required_dim_orders(
    program: ExportedProgram,
    model: nn.Module | None = None,
    made_from: ExportedProgram | None = None,
    is_at_risk: bool = False,
    in_a_body: bool = False,
) -> dict[int, list[int]]:
    """Map the index of each input whose strides matter to the order of its dims in memory.

    The result is cached in the program. Give the user's `model` if it is known, because the model
    may adapt to any strides by calling `x.stride()`, whereas the program holds the example's
    strides as constants. If the program is a rewrite of `made_from`, it inherits that program's
    result. Set `is_at_risk` if the model may depend on strides in a way that its graph does not
    show, and `in_a_body` if a branch or a loop body may.
    """
    meta = program.graph_module.meta
    if made_from is not None:
        meta["required_dim_orders"] = required_dim_orders(made_from)
    elif "required_dim_orders" not in meta:
        in_a_body = in_a_body or body_depends_on_strides(program.graph_module)
        is_at_risk = is_at_risk or in_a_body or depends_on_strides(program.graph)
        found = _probe(program, model, in_a_body) if is_at_risk and program.example_inputs else ()
        meta["required_dim_orders"] = dict(found)
    return meta["required_dim_orders"]


def _probe(
    program: ExportedProgram, model: nn.Module | None, in_a_body: bool
) -> Iterator[tuple[int, list[int]]]:
    model = program.module() if model is None else model
    example, spec = example_inputs(program)

    def outcome(changed: dict[int, Tensor]) -> list[Any] | None:
        """The outputs, and the inputs after the run. None if the model refuses these strides."""
        inputs = [changed[i] if i in changed else _copy(x) for i, x in enumerate(example)]
        weights = {n: x.clone() for n, x in (*model.named_parameters(), *model.named_buffers())}
        with preserved([model]), torch.no_grad(), torch.random.fork_rng([]):
            try:
                outputs = functional_call(model, weights, *pytree.tree_unflatten(inputs, spec))
            except (RuntimeError, IndexError, AssertionError):
                return None
        return [x for x in pytree.tree_leaves((outputs, inputs)) if isinstance(x, Tensor)]

    # The example may not reach the branch or loop, so then no run can clear an input.
    expected = [] if in_a_body else outcome({}) or []
    for index, x in enumerate(example):
        if not isinstance(x, Tensor) or x.numel() < 2:
            continue
        outcomes = filter(None, (outcome({index: other}) for other in _other_layouts(_copy(x))))
        same = (len(got) == len(expected) and all(map(agree, got, expected)) for got in outcomes)
        if not in_a_body and all(same):
            continue
        order = sorted(range(x.dim()), key=lambda dim: -x.stride(dim))
        if not x.permute(order).is_contiguous():
            raise ExportError(
                f"the model's answer depends on the strides of input {index}, and its example has "
                f"the strides {x.stride()}, which leave gaps or overlaps in memory. Call "
                "`.contiguous()` on the example"
            )
        yield index, order


def _copy(x: Any) -> Any:
    """Copy a tensor with its strides.

    If all its values are equal, the copy gets random ones, since equal values would hide a misread.
    """
    if not isinstance(x, Tensor) or x.numel() == 0:
        return x
    values = x.detach()
    if (values == values.flatten()[0]).all():
        coins = torch.randint(2, x.shape, generator=torch.Generator().manual_seed(0))
        # Integers may be indices or a mask, for which 0 and 1 are the safest values.
        values = (coins + 0.5 if x.is_floating_point() else coins) if x.numel() > 1 else values
    if 0 in x.stride():
        return values.to(x.dtype, copy=True)
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(values)


def _other_layouts(x: Tensor) -> Iterator[Tensor]:
    """The same values with gaps between them, in row-major order, and in other dim orders."""
    yield torch.stack([x, torch.zeros_like(x)], -1)[..., 0]
    dims = list(range(x.dim()))
    channels_last = [*dims[:1], *dims[2:], *dims[1:2]]
    for order in dict.fromkeys(map(tuple, (dims, dims[::-1], channels_last))):
        yield torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)


def agree(got: Tensor, expected: Tensor) -> bool:
    """Whether two results differ only by rounding, as sums in another order do."""
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if not got.numel() or not got.is_floating_point():
        return torch.equal(got, expected)
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    tolerance = scale * torch.finfo(got.dtype).eps ** 0.5
    return torch.allclose(got, expected, rtol=0, atol=tolerance, equal_nan=True)
