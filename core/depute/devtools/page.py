"""One self-contained HTML page about a file or a profile.

Names go into it only as JSON, which its script puts in text nodes.
"""

import html
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

from depute.devtools.subject import Subject


def render(subjects: Sequence[Subject], profile: dict[str, Any] | None = None) -> str:
    data = {
        "title": subjects[0].title,
        "parts": subjects[0].parts,
        "methods": [_method(subject) for subject in subjects],
        "profile": profile,
    }
    # With no "<" in it, nothing can end its element or open a comment.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    folder = resources.files(__package__)
    markup, script = ((folder / name).read_text("utf-8") for name in ("page.html", "page.js"))
    blocks = f'<script id="data" type="application/json">{text}</script>\n<script>{script}</script>'
    return markup.replace("</body>", f"{blocks}\n</body>")


def _method(subject: Subject) -> dict[str, Any]:
    nodes = [vars(node) for node in subject.info.nodes]
    return {
        "name": subject.method,
        "described": bool(nodes),
        "nodes": nodes or [_bare(subject, index) for index in range(len(subject.names))],
        "memory": subject.info.memory,
    }


def _bare(subject: Subject, index: int) -> dict[str, Any]:
    """An instruction as a node, for a file with no debug information."""
    node: dict[str, Any] = dict.fromkeys(("module", "source", "reason", "type"), "")
    node |= {"op": subject.names[index], "backend": subject.calls.get(index, ""), "flops": 0}
    return node | {"handle": index, "instruction": index, "inputs": [], "folded": []}


def framed(page: str) -> str:
    """For a notebook, whose own page it can neither style nor read."""
    style = "width:100%;height:720px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
