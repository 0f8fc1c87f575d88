"""Traces the backward pass: makes a program that returns a loss also return its gradients."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import (
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Graph, GraphModule, Interpreter, Node, traceback
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import Parameter
from torch.nn.attention import SDPBackend, sdpa_kernel

from depute._torch import (
    enable_python_dispatcher,
    is_fake,
    pytree,
    storage_id,
    trace_graph,
    with_parts,
)
from depute.compiler.capture.assignments import is_assignment, with_exact_assignments
from depute.compiler.capture.bounds import check_still_dynamic, dynamic_sizes
from depute.compiler.capture.buffers import identity
from depute.compiler.capture.program_inputs import weights_of
from depute.compiler.diagnostics import refusal, show
from depute.errors import ExportError
from depute.graph.nodes import fake_mode_of, leaves, outputs, placeholders, replace, values_of
from depute.training.custom_backward import function_name

_REMEDY = "Write this operation with other ops, or train only parameters that come after it"


class _Autograd(Interpreter):
    """Runs the forward graph. Each backward op gets its forward op's source line and module."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.varying = dynamic_sizes(module.graph)
        self.seen: set[Any] = {None}
        self.current: Node
        # Assignments to buffers are applied after the backward pass, which may need the old values.
        self.assignments: list[Any] = []

    def run_node(self, node: Node) -> Any:
        self.current = node
        if is_assignment(node):
            return self.assignments.append(self.fetch_args_kwargs_from_env(node)[0])
        result = super().run_node(node)
        pending = [x.grad_fn for x in leaves(result) if isinstance(x, Tensor)]
        while pending:
            if (grad_fn := pending.pop()) not in self.seen:
                self.seen.add(grad_fn)
                grad_fn.register_prehook(lambda _: self._enter_backward(node))
                pending += [earlier for earlier, _ in grad_fn.next_functions]
        return result

    def _enter_backward(self, node: Node) -> None:
        self.check_sizes()
        self.current = node
        origin = {key: node.meta.get(key) for key in ("stack_trace", "nn_module_stack")}
        traceback.get_current_meta().update(origin)

    def check_sizes(self) -> None:
        check_still_dynamic(self.varying, f"the gradient of {self.current.target}")


def differentiate(
    program: ExportedProgram, chosen: Mapping[str, Tensor]
) -> tuple[ExportedProgram, list[str]]:
    """Return a program for (loss, {name: gradient}), and the names that have a gradient."""
    _check_loss(values_of(outputs(program.graph)))
    program = with_exact_assignments(program)
    weights, specs = weights_of(program), program.graph_signature.input_specs
    names = {identity(parameter): name for name, parameter in chosen.items()}
    keys = [names.get(identity(weights[s.target])) if s.target in weights else "" for s in specs]
    interpreter = _Autograd(program.graph_module)
    used: list[str] = []

    def joint(*given: Any) -> list[Tensor]:
        inputs = [x.detach() if isinstance(x, Tensor) else x for x in given]
        # A tied parameter has one graph input for each of its names, but is one autograd leaf.
        leaf = {name: inputs[keys.index(name)].requires_grad_() for name in chosen}
        (loss,) = interpreter.run(*(leaf[n] if n else x for n, x in zip(keys, inputs, strict=True)))
        if not loss.requires_grad:
            raise ExportError(
                f"the loss has no gradient for any of {list(chosen)[:5]}. Train others, or remove "
                "the detach, no_grad or argmax between them and the loss"
            )
        found = torch.autograd.grad(loss, list(leaf.values()), allow_unused=True)
        interpreter.check_sizes()
        for buffer, value in interpreter.assignments:
            buffer.copy_(value.detach())
        used.extend(name for name, x in zip(chosen, found, strict=True) if x is not None)
        return [loss.reshape(()).float(), *(x for x in found if x is not None)]

    try:
        with (
            fake_mode_of(program.graph),
            enable_python_dispatcher(),
            torch.enable_grad(),
            traceback.preserve_node_meta(),
            # Turn off fused attention and oneDNN, since their backward ops have no decompositions.
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None),
        ):
            examples = [node.meta["val"] for node in placeholders(program.graph)]
            module = trace_graph(joint, examples, pre_dispatch=False)
    except ExportError:
        raise
    except Exception as error:
        problem = f"PyTorch cannot trace its gradient: {type(error).__name__}: {error}"
        if name := function_name(interpreter.current):
            problem = f"in the autograd.Function {name}, {problem}"
        raise refusal(interpreter.current, problem.split("\n")[0], _REMEDY) from error
    return _in_place_of(program, module, used), used


def _check_loss(results: Any) -> None:
    loss = results[0] if len(results) == 1 else results
    is_real = isinstance(loss, Tensor) and loss.is_floating_point()
    if not is_real or not statically_known_true(loss.numel() == 1):
        raise ExportError(
            f"the loss is {show(loss)}, but it must be one floating-point number. Reduce it with "
            "`.mean()`; or, if that is the model's prediction, give a function as `loss`"
        )


def _in_place_of(program: ExportedProgram, module: GraphModule, used: list[str]) -> ExportedProgram:
    """Return a copy of `program` whose graph is the joint `module`, with the same inputs."""
    graph: Graph = module.graph
    for new, old in zip(placeholders(graph), placeholders(program.graph), strict=True):
        new.name = new.target = old.name
        new.meta = dict(old.meta)
    graph.eliminate_dead_code()
    inputs, constants = _lift_constants(program, module)
    graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    module.meta.update(program.graph_module.meta)
    results = [
        OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None)
        for node in outputs(graph)
    ]
    root = program.module_call_graph[0]
    nesting = pytree.tree_structure((0, dict.fromkeys(used, 0)))
    call = dataclasses.replace(root.signature, out_spec=nesting)
    signature = ExportGraphSignature(inputs, results)
    calls = [dataclasses.replace(root, signature=call)]
    return with_parts(program, module, signature, calls, constants)


def _lift_constants(program: ExportedProgram, module: GraphModule) -> tuple[Any, dict[str, Any]]:
    """Turn the tensors that an autograd.Function creates into inputs, as torch.export requires.

    Returns the new input specs, and the new constants.
    """
    graph, specs, constants = module.graph, list(program.graph_signature.input_specs), {}
    owned = {storage_id(x) for x in program.state_dict.values() if type(x) in (Tensor, Parameter)}
    position = sum(spec.kind != InputKind.USER_INPUT for spec in specs)
    for node in graph.find_nodes(op="get_attr"):
        if not isinstance(tensor := getattr(module, str(node.target)), Tensor):
            continue
        if is_fake(tensor) or storage_id(tensor) in owned:
            problem = "an autograd.Function reads a weight or a result that is not its argument"
            raise refusal(next(iter(node.users)), problem, "Pass that tensor to `apply`")
        with graph.inserting_before(placeholders(graph)[position]):
            lifted = graph.placeholder(f"c{node.name}")
        lifted.meta["val"] = fake_mode_of(graph).from_tensor(tensor, static_shapes=True)
        replace(node, lifted)
        argument, constants[lifted.name] = TensorArgument(lifted.name), tensor
        specs.insert(position, InputSpec(InputKind.CONSTANT_TENSOR, argument, lifted.name))
    return specs, constants
