"""Refuses the models whose training the exported program would not reproduce."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from depute._torch import has_gradient_hooks, pytree, storage_id
from depute.compiler.ir.interpreter import copies
from depute.errors import ExportError
from depute.verify.reference import seeded
from depute.verify.tolerance import FP32, compare


def refuse_untrainable(model: nn.Module, chosen: Mapping[str, nn.Parameter], args: Any) -> None:
    """Raise ExportError if the `chosen` parameters cannot be trained as PyTorch trains them."""
    for name, parameter in chosen.items():
        if has_gradient_hooks(parameter):
            raise ExportError(
                f'"{name}" has a gradient hook, which torch.export drops. Remove it, and write its '
                "effect in `forward`, or change the gradients before `Trainer.apply`"
            )
    _refuse_shared_memory(model, chosen)
    kinds = {type(module) for module in model.modules()}
    if any(kind.train is not nn.Module.train or kind.eval is not nn.Module.eval for kind in kinds):
        _refuse_merging_in_eval(model, chosen, args)


def _refuse_shared_memory(model: nn.Module, chosen: Mapping[str, nn.Parameter]) -> None:
    """Refuse another tensor over a trained parameter's memory: updates would not reach it."""
    by_storage = defaultdict(list)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided:
            by_storage[storage_id(tensor)].append((name, _byte_range(tensor)))
    for name, parameter in chosen.items():
        own = _byte_range(parameter)
        for other, span in by_storage[storage_id(parameter)]:
            if other != name and max(own.start, span.start) < min(own.stop, span.stop):
                raise ExportError(
                    f'"{other}" shares memory with the trained parameter "{name}". To tie them, '
                    "use one nn.Parameter, and take any view of it in `forward`. Otherwise clone it"
                )


def _byte_range(tensor: Tensor) -> range:
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start, count = int(tensor.storage_offset()), last + 1 if tensor.numel() else 0
    return range(start * tensor.itemsize, (start + count) * tensor.itemsize)


@torch.no_grad()
def _refuse_merging_in_eval(model: nn.Module, chosen: Mapping[str, Any], args: Any) -> None:
    """Refuse a model whose `eval()` computes something from the weights, as LoRA layers may.

    Export calls `eval()` once, before any training. That is right only if it changes no weight,
    and if the outputs are the same whether the weights are updated before or after the call.
    """

    def update(twin: nn.Module) -> nn.Module:
        with seeded():
            for parameter in map(twin.get_parameter, chosen):
                parameter.add_(0.1 * torch.rand_like(parameter))
        return twin

    def outputs(twin: nn.Module) -> list[Any]:
        flat, nesting = pytree.tree_flatten(args)
        with seeded():
            results = pytree.tree_leaves(twin(*pytree.tree_unflatten(copies(flat), nesting)))
        return [x for x in results if isinstance(x, Tensor)]

    def is_safe() -> bool:
        wanted = outputs(update(copy.deepcopy(model)).eval())
        twin = copy.deepcopy(model).eval()
        weights = dict(twin.named_parameters())
        if not all(n in weights and p.equal(weights[n]) for n, p in model.named_parameters()):
            return False
        pairs = zip(outputs(update(twin)), wanted, strict=True)
        return not any(compare(got, want, FP32).problem for got, want in pairs)

    if not is_safe():
        raise ExportError(
            "the model's `eval()` merges or caches weights, so the file's `forward` would miss "
            "later training. Turn that off, as `merge_weights=False` does in loralib"
        )
