"""Renders a file or a profile as one self-contained HTML page, from page.html and page.js.

Names from the model enter the page only as JSON, and the script puts them only in text nodes.
"""

import html
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

from depute.devtools.method_info import MethodInfo
from depute.report import TUNED_KERNELS


def render(methods: Sequence[MethodInfo], profile: dict[str, Any] | None = None) -> str:
    data = {
        "title": methods[0].title,
        "parts": methods[0].parts,
        "methods": [_method(method) for method in methods],
        "profile": profile,
    }
    # Escape "<", so that the data can neither close its script element nor open a comment.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    folder = resources.files(__package__)
    markup, script = ((folder / name).read_text("utf-8") for name in ("page.html", "page.js"))
    blocks = f'<script id="data" type="application/json">{text}</script>\n<script>{script}</script>'
    return markup.replace("</body>", f"{blocks}\n</body>")


def _method(method: MethodInfo) -> dict[str, Any]:
    # An op with neither a backend nor a reason for falling back runs on an optimized core kernel.
    nodes = [
        vars(node) | {"backend": node.backend or ("" if node.reason else TUNED_KERNELS)}
        for node in method.graph.nodes
    ]
    return {
        "name": method.name,
        "described": bool(nodes),
        "nodes": nodes or [_bare(method, index) for index in range(len(method.instruction_names))],
        "memory": method.graph.memory,
    }


def _bare(method: MethodInfo, index: int) -> dict[str, Any]:
    node: dict[str, Any] = dict.fromkeys(("module", "source", "reason", "type"), "")
    node |= {
        "op": method.instruction_names[index],
        "backend": method.delegate_ids.get(index, ""),
        "flops": 0,
    }
    return node | {"handle": index, "instruction": index, "inputs": [], "folded": []}


def framed(page: str) -> str:
    """Wrap the page in a sandboxed iframe, so that it can neither restyle nor read a notebook."""
    style = "width:100%;height:720px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
