"""Refuses a model that keeps state outside its buffers. Tracing takes such state as a constant.

The model is called again with the same inputs and buffers, after other calls in between. Its
results must not change.
"""

import collections
import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from depute._torch import TorchDispatchMode, pytree
from depute.compiler.capture.snapshot import Snapshot
from depute.compiler.ir.interpreter import copies
from depute.verify.failure import REMEDY, failure
from depute.verify.tolerance import FP32, compare
from depute.verify.trials import Trial, is_placeholder, with_other_values

# Runs a trial on the model, and returns its outputs. An optional second argument is a function,
# which is shown the inputs before the model gets them.
Call = Callable[..., list[Any]]

_FILLS = (torch.ops.aten.fill_.Scalar, torch.ops.aten.zero_.default)
_REPEATS = 4
# A model may keep its last N inputs in a list or a deque, and read only the oldest. That takes N
# calls to show, and this is the most that are made.
_LONGEST_DELAY = 256
# If every call changes a number in the model, the number is also advanced by this much.
# That exposes a counter that affects the result only rarely. The step is prime, so that it is not
# a multiple of any likely period.
_LEAP = 1_000_003


def refuse_hidden_state(
    call: Call, first: Mapping[Trial, Any], snapshot: Snapshot, changed: list[str]
) -> None:
    """Raise AccuracyError if the model has hidden state.

    `first` has the outputs of each method's first call. `changed` names the attributes that any
    call has changed.
    """
    if not changed:
        snapshot.restore_buffers()
        for trial, outputs in first.items():
            _require_same(trial, call(trial), outputs, changed)
        return
    _Probe(call, list(first), snapshot, changed).run()
    # Try each method alone too, since another method may reset the state.
    for trial in first if len(first) > 1 else ():
        _Probe(call, [trial], snapshot, changed).run()


class _Probe:
    """Repeats a sequence of calls on a model whose Python attributes are known to change."""

    def __init__(
        self, call: Call, trials: Sequence[Trial], snapshot: Snapshot, changed: list[str]
    ) -> None:
        self._call, self._trials, self._snapshot, self._changed = call, trials, snapshot, changed

    def _results(self) -> Iterator[list[Any]]:
        """Yield each call's outputs, followed by the values that it leaves in the buffers."""
        self._snapshot.restore_buffers()
        for trial in self._trials:
            yield self._call(trial) + copies(self._snapshot.written_values())

    def _repeat(self) -> None:
        for trial, got, want in zip(self._trials, self._results(), self._expected, strict=True):
            _require_same(trial, got, want, self._changed)

    def run(self) -> None:
        self._snapshot.restore()
        try:
            self._expected = list(self._results())
        except Exception:
            return  # This method cannot be the first that is called.
        self._snapshot.restore()
        for seed in range(_REPEATS):
            # Call with other values in between, in case an attribute caches an input.
            with contextlib.suppress(Exception):
                for trial in self._trials:
                    self._call(Trial(trial.method, with_other_values(trial.inputs, seed)))
            self._repeat()
        # A counter is a number that one more call changes again. Any other number may be a cache.
        changes = self._snapshot.changes().values()
        before = [(holder, key, holder.get(key)) for holder, key, _ in changes if key is not None]
        self._repeat()
        for holder, key, old in before:
            if _is_number(old) and _is_number(new := holder.get(key)) and new != old:
                holder[key] = new + _LEAP * (1 if new > old else -1)
        with contextlib.suppress(LookupError):  # the advanced number may be an index into a list
            self._repeat()
        # Use both signs, since a threshold or a softmax may ignore very large values of one sign.
        for sign in (1, -1):
            self._repeat_after_overwriting(sign)

    def _repeat_after_overwriting(self, sign: int) -> None:
        """Overwrite what the model kept from its inputs. If an answer changes, that is state."""
        self._snapshot.restore()
        with _InputFlow() as flow, contextlib.suppress(Exception):
            for trial in self._trials:
                inputs = trial.inputs
                inputs = with_other_values(inputs) if is_placeholder(inputs) else inputs
                self._call(Trial(trial.method, inputs), flow.add)
        self._snapshot.restore_buffers()
        kept = flow.survivors(apart_from=self._snapshot.written_values())
        changes = self._snapshot.changes().values()
        values = (holder if key is None else holder.get(key) for holder, key, _ in changes)
        delays = [len(x) for x in values if isinstance(x, (list, collections.deque))]
        originals = copies(kept)
        try:
            for x in kept:
                other = sign * (x.abs() + 1) * 100 if x.is_floating_point() else x == 0
                # In a tensor that is reused as scratch, a zero may be padding that must stay.
                x.copy_(other * (x != 0) if x.untyped_storage() in flow.reused else other)
            for _ in range(min(max(delays, default=0) + 1, _LONGEST_DELAY) if kept else 0):
                self._repeat()
        finally:
            for x, original in zip(kept, originals, strict=True):
                x.copy_(original)


class _InputFlow(TorchDispatchMode):
    """Tracks the memory whose values are computed from the inputs, without keeping it alive."""

    def __init__(self) -> None:
        super().__init__()
        self._dtypes: weakref.WeakKeyDictionary[Any, torch.dtype] = weakref.WeakKeyDictionary()
        # The blocks that existed before an in-place op first wrote such values to them.
        self.reused: weakref.WeakSet[Any] = weakref.WeakSet()

    def add(self, values: Any) -> None:
        self._dtypes.update({x.untyped_storage(): x.dtype for x in _plain_tensors(values)})

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        reads_only_sizes = op.__name__.startswith("new_") or "_like" in op.__name__
        read = () if reads_only_sizes else _plain_tensors((args, kwargs))
        if op in _FILLS and read and result.nbytes == result.untyped_storage().nbytes():
            self._dtypes.pop(result.untyped_storage(), None)
        elif any(x.untyped_storage() in self._dtypes for x in read):
            written = {x.untyped_storage() for x in _plain_tensors(result)}
            self.reused |= {
                m for x in read if (m := x.untyped_storage()) in written and m not in self._dtypes
            }
            self.add(result)
        return result

    def survivors(self, apart_from: Sequence[Tensor]) -> list[Tensor]:
        """Return a flat tensor over each tracked block of memory that is still in use."""
        for x in _plain_tensors(apart_from):
            self._dtypes.pop(x.untyped_storage(), None)
        return [torch.empty(0, dtype=dtype).set_(memory) for memory, dtype in self._dtypes.items()]


def _is_number(value: Any) -> bool:
    is_number = (
        type(value) is Tensor and value.dim() == 0 and value.dtype in (torch.int64, torch.float32)
    )
    return is_number or type(value) in (int, float)


def _plain_tensors(values: Any) -> list[Tensor]:
    tensors = (x for x in pytree.tree_leaves(values) if type(x) in (Tensor, torch.nn.Parameter))
    return [x for x in tensors if x.layout == torch.strided and not x.is_quantized]


def _require_same(trial: Trial, results: Any, expected: Any, attributes: list[str]) -> None:
    for got, want in zip(results, expected, strict=False):
        if problem := compare(got, want, FP32, local=True).problem:
            raise _hidden_state(trial.method, attributes, problem)


def _hidden_state(method: str, attributes: list[str], problem: str) -> Exception:
    names = ", ".join(f'"{name}"' for name in attributes[:5])
    where = f"the plain Python attribute {names}" if names else "a closure or a global"
    return failure(
        "capture",
        "torch.export",
        f"{method} gives another answer when it is called again with the same inputs "
        f"({problem.replace('PyTorch gives', 'the first call gave')}). It keeps state in {where}, "
        "which tracing takes to be a constant. Keep that state in a tensor, register it with "
        f"`register_buffer`, and update it in place. To export the first call alone, {REMEDY}",
    )
