"""Draws a QNN graph in Graphviz's DOT language."""

import json
from typing import Any

# A Qnn_DataType_t's high byte indexes this tuple. Its low byte is the bit width, written with
# decimal digits: 0x16 means 16 bits.
_KINDS = ("int", "uint", "float", "sfixed", "ufixed", "bool")


def dtype_name(code: int) -> str:
    return f"{_KINDS[code >> 8]}{code & 0xFF:x}" if code >> 8 < len(_KINDS) else hex(code)


def to_dot(dump: dict[str, Any]) -> str:
    """Draw `dump`, ONNX Runtime's JSON description of the graph it gave Qualcomm's compiler."""
    tensors, nodes = dump["graph"]["tensors"], dump["graph"]["nodes"]
    makers = {tensor: name for name, node in nodes.items() for tensor in node["output_names"]}
    lines = []

    def add(*ends: str, label: str, shape: str = "") -> None:
        attributes = f"label={json.dumps(label)}" + (f" shape={shape}" if shape else "")
        lines.append(f"  {' -> '.join(map(json.dumps, ends))} [{attributes}]")

    def form(name: str) -> str:
        return f"{dtype_name(tensors[name]['data_type'])}{tensors[name]['dims']}"

    for name, tensor in tensors.items():
        # In Qnn_TensorType_t, 0 is an input, 1 an output and 4 a weight.
        if tensor["type"] in (0, 1, 4):
            add(name, label=name, shape="plain" if tensor["type"] == 4 else "oval")
        if tensor["type"] == 1:
            add(makers[name], name, label=form(name))
    for name, node in nodes.items():
        add(name, label=f"{node['type']}\n{name}", shape="box")
        for used in node["input_names"]:
            if used in tensors:
                add(makers.get(used, used), name, label=form(used))
    return "\n".join(["digraph QNN {", *lines, "}", ""])
