"""Filters by op and by submodule, with which the user limits the nodes that a backend takes."""

import difflib
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node

from depute._torch import OpOverload, OpOverloadPacket
from depute.errors import ExportError
from depute.graph.nodes import class_name, class_names
from depute.plugins import Declined, Partitioner

# Maps an op in the graph to another name that users may select it by, such as its Core ATen op.
_FAMILIES = {
    **{f"aten.conv{kind}{n}d": "aten.convolution" for kind in ("", "_transpose") for n in "123"},
    "aten._native_batch_norm_legit_no_training": "aten.batch_norm",
    "aten._softmax": "aten.softmax",
    "aten.softmax": "aten._softmax",
    "aten.max_pool2d": "aten.max_pool2d_with_indices",
}


def _many(items: Any) -> list[Any]:
    single = isinstance(items, (str, type)) or callable(items)
    return [items] if single else list(items or ())


def _modules(given: Any) -> dict[str, set[str]]:
    """Map each module that the user named to the names in a graph that match it."""
    found = {}
    for module in _many(given):
        if not isinstance(module, (str, type)):
            raise ExportError(
                f"a module is given as a {type(module).__name__}, but a class or a name from "
                '`named_modules()` was expected, such as nn.Linear or "layers.0"'
            )
        found[class_name(module)] = {module} if isinstance(module, str) else class_names(module)
    return found


def _op_name(op: Any) -> str:
    name = str(op).strip().removeprefix("torch.ops.").replace("::", ".")
    for candidate in (name, f"aten.{name}"):
        namespace, *path = candidate.split(".")
        found = getattr(torch.ops, namespace, None) if path else None
        for part in path:
            found = getattr(found, part, None)
        if isinstance(found, (OpOverload, OpOverloadPacket)):
            return str(found)
    close = difflib.get_close_matches(name.removeprefix("aten.").lower(), dir(torch.ops.aten), 1)
    hint = 'Give one such as "aten.add.Tensor" or "add".'
    hint = f'Did you mean "{close[0]}"?' if close else hint
    raise ExportError(f"there is no op named {op!r}. {hint}")


def _op_names(node: Node) -> set[str]:
    names = set()
    for op in (node.target, node.meta.get("origin", node.target)):
        packet = str(getattr(op, "overloadpacket", op))
        family = _FAMILIES.get(packet, packet)
        names |= {str(op), packet, family}
        if family != packet:
            names.add(f"{family}.default")
    return names


def module_names(node: Node) -> set[str]:
    """Return the name and the class name of every module that contains a node."""
    names = set()
    for path, kind in (node.meta.get("nn_module_stack") or {}).values():
        parts = path.split(".")
        names |= {".".join(parts[: i + 1]) for i in range(len(parts))} | {class_name(kind)}
    return names


class Selection:
    def __init__(
        self,
        *,
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
        only_modules: Iterable[str | type] | None = None,
        skip_modules: Iterable[str | type] = (),
    ) -> None:
        self.only_ops = None if only_ops is None else set(map(_op_name, _many(only_ops)))
        self.skip_ops = set(map(_op_name, _many(skip_ops)))
        only, skipped = _modules(only_modules), _modules(skip_modules)
        self.modules = only | skipped
        self.only_modules = None if only_modules is None else set[str]().union(*only.values())
        self.skip_modules = set[str]().union(*skipped.values())

    def allows(self, node: Node) -> bool | Declined:
        if self.skip_ops and self.skip_ops & _op_names(node):
            return Declined("it is in skip_ops", offer_pieces=False)
        if self.skip_modules and self.skip_modules & module_names(node):
            return Declined("its module is in skip_modules", offer_pieces=False)
        if self.only_modules is not None and not self.only_modules & module_names(node):
            return Declined("its module is not in only_modules", offer_pieces=False)
        if self.only_ops is not None and not self.only_ops & _op_names(node):
            return Declined("it is not in only_ops")
        return True


class SelectivePartitioner(Partitioner):
    """A backend's partitioner that the user can limit with `only_ops` and `skip_ops`."""

    def __init__(self, *, only_ops: Iterable[Any] | None = None, skip_ops: Iterable[Any] = ()):
        self._selection = Selection(only_ops=only_ops, skip_ops=skip_ops)

    def _allowed(self, node: Node) -> bool | Declined:
        if node.meta.get("updates_state") and not self.holds_state:
            return Declined("it updates a buffer in place, which a backend would copy", False)
        return self._selection.allows(node)
