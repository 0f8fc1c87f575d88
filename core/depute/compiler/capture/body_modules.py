"""Works out the submodule of each op in a branch or a loop body, which tracing does not record.

An op belongs to the module that owns its weight, or else to the one that holds the branch or loop.
"""

from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from depute._torch import attribute_of, pytree
from depute.graph.nodes import class_name, placeholders

# A node's `nn_module_stack`: the name and the class of each module that it is in, outermost first.
Stack = dict[str, tuple[str, str]]


def name_modules_in_bodies(program: ExportedProgram, model: nn.Module) -> None:
    if not list(program.graph_module.children()):
        return
    signature, modules = program.graph_signature, dict(model.named_modules(remove_duplicate=False))
    weights = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}

    def stack_of(weight: str) -> Stack:
        paths = [".".join(weight.split(".")[:end]) for end in range(weight.count(".") + 1)]
        return {path: (path, class_name(type(modules[path]))) for path in paths if path in modules}

    inputs = placeholders(program.graph)
    owners = {node: stack_of(weights[node.name]) for node in inputs if node.name in weights}
    _visit(program.graph_module, owners, {})


def _visit(module: GraphModule, owners: dict[Node, Stack], enclosing: Stack) -> None:
    for node in module.graph.nodes:
        if node.op != "call_function":
            continue
        if not node.meta.get("nn_module_stack"):
            stacks = (owners[used] for used in node.all_input_nodes if used in owners)
            has_body = any(used.op == "get_attr" for used in node.all_input_nodes)
            node.meta["nn_module_stack"] = enclosing if has_body else next(stacks, enclosing)
        for used in node.all_input_nodes:
            body = attribute_of(module, used.target) if used.op == "get_attr" else None
            if isinstance(body, GraphModule):
                # A body's inputs are the last arguments of the op that calls it.
                operands = reversed(pytree.tree_leaves(node.args))
                pairs = zip(reversed(placeholders(body.graph)), operands, strict=False)
                inner = {own: owners[given] for own, given in pairs if given in owners}
                _visit(body, inner, node.meta["nn_module_stack"])
