"""Keeps calibration runs from changing the mutable buffers of the user's model."""

import copy
from typing import Any

import torch
from torch.fx import GraphModule

from depute.compiler.capture.aliasing import written_memory
from depute.compiler.capture.buffers import identity
from depute.compiler.capture.training_mode import uses_batch_statistics
from depute.graph.nodes import arguments
from depute.quantizers.attributes import attribute


class State:
    """Gives a module its own copy of each buffer that it writes, and can reset the copies."""

    def __init__(self, module: GraphModule) -> None:
        self.saved: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        written = {n.target for n in written_memory(module.graph) if n.op == "get_attr"}
        # Batch norm in training mode updates its statistics, but its schema marks no mutation.
        for norm in filter(uses_batch_statistics, module.graph.nodes):
            written |= {arguments(norm)[name].target for name in ("running_mean", "running_var")}
        for node in module.graph.find_nodes(op="get_attr"):
            path, _, name = node.target.rpartition(".")
            if node.target in written and node.target not in self.saved:
                initial = attribute(module, node)
                own = copy.deepcopy(initial)
                setattr(module.get_submodule(path), name, own)
                self.saved[node.target] = own, initial

    def initial_values(self) -> dict[Any, torch.Tensor]:
        """Each buffer's initial value, keyed by the identity of the model's own tensor."""
        return {identity(given): given.detach().clone() for _, given in self.saved.values()}

    @torch.no_grad()
    def reset(self) -> None:
        for own, initial in self.saved.values():
            own.copy_(initial)
