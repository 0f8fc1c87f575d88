"""Ops that fail a run if a size, or a tensor's values, are outside the supported range."""

from typing import Any

import torch
from torch.fx import Node

from depute.graph.nodes import call, inherit


def _define(name: str, parameters: str) -> Any:
    torch.library.define(f"depute::{name}", f"(Tensor x, {parameters}, str message) -> ()")
    # The limits are those of a backend's hardware, so in PyTorch the op does nothing.
    torch.library.impl(f"depute::{name}", "CompositeExplicitAutograd", lambda *_: None)
    return torch.fx.node.has_side_effect(getattr(torch.ops.depute, name).default)


check_range = _define("check_range", "float low, float high, bool by_magnitude")
check_fits_fp16 = _define("check_fits_fp16", "float low")
check_no_overflow = _define("check_no_overflow", "Tensor[] sources")
CHECKS = (check_range, check_fits_fp16, check_no_overflow)


def add_check(blamed: Node, before: Node, check: Any, *args: Any) -> None:
    """Insert a check, whose error gives the source line of `blamed`."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(check, args)
    inherit(node, blamed)
    node.meta["val"] = None


def require(before: Node, test: Any, sizes: tuple[Any, ...], message: str) -> None:
    """Insert a check that `test(*sizes)` holds."""
    condition = call(before, test, *sizes)
    # Using `call` here too would evaluate the check. The ShapeEnv would then assume the condition,
    # and drop other checks of it.
    add_check(before, before, torch.ops.aten._assert_scalar.default, condition, message)
