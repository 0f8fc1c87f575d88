"""Generates the starter project of `depute new-backend` from the files in templates/."""

import importlib.util
import keyword
import re
import shutil
from pathlib import Path

import depute
from depute import plugins
from depute.errors import InputError

__all__ = ["create"]

_TEMPLATES = Path(__file__).with_name("templates")
_FOLDERS = {"python": ["python"], "graph": ["python", "graph"], "native": ["native"]}
_HEADERS = ("depute/backend.h*", "depute/backend/*.hpp", "depute/crc32.hpp", "depute/*.cmake")
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_MAX_NAME = 32
# A backend with one of these names would clash with, in turn: `partitioners="auto"`, the program
# depute-run, and the C functions depute_load_plugin and depute_register_plugin.
_RESERVED = ("auto", "run", "load", "register")


def create(name: str, folder: Path, *, native: bool = False, graph: bool = False) -> Path:
    """Write a new project `depute-NAME` in `folder`, and return its path.

    With `native`, its runtime is in C++. With `graph`, it wraps a whole-graph compiler.
    """
    if native and graph:
        raise InputError("choose native or graph. Either project can borrow the other's half")
    _check_name(name)
    files = _render(name, "native" if native else "graph" if graph else "python")
    project = folder / f"depute-{name}"
    try:
        project.mkdir()
    except FileExistsError:
        raise InputError(f"{project} already exists. Move it, or choose another name") from None
    except OSError as error:
        raise InputError(f"cannot make {project}: {error.strerror}. Try another folder") from error
    try:
        for path, text in files.items():
            (project / path).parent.mkdir(parents=True, exist_ok=True)
            (project / path).write_text(text)
    except OSError as error:
        shutil.rmtree(project, ignore_errors=True)
        raise InputError(f"cannot write {project}: {error.strerror}. Try another folder") from error
    return project


def _identifier(name: str) -> str:
    return name.replace("-", "_")


def _backend_id(name: str) -> str:
    """Use the package's name, which cannot clash with ExecuTorch's ids, like "OpenvinoBackend"."""
    return f"depute_{_identifier(name)}"


def _class_prefix(name: str) -> str:
    return "".join(word.capitalize() for word in re.split("[-_]", name))


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME:
        raise InputError(
            f"{name!r} cannot name a backend. Give up to {_MAX_NAME} lowercase letters and digits, "
            'starting with a letter, with single "-" or "_" between words, such as "my-npu"'
        )
    if keyword.iskeyword(name) or name in _RESERVED:
        raise InputError(f'"{name}" is a reserved word. Choose another name')
    if name.startswith(("depute-", "depute_")):
        raise InputError(f'the project\'s name gets "depute-" by itself. Give "{name[7:]}"')
    taken = {_identifier(other): other for other in (*plugins.installed(), *plugins.broken())}
    taken |= {id: info.name for info in plugins.installed().values() for id in info.ids}
    if owner := taken.get(_identifier(name)) or taken.get(_backend_id(name)):
        raise InputError(f'the installed plugin "{owner}" has that name. Choose another')
    if importlib.util.find_spec(package := f"depute_{_identifier(name)}"):
        raise InputError(f"a package named {package} is installed already. Choose another name")


def _render(name: str, kind: str) -> dict[str, str]:
    words = {"@name@": name, "@id@": _identifier(name), "@Name@": _class_prefix(name)}
    words |= {"@backend_id@": _backend_id(name), "@version@": depute.__version__}
    # A native project uses a src/ layout. Otherwise its sources would shadow the installed package,
    # which is the one that contains the built library.
    package = f"{'src/' if kind == 'native' else ''}depute_{_identifier(name)}"
    # The templates for tests/ are in a folder "checks", because packaging would leave out "tests".
    folders = {"package": package, "checks": "tests"}
    files = {}
    # A later folder's file replaces an earlier one's.
    for root in (_TEMPLATES / folder for folder in ("common", *_FOLDERS[kind])):
        for template in root.rglob("*.in"):
            parts = template.relative_to(root).with_suffix("").parts
            path = "/".join(folders.get(part, part) for part in parts)
            files[path] = re.sub(r"@\w+@", lambda word: words[word[0]], template.read_text())
    headers = Path(depute.include_dir())
    for header in (found for glob in _HEADERS if kind == "native" for found in headers.glob(glob)):
        files[f"include/{header.relative_to(headers).as_posix()}"] = header.read_text()
    return files
