"""Runs mixture-of-experts layers with an op that reads only the chosen experts' weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from depute._torch import pytree
from depute.compiler.decompositions.experts import GROUP, expert_linear, in_pytorch, pack
from depute.llm import gptq
from depute.llm.checkpoints import running_unchanged

_NAME = "depute"


class ExpertLinear(nn.Module):
    """A linear layer for each expert. `weight` has the sizes [experts, outputs, inputs]."""

    weight: Tensor
    bias: Tensor | None
    scales: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().contiguous())
        self.register_buffer("bias", None if bias is None else bias.detach())
        self.register_buffer("scales", None)

    def forward(self, x: Tensor, experts: Tensor) -> Tensor:
        # The custom op has no backward, so use plain PyTorch ops where a gradient is needed, as it
        # is for choosing bit widths (bits.py).
        multiply = in_pytorch if x.requires_grad and type(x) is Tensor else expert_linear
        y = multiply(x, experts, self.weight, self.scales)
        return y if self.bias is None else y + nn.functional.embedding(experts, self.bias)

    def quantize(self, bits: int) -> None:
        """Quantize by rounding to nearest, since each expert sees too few tokens for GPTQ."""
        width = self.weight.shape[2]

        def rounded(weight: Tensor) -> tuple[Tensor, Tensor]:
            if bits >= 8 or width % GROUP:
                return gptq.round_rows(weight, 127)
            scales = gptq.group_scales(weight, GROUP, 7, torch.ones(width))
            return pack((weight / scales.repeat_interleave(GROUP, 1)).round().clamp(-8, 7), scales)

        self.weight, self.scales = map(torch.stack, zip(*map(rounded, self.weight), strict=True))


class _Stack(ExpertLinear):
    """Stands in for the weight in `torch.bmm(x, weight)`, where every expert gets every token."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight.mT, None)
        self.shape = weight.shape

    @classmethod
    def __torch_function__(cls, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if op is not torch.bmm:
            return NotImplemented
        x, stack = args
        experts = torch.arange(stack.shape[0]).repeat(x.shape[1], 1)
        return stack(x.transpose(0, 1).contiguous(), experts).transpose(0, 1).contiguous()


class _Uses(TorchFunctionMode):
    """Records which tensors are the weight of a `torch.bmm`, and which have any other use."""

    def __init__(self) -> None:
        super().__init__()
        self.in_bmm: set[int] = set()
        self.elsewhere: set[int] = set()

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.bmm and len(args) == 2 and not kwargs:
            self.elsewhere.add(id(args[0]))
            self.in_bmm.add(id(args[1]))
        elif op != Tensor.shape.__get__:
            self.elsewhere.update(map(id, pytree.tree_leaves((args, kwargs))))
        return op(*args, **kwargs or {})


def use_stacks(model: Any) -> None:
    """Make layers, which can be quantized, of the weights that only `torch.bmm` reads."""
    weights = {name: x for name, x in model.named_parameters() if x.dim() == 3}
    if not weights:
        return
    with running_unchanged(model), _Uses() as uses:
        model(torch.tensor([[1, 2]]), use_cache=False)
    for name, weight in weights.items():
        if id(weight) in uses.in_bmm and id(weight) not in uses.elsewhere:
            path, _, attribute = name.rpartition(".")
            delattr(owner := model.get_submodule(path), attribute)
            owner.add_module(attribute, _Stack(weight))


def _forward(self: Any, x: Tensor, experts: Tensor, shares: Tensor) -> Tensor:
    """transformers calls this in place of the forward pass of each module of experts."""
    hidden = self.expand(x[:, None], experts)
    y = self.project(self._apply_gate(hidden) if self.has_gate else self.act_fn(hidden), experts)
    if getattr(self, "has_post_expert_norm", False):
        y = self._apply_post_expert_norm(y.flatten(0, 1), experts.flatten()).view(y.shape)
    return (y * shares[..., None]).sum(1)


def use_expert_linears(model: Any) -> None:
    """Convert, in place, the modules that have transformers' interface for experts."""
    from transformers.integrations.moe import ExpertsInterface

    ExpertsInterface.register(_NAME, _forward)
    for module in list(model.modules()):
        if not hasattr(module, "is_transposed") or not hasattr(module, "down_proj"):
            continue
        first = "gate_up_proj" if module.has_gate else "up_proj"
        for ours, theirs in (("expand", first), ("project", "down_proj")):
            weight = getattr(module, theirs)
            bias = getattr(module, f"{theirs}_bias") if module.has_bias else None
            module.add_module(
                ours, ExpertLinear(weight.mT if module.is_transposed else weight, bias)
            )
            delattr(module, theirs)
        module.config._experts_implementation = _NAME
