"""Describes each result of a method, with the facts that decide its tolerance."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from depute.compiler.emit.nesting import describe_nesting
from depute.compiler.ir.method import Method
from depute.graph.nodes import user_inputs, user_outputs, writes
from depute.verify.ancestry import Ancestry


@dataclass(frozen=True)
class Result:
    """An output or a mutated input of a method.

    Each flag from `random` on says whether the result depends on that kind of op. `discontinuous`
    means an op such as argmax or a comparison, `rounded` a rounding to integers, and `selected` a
    choice of elements, as by topk. `fp16` means an fp32 op that a backend computes in fp16.
    `quantized` means a quantized activation, and `dequantized` a quantized weight or activation.
    """

    name: str
    is_output: bool
    random: bool
    discontinuous: bool
    rounded: bool
    selected: bool
    fp16: bool
    quantized: bool
    dequantized: bool
    # The epsilon of the least precise type that the result depends on, or 0 for fp32. `own_epsilon`
    # counts only the graph's dtypes, and `epsilon` also counts backends that compute in fp16.
    own_epsilon: float
    epsilon: float


def results_of(methods: Mapping[str, Method]) -> dict[str, list[Result]]:
    """Each method's results: its outputs, and then its mutated inputs."""
    ancestry = Ancestry(method.graph for method in methods.values())
    flags = ("random", "discontinuous", "rounded", "selected", "fp16", "quantized", "dequantized")

    def describe(name: str, node: Any, is_output: bool) -> Result:
        return Result(
            name,
            is_output,
            **{flag: node in getattr(ancestry, flag) for flag in flags},
            own_epsilon=ancestry.epsilon(node, in_backends=False),
            epsilon=ancestry.epsilon(node),
        )

    found = {}
    for name, method in methods.items():
        graph, names = method.graph, method.input_names()
        outputs = zip(output_names(method), user_outputs(graph), strict=True)
        written = writes(graph)
        found[name] = [describe(own, node, True) for own, node in outputs] + [
            describe(f"the mutated input {names[node]}", written[node], False)
            for node in user_inputs(graph)
            if node in written
        ]
    return found


def output_names(method: Method) -> list[str]:
    """Such as "output 0", or "output 0 (logits)" where the model names it."""
    keys = _keys(describe_nesting(method)["outputs"], "")
    return [f"output {i} ({key})" if key else f"output {i}" for i, key in enumerate(keys)]


def _keys(tree: Any, key: str) -> Iterator[str]:
    if tree is None:
        yield key
        return
    for position, child in enumerate(tree["children"]):
        yield from _keys(child, str(tree["keys"][position]) if "keys" in tree else key)
