"""Finds the range of values that a file accepts for each dynamic size."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph

from depute.compiler.capture.bounds import dynamic_sizes
from depute.compiler.capture.empty_inputs import NONEMPTY_DIMS
from depute.compiler.capture.program_inputs import fake_inputs
from depute.graph.guards import guards_of
from depute.graph.sizes import expressions

aten = torch.ops.aten


def size_ranges(program: ExportedProgram, shape_env: Any) -> dict[Any, Any]:
    """Each symbol's range. PyTorch gives `Dim.DYNAMIC` a minimum of 2, but in fact accepts 1."""
    ranges = dict(program.range_constraints)
    sizes = dynamic_sizes(program.graph).values()
    for symbol in {s for size in sizes for s in size.node.expr.free_symbols} & ranges.keys():
        sources = shape_env.var_to_sources.get(symbol, ())
        named = any(source.name in shape_env.source_name_to_debug_name for source in sources)
        if ranges[symbol].lower == 2 and not named and guards_of(shape_env).span(symbol)[0] < 2:
            ranges[symbol] = type(ranges[symbol])(1, ranges[symbol].upper)
    inputs = fake_inputs(program)
    places = program.graph_module.meta.get(NONEMPTY_DIMS, ())
    nonempty = {expressions(inputs[index])[dim] for index, dim in places}
    for symbol in (nonempty | _assumed_nonempty(program.graph)) & ranges.keys():
        if ranges[symbol].lower == 0:
            ranges[symbol] = type(ranges[symbol])(1, ranges[symbol].upper)
    return ranges


def _assumed_nonempty(graph: Graph) -> set[Any]:
    """The dynamic sizes that a slice such as `x[:1]` takes a fixed number of elements from."""
    sizes = set()
    for node in graph.find_nodes(op="call_function", target=aten.slice.Tensor):
        pairs = zip(
            expressions(node.args[0].meta["val"]), expressions(node.meta["val"]), strict=True
        )
        sizes |= {before for before, after in pairs if isinstance(after, int) and after > 0}
    return sizes
