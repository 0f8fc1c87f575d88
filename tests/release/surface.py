"""What must stay compatible, as listings. Run as a module, it rewrites those in pinned/."""

import ast
import importlib.util
import re
from pathlib import Path

import depute
from tests import ROOT
from tests.release import c_abi, python_api
from tests.release.environments import BACKENDS

PARTS = ["python", "commands", "c", *BACKENDS]
UPDATE = ".venv/bin/python -m tests.release.surface"


def pinned(part):
    return Path(__file__).with_name("pinned") / f"{part}.txt"


def can_list(part):
    """Apple builds no coremltools for Linux on Arm."""
    return part != "coreml" or importlib.util.find_spec("coremltools") is not None


def listing(part):
    if part == "python":
        return [*python_api.names(python_api.CORE)]
    if part == "commands":
        return [*python_api.commands()]
    if part == "c":
        headers = sorted(c_abi.INCLUDE.glob("depute/*.h"))
        stable = [header for header in headers if header.name not in c_abi.EXPERIMENTAL]
        library = Path(depute.include_dir()).with_name("lib") / "libdepute.so"
        return c_abi.declared(stable) + c_abi.exported(library)
    plugin = depute.plugins.find(part)
    lines = [*python_api.names([f"depute_{part}"]), *(f"{part} reads {x}" for x in plugin.ids)]
    folder = ROOT / "backends" / part
    for header in (*folder.glob("include/depute_*.h"), *folder.glob("*/device/depute_*.h")):
        lines += c_abi.declared([header])
    if plugin.library:
        lines += c_abi.exported(plugin.library_path(), rf"depute_(?:plugin_entry|{part}_plugin)")
    return lines


def promises(line):
    """What a line lets callers rely on. A signature keeps them all if it gains an option."""
    if not (match := re.fullmatch(r"([\w.]+)(\(.*\))", line)):
        return {line}
    name, given = match[1], ast.parse(f"def f{match[2]}: ...").body[0].args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    pairs = list(zip([*positional, *given.kwonlyargs], defaults, strict=True))
    return {
        name,
        (name, "requires", *(x.arg for x, default in pairs if default is None)),
        *((name, "place", i, x.arg) for i, x in enumerate(positional)),
        *((name, "keyword", x.arg) for x in (*given.args, *given.kwonlyargs)),
        *((name, "default", x.arg, ast.unparse(default)) for x, default in pairs if default),
        *((name, rest) for rest in ("vararg", "kwarg") if getattr(given, rest)),
    }


def broken(before, now):
    kept = set().union(*map(promises, now))
    return [line for line in before if not promises(line) <= kept]


if __name__ == "__main__":
    for part in filter(can_list, PARTS):
        pinned(part).write_text("".join(f"{line}\n" for line in listing(part)))
