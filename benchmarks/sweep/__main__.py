"""Time each op of many models alone, on depute and on eager PyTorch, and list the slow ones."""

import argparse
import os
import statistics
import sys
import time
from collections import defaultdict
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

import depute
from benchmarks.report import markdown
from benchmarks.sweep.families import FAMILIES

# An op counts as slow if it takes over this long, and over this many times eager PyTorch's time.
LEAST_MS, MOST_RATIO = 0.02, 2
RUNS = 7


class OneOp(nn.Module):
    """A recorded call. Its parameters stay constants, and its other tensors become inputs."""

    def __init__(self, op: Any, args: Any, kwargs: Any, constants: set[int]) -> None:
        super().__init__()
        self.op, (leaves, self.spec) = op, tree_flatten((args, kwargs))
        tensors = {i: x for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)}
        self.places = [i for i, x in tensors.items() if x.data_ptr() not in constants]
        self.example = tuple(tensors[i].clone().contiguous() for i in self.places)
        self.leaves = [None if i in tensors else x for i, x in enumerate(leaves)]
        for i in tensors.keys() - self.places:
            self.register_buffer(str(i), tensors[i].detach())
        self.size = sum(x.numel() for x in tensors.values())
        shown = tree_map_only(torch.Tensor, lambda x: "x".join(map(str, x.shape)), args)
        self.title = f"{op.__name__} {str(list(shown))[1:-1]}".replace("'", "")

    def forward(self, *inputs: torch.Tensor) -> Any:
        given = dict(zip(self.places, inputs, strict=True))
        given |= {int(name): x for name, x in self.named_buffers()}
        args, kwargs = tree_unflatten(
            [given.get(i, x) for i, x in enumerate(self.leaves)], self.spec
        )
        return self.op(*args, **kwargs)


class Recorder(TorchDispatchMode):
    """Keeps the largest call of each op, for each combination of arguments and kernel size."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: dict[str, OneOp] = {}
        self.constants: set[int] = set()

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        tensors = [x for x in tree_flatten(args)[0] if isinstance(x, torch.Tensor)]
        outputs = [x for x in tree_flatten(result)[0] if isinstance(x, torch.Tensor)]
        # Views, and updates in place, have no output of their own to time.
        addresses = {x.untyped_storage().data_ptr() for x in tensors}
        if op.is_view or not outputs or outputs[0].untyped_storage().data_ptr() in addresses:
            return result
        call = OneOp(op, args, kwargs or {}, self.constants)
        kind = repr(tree_map_only(torch.Tensor, self._kind, tree_map_only(float, bool, args)))
        key = f"{op} {kind} {kwargs}"
        if call.example and call.size > getattr(self.calls.get(key), "size", 2000):
            self.calls[key] = call
        return result

    def _kind(self, x: torch.Tensor) -> Any:
        is_constant = x.data_ptr() in self.constants
        return x.dtype, x.shape[2:] if is_constant else [size == 1 for size in x.shape]


def times(call: OneOp, threads: int) -> tuple[float, float]:
    """Return the median milliseconds of depute's instructions, and of the eager op."""
    example = tuple(x.clone() for x in call.example)
    module = depute.load(depute.export(call, example, check=False).buffer, threads=threads)
    ours = sum(op.p50_ms for op in module.profile(*example, runs=RUNS).ops)
    eager = []
    with torch.no_grad():
        for _ in range(RUNS):
            start = time.perf_counter()
            call(*example)
            eager.append(1e3 * (time.perf_counter() - start))
    return ours, statistics.median(eager)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=FAMILIES, help=", ".join(FAMILIES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", default="", help="times only the ops whose name has this")
    settings = parser.parse_args()
    torch.set_num_threads(settings.threads)
    torch.manual_seed(0)
    recorder = Recorder()
    for family in settings.families:
        model, inputs = FAMILIES[family]()
        recorder.constants = {x.data_ptr() for x in model.state_dict().values()}
        # In inference mode the recorder sees ops such as `linear` whole, as export does.
        with torch.inference_mode(), recorder:
            model.eval()(**inputs)
    ratios: dict[str, list[float]] = defaultdict(list)
    slow = [["slow call", "depute, ms", "eager, ms", "ratio"]]
    for call in (call for call in recorder.calls.values() if settings.only in call.title):
        try:
            ours, eager = times(call.eval(), settings.threads)
        except depute.Error as error:
            print(f"{call.title}: {str(error).splitlines()[0]}", file=sys.stderr)
            continue
        if ours > LEAST_MS:
            ratios[call.title.split()[0]].append(ours / eager)
            if ours > MOST_RATIO * eager:
                slow.append([call.title, f"{ours:.3f}", f"{eager:.3f}", f"{ours / eager:.1f}"])
    rows = [["op", "calls", "median ratio", "worst ratio"]]
    for op, found in sorted(ratios.items()):
        rows.append([op, str(len(found)), f"{statistics.median(found):.2f}", f"{max(found):.2f}"])
    total = sum(map(len, ratios.values()))
    print(markdown(rows), markdown(slow), f"{len(slow) - 1} of {total} calls are slow.", sep="\n\n")


if __name__ == "__main__":
    main()
