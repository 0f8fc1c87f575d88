"""Finds the hooks that change a gradient. torch.export drops every hook, so these are refused."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from depute._torch import backward_hooks, pytree, write_count
from depute.errors import ExportError


class HookWatch(TorchFunctionMode):
    """Watches one training pass. Give it a copy of the model, since it never unwraps the hooks.

    A hook counts if it returns another tensor or writes to a gradient, even with the same values. A
    clip that does nothing on the example would still act on other batches.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._changing: list[Any] = []
        for module in model.modules():
            for hooks in backward_hooks(module):
                hooks.update({key: self._watched(hook) for key, hook in hooks.items()})

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.register_hook:
            args = args[0], self._watched(args[1])
        return function(*args, **(kwargs or {}))

    def _watched(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            given = _versions(args)
            result = hook(*args)
            if not _versions((args, result)) <= given:
                self._changing.append(hook)
            return result

        return run

    def refuse_changes(self) -> None:
        if self._changing:
            hook = self._changing[0]
            code = getattr(hook, "__code__", None)
            where = f"at {code.co_filename}:{code.co_firstlineno}" if code else repr(hook)
            raise ExportError(
                f"the hook {where} changes a gradient, and torch.export drops hooks. Make that "
                "change in the `backward` of a torch.autograd.Function instead"
            )


def _versions(values: Any) -> set[tuple[int, int | None]]:
    return {(id(x), write_count(x)) for x in pytree.tree_leaves(values) if isinstance(x, Tensor)}
