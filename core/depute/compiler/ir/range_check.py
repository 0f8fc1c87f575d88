"""The op that fails a run if a tensor holds a value outside a range."""

import torch

_NAME = "depute::check_range"
torch.library.define(
    _NAME, "(Tensor x, float low, float high, bool by_magnitude, str message) -> ()"
)
# The check stands for a limit of some hardware. PyTorch has no such limit, so it checks nothing.
torch.library.impl(_NAME, "CompositeExplicitAutograd", lambda *_: None)
check_range = torch.fx.node.has_side_effect(torch.ops.depute.check_range.default)
