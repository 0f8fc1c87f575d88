"""Checks that the product has no import cycle, and keeps PyTorch's private names in one place."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import grimp

ROOT = Path(__file__).parent.parent
BACKENDS = sorted(ROOT.glob("backends/*/depute_*"))
SOURCES = [
    ROOT / "core/depute",
    *(ROOT / name for name in ("plugins", "partitioners", "quantizers")),
    *BACKENDS,
]
ADAPTERS = (ROOT / "core/depute/_torch.py", ROOT / "quantizers/_torchao.py")
# Names that start with an underscore, but belong to Python or to another library than PyTorch.
NOT_TORCHS = {
    *("_exit", "_getframe", "_clear_type_cache", "_fields", "_replace", "_asdict"),
    "_check_early_error_out_for_invalid_program",  # coremltools
    *("_experts_implementation", "_apply_gate", "_apply_post_expert_norm"),  # transformers
    "_handle",  # depute's extension module
}
# ATen has operators such as `aten._softmax`, which are not private.
OPERATOR = re.compile(r"(^|\.)(aten|prims)$")


def import_cycles() -> Iterator[str]:
    """Report an import cycle. Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("depute", *(path.name for path in BACKENDS), cache_dir=None)
    # Skip each package's __init__, which only re-exports its modules (lazily, if that is a cycle).
    modules = {module for module in graph.modules if not graph.find_children(module)}
    imports = {m: graph.find_modules_directly_imported_by(m) & modules - {m} for m in modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        yield f"import cycle: {' -> '.join(reversed(error.args[1]))}"


def defined_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif (
            isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and (ast.unparse(node.value) == "self" or node.attr.startswith("_depute"))
        ):
            yield node.attr


def private_name(node: ast.AST, allowed: set[str]) -> str | None:
    """The private name that a node imports from PyTorch, or reads although it is not `allowed`."""
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        names = (prefix + alias.name for alias in node.names)
        return next((name for name in names if re.match(r"torch.*\._[^_]", name)), None)
    if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
        owner = ast.unparse(node.value)
        is_foreign = node.attr not in allowed or re.match(r"torch\b", owner)
        return ast.unparse(node) if is_foreign and not OPERATOR.search(owner) else None
    return None


def private_names() -> Iterator[str]:
    paths = [path for folder in SOURCES for path in folder.rglob("*.py") if path not in ADAPTERS]
    trees = {path: ast.parse(path.read_bytes()) for path in paths}
    allowed = NOT_TORCHS | {name for tree in trees.values() for name in defined_names(tree)}
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if name := private_name(node, allowed):
                where = f"{path.relative_to(ROOT)}:{getattr(node, 'lineno', 0)}"
                yield f"{where}: {name} is private. Use it through depute._torch"


if __name__ == "__main__":
    sys.exit("\n".join([*import_cycles(), *private_names()]) or 0)
