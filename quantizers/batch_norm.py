"""Folds batch norm into the layer before it, so that the folded weights are what is quantized.

Folding is exact only if the norm is the layer's only user and works along its output channels.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from depute.graph.fusion import can_absorb_norm, folded_norm, scaled_channels, transposed_groups
from depute.graph.nodes import arguments, is_getitem, replace, set_arguments
from depute.quantizers._torchao import patch_batch_norm
from depute.quantizers.attributes import add_buffer, constant_nodes, evaluate

aten = torch.ops.aten

_NORMS = (aten.batch_norm.default, aten._native_batch_norm_legit_no_training.default)
_TERMS = ("running_mean", "running_var", "weight", "bias")
# This `node.meta` key marks a norm that this module has seen. torchao's passes must not touch it.
HANDLED = "depute_batch_norm"
# QAT divides by each channel's scale, so a scale of smaller magnitude is replaced with this.
_SMALLEST_SCALE = 1e-8


def norms_of(model: GraphModule) -> list[Node]:
    return [node for node in model.graph.nodes if node.target in _NORMS]


def _foldable(model: GraphModule) -> list[tuple[Node, Node]]:
    norms = norms_of(model)
    constants, found = constant_nodes(model) if norms else set(), []
    for norm in norms:
        norm.meta[HANDLED] = True
        given = arguments(norm)
        if given["running_mean"] is None or not can_absorb_norm(layer := given["input"]):
            continue
        terms = [given[name] for name in _TERMS] + [arguments(layer)[n] for n in ("weight", "bias")]
        uses_statistics = any(is_getitem(user) and user.args[1] for user in norm.users)
        if constants.issuperset(filter(None, terms)) and not uses_statistics:
            found.append((layer, norm))
    return found


@torch.no_grad()
def _folded(model: GraphModule, layer: Node, norm: Node, weight: Node, bias: Any) -> list[Node]:
    """New buffers for the layer's weight and bias, or none if the result is not finite."""
    given = arguments(norm)
    terms = (weight, bias, *(given[name] for name in _TERMS))
    values: list[Any] = [*(term and evaluate(model, term) for term in terms), given["eps"]]
    folded = folded_norm(layer, *values) or ()
    with model.graph.inserting_before(weight):
        return [add_buffer(model, tensor) for tensor in folded]


def _remove_dead_constants(model: GraphModule) -> None:
    constants = constant_nodes(model)
    for node in reversed(model.graph.nodes):
        if node in constants and not node.users and not node.is_impure():
            model.graph.erase_node(node)
    model.recompile()


def fold_batch_norms(model: GraphModule) -> None:
    """Fold norms for post-training quantization. A shared weight is copied for each layer."""
    pairs = [pair for pair in _foldable(model) if not arguments(pair[1]).get("training")]
    for layer, norm in pairs:
        given = arguments(layer)
        if buffers := _folded(model, layer, norm, given["weight"], given["bias"]):
            set_arguments(layer, weight=buffers[0], bias=buffers[1])
            replace(norm, layer if norm.target is aten.batch_norm.default else [layer])
    if pairs:
        _remove_dead_constants(model)


# In quantization-aware training, a norm still needs each batch's statistics. So the weight is
# scaled as folding will scale it, then rounded, and the layer's result is scaled back for the norm
# (Jacob et al., 2018). The next two functions and `scaled_channels` are the nodes that do this.


def folding_scale(gain: Tensor | None, variance: Tensor, eps: float) -> Tensor:
    scale = (1 if gain is None else gain) * torch.rsqrt(variance + eps)
    return scale.where(scale.abs() > _SMALLEST_SCALE, _SMALLEST_SCALE)


def unscaled_result(result: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    shape = (-1, *(1,) * (result.dim() - 2))
    return result / scale.view(shape) + (0 if bias is None else bias.view(shape))


def simulate_folding(model: GraphModule, is_quantized: Any) -> None:
    """Prepare for training. `is_quantized` says whether a layer's weight will be rounded."""
    graph = model.graph
    for layer, norm in _foldable(model):
        if norm.target is not aten.batch_norm.default or not is_quantized(layer):
            continue
        own, given = arguments(layer), arguments(norm)
        terms = given["weight"], given["running_var"]
        if any(term and term.op != "get_attr" for term in terms):
            continue
        with graph.inserting_before(layer):
            reads = [term and graph.node_copy(term) for term in terms]
            scale = graph.call_function(folding_scale, (*reads, given["eps"]))
            operands = own["weight"], scale, transposed_groups(layer)
            weight = graph.call_function(scaled_channels, operands)
        with graph.inserting_before(norm):
            result = graph.call_function(unscaled_result, (layer, scale, own["bias"]))
        weight.meta["val"], result.meta["val"] = own["weight"].meta["val"], layer.meta["val"]
        set_arguments(layer, weight=weight, bias=None)
        norm.replace_input_with(layer, result)
    # Drop the update of `num_batches_tracked`. Nothing reads it, and it would become a mutable
    # buffer in the exported file.
    for node in graph.find_nodes(op="call_function", target=aten.add_.Tensor):
        if str(node.args[0].target).endswith("num_batches_tracked") and not node.users:
            graph.erase_node(node)


def finish_folding(model: GraphModule, observer: Node) -> None:
    """After QAT, fold a norm for good if `observer` is on a weight scaled by `simulate_folding`."""
    scaled = observer.args[0]
    if scaled.target is not scaled_channels:
        return
    [layer] = observer.users
    [result] = layer.users
    [norm] = [user for user in result.users if user.target in _NORMS]
    if buffers := _folded(model, layer, norm, scaled.args[0], result.args[2]):
        observer.update_arg(0, buffers[0])
        set_arguments(layer, bias=buffers[1])
        replace(norm, layer)
        for node in (result, scaled, scaled.args[1]):
            model.graph.erase_node(node)


def set_training(model: GraphModule, train_to_eval: bool) -> None:
    """Switch each norm between batch statistics and running statistics."""
    for norm in model.graph.find_nodes(op="call_function", target=aten.batch_norm.default):
        if arguments(norm)["running_mean"] is not None:
            set_arguments(norm, training=not train_to_eval)
    model.recompile()


def _is_handled(model: GraphModule) -> bool:
    return any(HANDLED in norm.meta for norm in norms_of(model))


def use_in_torchao() -> None:
    """Have torchao's PT2E flow fold batch norms with this module."""
    patch_batch_norm(fold_batch_norms, set_training, _is_handled)
