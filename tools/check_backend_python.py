"""Checks that the Python of each backend uses only what depute and PyTorch make public.

A backend may use depute's names in tests/release/pinned/python.txt, may read the `node.meta` keys
that the docstring of `depute.graph` lists, and may use no name of torch that starts with "_",
except for operators such as `aten._softmax`. The arguments are files; the default is every backend.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PUBLIC = set(re.findall(r"(?m)^[\w.]+", (ROOT / "tests/release/pinned/python.txt").read_text()))
MODULES = {name.rpartition(".")[0] for name in PUBLIC} - PUBLIC | {"depute.format"}
META_KEYS = re.findall(r"(?m)^- `(\w+)`:", (ROOT / "core/depute/graph/__init__.py").read_text())


def _name_problem(name: str) -> str | None:
    parts = name.split(".")
    if parts[0] == "torch" and parts[1:2] != ["ops"] and any(re.match("_[^_]", x) for x in parts):
        return f"{name} is private to torch"
    if parts[0] == "depute":
        # The first prefix that is not a public module must be a public name.
        prefixes = (".".join(parts[: end + 1]) for end in range(len(parts)))
        first = next((prefix for prefix in prefixes if prefix not in MODULES), None)
        if first and (first not in PUBLIC or any(re.match("_[^_]", x) for x in parts)):
            return f"{name} is not in depute's public surface"
    return None


def _meta_key(meta: ast.AST, parents: dict[ast.AST, ast.AST]) -> ast.AST | None:
    """Return the key in `meta[key]`, `meta.get(key)` or `key in meta`, or None for other uses."""
    match use := parents[meta]:
        case ast.Subscript(slice=key) | ast.Compare(left=key, ops=[ast.In() | ast.NotIn()]):
            return key
        case ast.Attribute(attr="get") if isinstance(call := parents[use], ast.Call):
            return call.args[0]
    return None


def problems(source: str) -> Iterator[tuple[int, str]]:
    nodes = list(ast.walk(ast.parse(source)))
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    imported: dict[str, str] = {}
    for node in nodes:
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            is_from, top = isinstance(node, ast.ImportFrom), alias.name.partition(".")[0]
            name = f"{node.module}.{alias.name}" if is_from else alias.name
            imported[alias.asname or top] = name if is_from or alias.asname else top
            if problem := _name_problem(name):
                yield node.lineno, problem
    for node in (node for node in nodes if isinstance(node, ast.Attribute)):
        first, _, rest = ast.unparse(node).partition(".")
        is_whole_name = re.fullmatch(r"[\w.]+", rest) and not isinstance(
            parents[node], ast.Attribute
        )
        if is_whole_name and (problem := _name_problem(f"{imported.get(first)}.{rest}")):
            yield node.lineno, problem
        if (
            node.attr == "meta"
            and getattr(_meta_key(node, parents), "value", None) not in META_KEYS
        ):
            use = ast.unparse(parents[node])
            yield node.lineno, f"{use} does not read a literal key that depute.graph documents"


if __name__ == "__main__":
    paths = list(map(Path, sys.argv[1:])) or sorted(ROOT.glob("backends/*/depute_*/**/*.py"))
    found = [f"{path}:{line}: {why}" for path in paths for line, why in problems(path.read_text())]
    sys.exit("\n".join(found) or None)
