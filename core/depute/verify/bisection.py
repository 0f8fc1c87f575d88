"""Finds the wrong op inside a partition, by compiling and running prefixes of the partition."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from torch.fx import Node

from depute.compiler import standalone
from depute.compiler.ir.delegate import Delegate
from depute.compiler.ir.subgraphs import cut
from depute.compiler.lowering.preprocessing import preprocess
from depute.errors import Error, Unsupported
from depute.graph.costs import flops_of
from depute.graph.nodes import operators
from depute.graph.quantization import is_conversion

# A node, and the wrong value that the backend gave for it.
Evidence = tuple[Node, Any]


def leading(nodes: list[Node]) -> Node:
    """Of ops that a backend fuses, blame the costliest that is not a quantize or dequantize."""
    return max(nodes, key=lambda node: (not is_conversion(node), flops_of(node)))


class Bisection:
    """Searches one partition for the op that its backend computes wrongly.

    `values` has PyTorch's value for each node, and `is_wrong` judges a backend's value.
    """

    def __init__(
        self, delegate: Delegate, values: Mapping[Node, Any], is_wrong: Callable[[Node, Any], Any]
    ) -> None:
        self.delegate, self.values, self.is_wrong = delegate, values, is_wrong
        self.nodes = operators(delegate.graph)
        self.faults = functools.cache(self._faults)

    def _faults(self, count: int) -> list[Evidence] | None:
        """Run the first `count` ops, and return their wrong outputs, or None if they cannot run."""
        if not count:
            return []
        prefix = cut(self.nodes[:count])
        part = Delegate(self.delegate.plugin, self.delegate.spec, prefix.graph)
        try:
            preprocess({"forward": [part]})
            results = standalone.load_delegate(part).run(*(self.values[x] for x in prefix.inputs))
        except (Unsupported, Error):
            return None
        return [pair for pair in zip(prefix.outputs, results, strict=True) if self.is_wrong(*pair)]

    def culprit(self, wrong: int, guess: int = 0) -> tuple[Node, Evidence] | None:
        """Find the wrong op among the first `wrong` ops, or None if those run correctly alone.

        `guess` is the length of a prefix that is probably correct, and is tried first.
        """
        if not (faults := self.faults(wrong)):
            return None
        right = 0
        while True:
            middle = guess if right < guess < wrong else (right + wrong) // 2
            nearest = sorted(range(right + 1, wrong), key=lambda count: abs(count - middle))
            count = next((count for count in nearest if self.faults(count) is not None), None)
            if count is None:
                return leading(self.nodes[right:wrong]), faults[-1]
            if found := self.faults(count):
                wrong, faults = count, found
            else:
                right = count
            guess = 0
