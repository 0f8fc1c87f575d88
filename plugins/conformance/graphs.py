"""Random graphs of many ops, as source text, and how to shrink one that fails."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from depute.plugins.conformance.cases import Case

# Shrinking stops after this many runs, since each may take as long as the case's timeout.
_MOST_ATTEMPTS = 80


@dataclass(frozen=True)
class Statement:
    name: str
    expression: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Graph:
    # Holds the graph's name and its settings, such as the scheme. `case` fills in the rest.
    template: Case
    # The code that makes each input and weight, by name. The name of a weight is in capitals.
    tensors: dict[str, str]
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]

    def case(self) -> Case:
        body = [f"{s.name} = {s.expression}" for s in self.statements]
        body.append(f"({', '.join(self.outputs)},)")
        tensors = ", ".join(f"{name}={code}" for name, code in self.tensors.items())
        return dataclasses.replace(self.template, body="; ".join(body), tensors=tensors)

    def pruned(self) -> "Graph":
        """Drop the statements and tensors that no output depends on."""
        needed = set(self.outputs)
        for statement in reversed(self.statements):
            if statement.name in needed:
                needed.update(names_in(statement.expression))
        return dataclasses.replace(
            self,
            tensors={name: code for name, code in self.tensors.items() if name in needed},
            statements=tuple(s for s in self.statements if s.name in needed),
        )


def names_in(expression: str) -> list[str]:
    return re.findall(r"\b[a-zA-Z]+\d+\b", expression)


def _simpler(graph: Graph) -> Iterator[Graph]:
    """Yield graphs that are one simplification away, with the largest simplifications first."""
    replace = dataclasses.replace
    for statement in graph.statements:
        if graph.outputs != (statement.name,):
            yield replace(graph, outputs=(statement.name,))
    for name in graph.outputs if len(graph.outputs) > 2 else ():
        yield replace(graph, outputs=tuple(other for other in graph.outputs if other != name))
    if graph.template.split:
        yield replace(graph, template=replace(graph.template, split=0))
    for statement in reversed(graph.statements):
        if statement.name not in graph.outputs:
            as_input = {statement.name: f"f({', '.join(map(str, statement.shape))})"}
            rest = tuple(other for other in graph.statements if other is not statement)
            yield replace(graph, tensors=graph.tensors | as_input, statements=rest)


def shrink(graph: Graph, reason: str, failure_of: Callable[[Case], str]) -> tuple[Graph, str]:
    """Return a small graph that still fails, and its reason. `failure_of` gives "" for a pass."""
    candidates = _simpler(graph)
    for _ in range(_MOST_ATTEMPTS):
        if (candidate := next(candidates, None)) is None:
            break
        if why := failure_of((candidate := candidate.pruned()).case()):
            graph, reason, candidates = candidate, why, _simpler(candidate)
    return graph, reason
