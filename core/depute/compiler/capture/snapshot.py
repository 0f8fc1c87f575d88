"""Saves a model's Python state, and restores it after the model has been run or traced.

Running a deep copy would not work: many models cannot be copied, and a copy's hooks and closures
still refer to the original.
"""

import collections
import contextlib
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from depute._torch import MODULE_TABLES

# How many containers and helper objects deep the search goes below each module.
_DEPTH = 4
# Buffers up to this size are always saved. Larger buffers, and all parameters, are saved only if
# the caller lists them in the `written` argument of Snapshot.
_SMALL_WEIGHT_BYTES = 1 << 14
_WEIGHT_TABLES = tuple(f".{table}" for table in MODULE_TABLES[1:])
_SEQUENCES = (list, set, collections.deque)


class Snapshot:
    """The attributes of some modules, and the containers, objects and arrays that those hold.

    `written` has a pair (tensor, its current value) for each tensor that the run is known to write.
    """

    def __init__(
        self, models: Iterable[Any], written: Iterable[tuple[Tensor, Tensor]] = ()
    ) -> None:
        self._written = list(written)
        self._written_ids = {id(tensor) for tensor, _ in self._written}
        self._seen = set(self._written_ids)
        # Each entry is an attribute's path, the object that holds state, and a copy of that state.
        self._saved: list[tuple[str, Any, Any]] = []
        for model in models:
            if isinstance(model, nn.Module):
                self._visit(model, "", _DEPTH)

    def _visit(self, value: Any, path: str, depth: int) -> None:
        if id(value) in self._seen or isinstance(value, (int, float, str, types.NoneType)):
            return
        self._seen.add(id(value))
        if isinstance(value, (Tensor, np.ndarray)):
            return self._save_array(value, path)
        depth = _DEPTH if isinstance(value, nn.Module) else depth
        items = _items_of(value) if depth else None
        if items is None:
            return
        if not isinstance(value, tuple):
            self._saved.append((path, value, items))
        for key, item in items:
            # Submodules, parameters and buffers are named as the user would name them.
            is_table = key in MODULE_TABLES if type(key) is str else False
            inner = f"{path}.{key}" if isinstance(key, (str, int)) else path
            if isinstance(value, nn.Module) and is_table:
                self._saved.append((inner, item, list(item.items())))
                for name, member in item.items():
                    if key == MODULE_TABLES[0] or _is_small(member):
                        self._visit(member, f"{path}.{name}", depth)
                    self._seen.add(id(member))
            else:
                self._visit(item, inner, depth - 1)

    def _save_array(self, array: Any, path: str) -> None:
        if isinstance(array, np.ndarray):
            if array.flags.writeable and not isinstance(array, np.memmap):
                self._saved.append((path, array, array.copy()))
        elif type(array) is Tensor and array.layout == torch.strided and array.is_cpu:
            self._saved.append((path, array, array.detach().clone()))

    def changes(self) -> dict[str, tuple[Any, Any, Any]]:
        """For each changed attribute that is not `written`: its container, key and old value."""
        found = {}
        for path, holder, old in self._saved:
            if _is_same(holder, old):
                continue
            if not isinstance(old, list) or isinstance(holder, _SEQUENCES):
                found[path[1:]] = holder, None, None
                continue
            before, now = dict(old), dict(_items_of(holder) or ())
            for key in [*now, *before.keys() - now.keys()]:
                if (
                    before.get(key) is not now.get(key)
                    and id(before.get(key)) not in self._written_ids
                ):
                    found[f"{path}.{key}"[1:]] = _mapping_of(holder), key, before.get(key)
        return found

    def written_values(self) -> list[Tensor]:
        """The `written` tensors, or for one that the model has replaced, its replacement."""
        tables = ((table, old) for path, table, old in self._saved if path.endswith(_WEIGHT_TABLES))
        current = {id(x): table.get(name) for table, old in tables for name, x in old}
        return [current.get(id(tensor), tensor) for tensor, _ in self._written]

    def restore_buffers(self) -> None:
        """Restore the `written` tensors, but no other state."""
        for tensor, initial in self._written:
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                tensor.copy_(initial)
        for path, table, old in self._saved:
            if path.endswith(_WEIGHT_TABLES):
                table.update((name, x) for name, x in old if id(x) in self._written_ids)

    def restore(self) -> None:
        self.restore_buffers()
        self._restore(self._saved)

    @torch.no_grad()
    def _restore(self, entries: Iterable[tuple[str, Any, Any]]) -> None:
        for _, holder, old in entries:
            if _is_same(holder, old):
                continue
            if isinstance(holder, Tensor):
                holder.resize_(old.shape).copy_(old)
            elif isinstance(holder, np.ndarray):
                holder[...] = old
            elif isinstance(holder, _SEQUENCES):
                holder.clear()
                (holder.update if isinstance(holder, set) else holder.extend)(x for _, x in old)
            else:
                mapping = _mapping_of(holder)
                mapping.clear()
                for key, item in old:
                    mapping[key] = item


@contextlib.contextmanager
def preserved(
    models: Iterable[Any], written: Iterable[tuple[Tensor, Tensor]] = ()
) -> Iterator[Snapshot]:
    """Restore the models' state when the block ends."""
    snapshot = Snapshot(models, written)
    try:
        yield snapshot
    finally:
        snapshot.restore()


def _is_small(weight: Any) -> bool:
    return type(weight) is Tensor and weight.numel() * weight.element_size() <= _SMALL_WEIGHT_BYTES


def _mapping_of(holder: Any) -> dict[Any, Any]:
    return holder if isinstance(holder, dict) else vars(holder)


def _items_of(value: Any) -> list[tuple[Any, Any]] | None:
    """The (key, item) pairs of a container or a user-defined object. None for anything else."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, (*_SEQUENCES, tuple)):
        return list(enumerate(value))
    package = type(value).__module__.partition(".")[0]
    # Python's and PyTorch's own objects, such as loggers and locks, are not a model's state.
    is_foreign = package in sys.stdlib_module_names or package in ("torch", "depute")
    is_state = isinstance(value, (nn.Module, types.SimpleNamespace)) or not is_foreign
    has_attributes = isinstance(getattr(value, "__dict__", None), dict)
    return list(vars(value).items()) if is_state and has_attributes else None


def _is_same(holder: Any, old: Any) -> bool:
    if isinstance(holder, Tensor):
        if holder.shape != old.shape:
            return False
        return bool(((holder == old) | ((holder != holder) & (old != old))).all())
    if isinstance(holder, np.ndarray):
        return holder.tobytes() == old.tobytes()
    now = _items_of(holder) or []
    return len(now) == len(old) and all(
        a[1] is b[1] and (a[0] is b[0] or a[0] == b[0]) for a, b in zip(now, old, strict=True)
    )
