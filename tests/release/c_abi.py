"""Lists the C ABI: what headers declare, how the compiler lays it out, what libraries export."""

import re
import subprocess
import tempfile
from pathlib import Path

from pycparser import CParser, c_ast
from pycparser.c_generator import CGenerator

from tests import ROOT

INCLUDE = ROOT / "core/include"
EXPERIMENTAL = {"train.h"}
# The parser needs only to know that these are types.
STANDARD = "typedef int size_t, int8_t, uint8_t, int16_t, int32_t, uint32_t, int64_t, uint64_t;"


def _output(*words, text=None):
    return subprocess.check_output(list(map(str, words)), input=text, text=True)


def _nodes(node):
    yield node
    for child in node:
        yield from _nodes(child)


def _type(declaration):
    """With no names, which are not part of the ABI."""
    for node in _nodes(declaration):
        if isinstance(node, c_ast.TypeDecl):
            node.declname = None
    text = CGenerator().visit(c_ast.Typename(None, [], None, declaration.type))
    return re.sub(r"\s+", " ", text).replace(" *", "*").strip()


def _parse(source, headers, folder):
    for name in ("stddef.h", "stdint.h"):
        (folder / name).touch()
    flags = ["-E", "-nostdinc", "-I", folder, "-I", INCLUDE, "-D__attribute__(x)=", "-xc", "-"]
    tree = CParser().parse(STANDARD + "\n" + _output("cc", *flags, text=source))
    return [node for node in tree.ext if Path(node.coord.file) in headers]


def _facts(declarations):
    """Lines, each with the C expression of the number that ends it, if one does."""
    for top in declarations:
        inner = getattr(top.type, "type", None) if top.name else top.type
        if isinstance(inner, c_ast.Enum):
            yield from ((f"{item.name} =", item.name) for item in inner.values.enumerators)
        elif isinstance(inner, c_ast.Struct) and inner.decls:
            struct = f"struct {inner.name}"
            for field in inner.decls:
                label = f"{inner.name}.{field.name}: {_type(field)} at"
                yield label, f"offsetof({struct}, {field.name})"
            if inner.decls[0].name != "struct_size":  # The others may grow.
                yield f"{inner.name} has size", f"sizeof({struct})"
        else:
            yield f"{top.name}: {_type(top)}", None


def declared(headers):
    """Every 64-bit Linux lays these out alike."""
    source = "".join(f'#include "{header}"\n' for header in headers)
    with tempfile.TemporaryDirectory() as scratch:
        facts = list(_facts(_parse(source, headers, folder := Path(scratch))))
        for header in headers:
            text = header.read_text()
            numbers = re.findall(r"^#define (DEPUTE_\w+) [(\d-]", text, re.M)
            facts += [(f"{name} =", name) for name in numbers if name != "DEPUTE_ABI_MINOR"]
            macros = re.findall(r"^#define (DEPUTE_\w+)\(", text, re.M)
            facts += [(f"{name} is a macro", None) for name in dict.fromkeys(macros)]
        prints = "".join(f'printf("%lld ", (long long)({x}));' for _, x in facts if x)
        program = f"{source}#include <stdio.h>\nint main(void) {{ {prints} }}"
        _output("cc", "-I", INCLUDE, "-xc", "-", "-o", folder / "numbers", text=program)
        values = iter(_output(folder / "numbers").split())
    return [f"{line} {next(values)}" if x else line for line, x in facts]


def exported(library, pattern=r"\S+"):
    headers = [header for header in INCLUDE.glob("depute/*.h") if header.name in EXPERIMENTAL]
    unstable = re.findall(r"(\w+)\(", "".join(map(Path.read_text, headers)))
    symbols = re.findall(rf" ({pattern})$", _output("nm", "-D", "--defined-only", library), re.M)
    symbols = [name for name in symbols if "DEPUTE_PRIVATE" not in name]
    return [f"{Path(library).name} exports {name}" for name in symbols if name not in unstable]
