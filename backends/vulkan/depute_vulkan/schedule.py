"""Passes over a partition's dispatches: in-place updates, dead code removal, and ordering."""

import dataclasses
from collections import defaultdict
from typing import Any

from depute_vulkan.emitter import Dispatch
from depute_vulkan.views import Storage, View


def _reads(dispatch: Dispatch) -> set[Any]:
    return {dispatch.kernel.texture, *(view.storage for view in dispatch.chain.operands)} - {None}


def _writes(dispatch: Dispatch) -> set[Any]:
    return {dispatch.result.storage, dispatch.texture} - {None}


def moved(view: View, old: View, new: View) -> View:
    return dataclasses.replace(view, storage=new.storage) if view.storage is old.storage else view


def update_in_place(dispatches: list[Dispatch], buffer: View, new: View) -> bool:
    """Compute a mutable buffer's new value in place, unless the old value is needed afterward.

    A scatter into a copy of a KV cache thus becomes a scatter into the cache.
    """
    state: Any = buffer.storage
    first = next((d for d in dispatches if d.result.storage is new.storage), None)
    if first is None or new.storage is None or new.storage.count != state.count:
        return False
    old = [view for view in first.chain.operands if view.storage is state]
    is_dense = all(view.is_dense for view in (*old, first.result))
    is_elementwise = first.kernel.shader == "elementwise" and is_dense
    later = dispatches[dispatches.index(first) + 1 :]
    if (old and not is_elementwise) or any(state in _reads(d) for d in later):
        return False
    for dispatch in dispatches:
        dispatch.result = moved(dispatch.result, new, buffer)
        dispatch.chain.operands = [moved(view, new, buffer) for view in dispatch.chain.operands]
    if old and not first.chain.code and len(first.chain.operands) == 1:
        dispatches.remove(first)
    return True


def needed(dispatches: list[Dispatch], outputs: list[View]) -> list[Dispatch]:
    """Return the dispatches that an output or a mutable buffer depends on."""
    live, kept = {view.storage for view in outputs}, []
    for dispatch in reversed(dispatches):
        storage: Any = dispatch.result.storage
        to_buffer, to_texture = storage in live or bool(storage.state), dispatch.texture in live
        if not (to_buffer or (dispatch.texture and to_texture)):
            continue
        if dispatch.kernel.shape:
            # A texture shader always binds an output buffer and an output texture. If one of them
            # is not needed, bind a one-element dummy instead.
            if not to_buffer:
                dispatch.result = View.dense(Storage(storage.dtype, 1), ())
            if not (to_texture := bool(dispatch.texture) and to_texture):
                dispatch.texture = storage.texture((1, 1, 1))
            options = [to_buffer, to_texture, *dispatch.kernel.options[2:]]
            dispatch.kernel = dataclasses.replace(dispatch.kernel, options=options)
        live |= _reads(dispatch)
        kept.append(dispatch)
    return kept[::-1]


def in_phases(dispatches: list[Dispatch]) -> list[Dispatch]:
    """Schedule each dispatch as late as possible, to group independent ones and free memory."""
    # A phase is a group of independent dispatches, and a depth counts phases back from the end. For
    # each storage, these hold the greatest depth of a later dispatch that reads or writes it.
    read: dict[Any, int] = defaultdict(int)
    written: dict[Any, int] = defaultdict(int)
    depths = {}
    for dispatch in reversed(dispatches):
        after = [written[s] for s in _reads(dispatch)]
        after += [max(read[s], written[s]) for s in _writes(dispatch)]
        depths[dispatch] = depth = 1 + max(after)
        read |= {storage: max(read[storage], depth) for storage in _reads(dispatch)}
        written |= dict.fromkeys(_writes(dispatch), depth)
    return sorted(dispatches, key=lambda dispatch: -depths[dispatch])
