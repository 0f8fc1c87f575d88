"""Lists the graphs that torch.export nests inside a program's own graph."""

from torch.fx import Graph, GraphModule


def nested_graphs(module: GraphModule) -> list[Graph]:
    """The graphs of branches, loop bodies, and autocast or grad-mode regions, at any depth."""
    return [m.graph for m in module.modules() if m is not module and isinstance(m, GraphModule)]
