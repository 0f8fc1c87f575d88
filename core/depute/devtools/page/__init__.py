"""Renders a .pte file or a profile as one self-contained HTML page.

Each panel of the page has its own script in this folder.

Names from the model enter the page only as JSON, and the scripts put them only in text nodes.
"""

import html
import json
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from depute.devtools.method_info import MethodInfo
from depute.report import TUNED_KERNELS, Report, readable_size, report_from_dict, shortened

# The page's scripts, in the order in which they run.
_SCRIPTS = ("elements", "tree", "graph", "details", "boxes", "timeline", "sizes", "lists", "main")
_MAX_VALUE = 2000


def render(methods: Sequence[MethodInfo], profile: dict[str, Any] | None = None) -> str:
    contents = methods[0].contents
    reports = list(map(report_from_dict, contents["reports"]))
    data = {
        "title": methods[0].title,
        "size": readable_size(contents["bytes"]),
        "parts": _parts(contents["parts"]),
        "methods": [_method(method, reports) for method in methods],
        "profile": profile,
    }
    # Escape "<", so that the data can neither close its script element nor open a comment.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(['"use strict";', *(_source(f"{name}.js") for name in _SCRIPTS)])
    blocks = f'<script id="data" type="application/json">{text}</script>\n<script>{script}</script>'
    styled = _source("page.html").replace("</head>", f"<style>{_source('page.css')}</style></head>")
    return styled.replace("</body>", f"{blocks}\n</body>")


def _source(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")


def _parts(sizes: Mapping[str, int]) -> list[dict[str, Any]]:
    return [{"name": k, "bytes": n, "text": readable_size(n)} for k, n in sizes.items() if n]


def _method(method: MethodInfo, reports: Sequence[Report]) -> dict[str, Any]:
    facts, alternative = method.facts, method.facts["alternative"]
    report = reports[alternative] if alternative < len(reports) else Report()
    memory = method.contents["memory"][alternative]
    # An op with neither a backend nor a reason for falling back runs on one of the runtime's
    # optimized built-in kernels.
    nodes = [
        vars(node) | {"backend": node.backend or ("" if node.reason else TUNED_KERNELS)}
        for node in method.graph.nodes
    ]
    if not method.is_described:
        nodes = [_bare(method, index) for index in range(len(method.instruction_names))]
    own = facts["planned_bytes"] - facts["state_bytes"]
    planned = {
        "state, such as a KV cache": memory["state_bytes"],
        "this method's tensors": own,
        "other methods' tensors": memory["planned_bytes"] - memory["state_bytes"] - own,
    }
    return {
        "name": method.name + f" (alternative {alternative})" * bool(alternative),
        "described": method.is_described,
        "nodes": nodes,
        "memory": method.graph.memory,
        "planned": readable_size(memory["planned_bytes"]),
        "planned_parts": _parts(planned),
        **{side: list(map(_value, facts[side])) for side in ("inputs", "outputs")},
        "checks": _checks(report),
        "layers": [
            [x.module, f"{x.snr_db:.0f} dB", "" if x.is_quantized else "kept in floating point"]
            for x in report.layers
            if x.method == method.name
        ],
    }


def _value(value: Mapping[str, Any]) -> dict[str, Any]:
    whole = value.get("value")
    shown = None if whole is None else shortened(str(whole), _MAX_VALUE)
    return {"name": value["name"], "type": shortened(value["type"]), "value": shown}


def _checks(report: Report) -> list[list[str]]:
    rows = [line.split(": ", 1) for line in report.verification()]
    return rows or [["None", "The file holds no results. Export it again with depute"]]


def _bare(method: MethodInfo, index: int) -> dict[str, Any]:
    node: dict[str, Any] = dict.fromkeys(("module", "source", "reason", "type"), "")
    node |= {"op": method.instruction_names[index], "backend": method.delegate_ids.get(index, "")}
    return node | {"flops": 0, "handle": index, "instruction": index, "inputs": [], "folded": []}


def framed(page: str) -> str:
    """Wrap the page in a sandboxed iframe, so that it can neither restyle nor read a notebook."""
    style = "width:100%;height:720px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
