"""Drops, retargets and orders the steps of a partition."""

import dataclasses
from collections import defaultdict
from typing import Any

from depute_vulkan.emitter import Step
from depute_vulkan.views import Storage, View


def _reads(step: Step) -> set[Any]:
    return {step.kernel.texture, *(view.storage for view in step.chain.operands)} - {None}


def _writes(step: Step) -> set[Any]:
    return {step.result.storage, step.texture} - {None}


def moved(view: View, old: View, new: View) -> View:
    return dataclasses.replace(view, storage=new.storage) if view.storage is old.storage else view


def update_in_place(steps: list[Step], buffer: View, new: View) -> bool:
    """Compute a buffer's new value in the buffer, if the old is not needed once that has begun.

    A scatter into a copy of a KV cache thus becomes a scatter into the cache.
    """
    state: Any = buffer.storage
    first = next((step for step in steps if step.result.storage is new.storage), None)
    if first is None or new.storage is None or new.storage.count != state.count:
        return False
    old = [view for view in first.chain.operands if view.storage is state]
    in_step = first.kernel.shader == "elementwise" and all(v.is_dense for v in (*old, first.result))
    if (old and not in_step) or any(state in _reads(s) for s in steps[steps.index(first) + 1 :]):
        return False
    for step in steps:
        step.result = moved(step.result, new, buffer)
        step.chain.operands = [moved(view, new, buffer) for view in step.chain.operands]
    if old and not first.chain.code and len(first.chain.operands) == 1:
        steps.remove(first)
    return True


def needed(steps: list[Step], outputs: list[View]) -> list[Step]:
    """Those behind an output or a buffer."""
    live, kept = {view.storage for view in outputs}, []
    for step in reversed(steps):
        storage: Any = step.result.storage
        to_buffer, to_texture = storage in live or bool(storage.state), step.texture in live
        if not (to_buffer or (step.texture and to_texture)):
            continue
        if step.kernel.shape:
            # A shader on textures binds both of its results, so one that it skips gets a token.
            if not to_buffer:
                step.result = View.dense(Storage(storage.dtype, 1), ())
            if not (to_texture := bool(step.texture) and to_texture):
                step.texture = Storage(storage.dtype, 0, extent=(1, 1, 1))
            options = [to_buffer, to_texture, *step.kernel.options[2:]]
            step.kernel = dataclasses.replace(step.kernel, options=options)
        live |= _reads(step)
        kept.append(step)
    return kept[::-1]


def in_phases(steps: list[Step]) -> list[Step]:
    """Each as late as it can be, which groups independent steps and keeps lifetimes short."""
    # The most phases that follow a later step that reads, or writes, each storage.
    read: dict[Any, int] = defaultdict(int)
    written: dict[Any, int] = defaultdict(int)
    depths = {}
    for step in reversed(steps):
        after = [written[s] for s in _reads(step)] + [
            max(read[s], written[s]) for s in _writes(step)
        ]
        depths[step] = depth = 1 + max(after)
        read |= {storage: max(read[storage], depth) for storage in _reads(step)}
        written |= dict.fromkeys(_writes(step), depth)
    return sorted(steps, key=lambda step: -depths[step])
