"""Memory planning: lifetimes, updates in place, and an offset in the arena for each tensor."""

from collections import defaultdict

from depute.compiler.ir.instructions import Instruction, Listing, Storage, TensorSlot
from depute.graph import pack_lifetimes

ALIGNMENT = 64
Lifetimes = dict[Storage, list[int]]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan(listing: Listing) -> int:
    """Give each temporary storage its offset, and return the arena's size."""
    _reuse_inputs(listing)
    _update_state_in_place(listing)
    lifetimes = lifetimes_of(listing)
    work = [storage for storage in lifetimes if storage.kind == "work"]
    order = sorted(work, key=lambda storage: -storage.size)
    buffers = [(aligned(s.size), lifetimes[s][0], lifetimes[s][1]) for s in order]
    for storage, offset in zip(order, pack_lifetimes(buffers, ALIGNMENT), strict=True):
        storage.offset = offset
    return max((storage.offset + aligned(storage.size) for storage in order), default=0)


def lifetimes_of(listing: Listing, ignored: frozenset[Instruction] = frozenset()) -> Lifetimes:
    """The first and the last instruction for which each storage must hold its contents."""
    spans: Lifetimes = {}
    for index, instruction in enumerate(listing.instructions):
        for slot in () if instruction in ignored else instruction.tensors():
            root = slot.storage.root
            spans.setdefault(root, [index if root.kind == "work" else -1, index])[1] = index
    end = len(listing.instructions)
    for slot in listing.outputs:
        if isinstance(slot, TensorSlot):
            spans.setdefault(slot.storage.root, [0, end])[1] = end
    # A value that enters or leaves a loop must stay alive through all its iterations.
    for first, last in listing.loops:
        for span in spans.values():
            if span[0] <= last and span[1] >= first and (span[0] < first or span[1] > last):
                span[:] = min(span[0], first), max(span[1], last)
    return spans


def _may_overwrite(instruction: Instruction) -> TensorSlot | None:
    """Return the argument that the result could overwrite, if no later instruction reads it.

    The caller must check for such later readers.
    """
    source = instruction.args[0] if instruction.in_place and len(instruction.fills) == 1 else None
    if not isinstance(source, TensorSlot):
        return None
    (result,) = instruction.fills
    if (source.dtype, source.shape) != (result.dtype, result.shape) or not source.is_whole:
        return None
    # Refuse if another argument shares this memory, since the op would read it half overwritten.
    others = [slot for slot in instruction.tensors()[1:] if slot is not result]
    overlaps = any(slot.storage.root is source.storage.root for slot in others)
    return None if overlaps or source.size != result.size else source


def _reuse_inputs(listing: Listing) -> None:
    lifetimes = lifetimes_of(listing)
    for index, instruction in enumerate(listing.instructions):
        source = _may_overwrite(instruction)
        if source is None:
            continue
        old, new = source.storage.root, instruction.fills[0].storage
        if old.kind == "work" and lifetimes[old][1] == index == lifetimes[new][0]:
            new.merged_into = old
            lifetimes[old][1] = lifetimes[new][1]


def _update_state_in_place(listing: Listing) -> None:
    """Compute a buffer's new value directly in the buffer, if the old value is dead by then."""
    if not listing.write_backs:
        return
    lifetimes = lifetimes_of(listing, frozenset(listing.write_backs))
    writers: dict[Storage, list[int]] = defaultdict(list)
    for index, instruction in enumerate(listing.instructions):
        for slot in instruction.fills:
            writers[slot.storage.root].append(index)
    needless = set()
    for copy in listing.write_backs:
        buffer, value = copy.args[:2]
        state, new = buffer.storage, value.storage.root
        if state.kind != "state" or new.kind != "work" or new.size != state.size or value.dynamic:
            continue
        if not value.is_whole or any(a <= writers[new][0] <= b for a, b in listing.loops):
            continue
        first, last_read = writers[new][0], lifetimes.get(state, [-1, -1])[1]
        source = _may_overwrite(listing.instructions[first])
        updates = last_read == first and source is not None and source.storage is state
        # Unless the op updates the old value in place, allow only one writing instruction. A run
        # that failed between two writers would leave neither the old nor the new value.
        if updates or (last_read < first and len(writers[new]) == 1):
            new.merged_into = state
            needless.add(copy)
    # The copies in `write_backs` are the last instructions, so removing them shifts no jump target.
    listing.instructions[:] = [i for i in listing.instructions if i not in needless]
