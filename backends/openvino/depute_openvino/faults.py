"""Ops that OpenVINO converts, but then computes differently from PyTorch."""

import torch
from torch.fx import Node

from depute.graph import arguments, base_name, constant_of, is_dequantize, quantization_of

_ARITHMETIC = {"add", "sub", "rsub", "mul", "neg", "abs", "pow", "square"}
# An int64 result of these may leave 32 bits although the operands fit.
_GROWING = {"pow", "prod", "cumprod", "bitwise_left_shift", "__lshift__"}


def _has_wide_weights(node: Node) -> bool:
    """Whether the op multiplies quantized activations by weights of over 7 bits."""
    operands = [source for source in node.all_input_nodes if is_dequantize(source)]
    weights = [quantization_of(x) for x in operands if constant_of(x.args[0]) is not None]
    return len(weights) < len(operands) and any(w and w.high - w.low > 128 for w in weights[:1])


def fault_in(node: Node) -> str | None:
    """Return why OpenVINO would get this op wrong, or None."""
    name, args, dtype = base_name(node), arguments(node), getattr(node.meta["val"], "dtype", None)
    if name in _ARITHMETIC and dtype in (torch.uint8, torch.int8):
        return "OpenVINO saturates 8-bit arithmetic, where PyTorch wraps around"
    if name in _GROWING and dtype == torch.int64:
        return "the result may not fit OpenVINO's 32-bit integers"
    if name.startswith("avg_pool") and args["ceil_mode"]:
        return "with ceil_mode, OpenVINO divides the last window by another count"
    if name.startswith("log_sigmoid"):
        return "OpenVINO's underflows to -inf"
    if (name == "round" and args.get("decimals")) or (
        name == "softplus" and (args["beta"], args["threshold"]) != (1, 20)
    ):
        return "OpenVINO ignores its arguments"
    if name == "scaled_dot_product_attention" and args["attn_mask"] is not None:
        return "OpenVINO gives NaN for a row that is masked throughout"
    if name.startswith(("linear", "conv")) and _has_wide_weights(node):
        return 'its 8-bit weights overflow on a CPU without VNNI. Use quantizer="openvino"'
    return None
