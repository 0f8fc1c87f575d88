"""Packs a folder into one blob, in the layout of ExecuTorch's Core ML runtime.

The files come first, each on a page boundary. A JSON index follows with its bytes reversed, so that
it is read from the end. The index lists each folder after its contents, and the root last.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from depute import LoadError

Files = Mapping[str, bytes | memoryview]

_FILE, _FOLDER = 0, 1
_PAGE = 4096
_LARGEST_INDEX = 1 << 16


def pack(files: Files) -> bytes:
    """`files` maps paths, with "/" between their parts, to contents."""
    chunks: list[bytes | memoryview] = []
    nodes: list[dict[str, Any]] = []

    def add(path: str) -> int:
        children, region = {}, {"offset": 0, "size": 0}
        if path in files:
            chunks.append(bytes(-sum(map(len, chunks)) % _PAGE))
            region = {"offset": sum(map(len, chunks)), "size": len(files[path])}
            chunks.append(files[path])
        else:
            prefix = path and f"{path}/"
            inside = {p.removeprefix(prefix).split("/")[0] for p in files if p.startswith(prefix)}
            children = {name: add(prefix + name) for name in sorted(inside)}
        name, kind = path.rpartition("/")[2] or "root", _FILE if path in files else _FOLDER
        nodes.append({"children": children, "dataRegion": region, "kind": kind, "name": name})
        return len(nodes) - 1

    add("")
    return b"".join([*chunks, json.dumps({"nodes": nodes}, separators=(",", ":")).encode()[::-1]])


def unpack(blob: bytes | memoryview) -> dict[str, memoryview]:
    """Return the files by path. No path can escape the folder that it is joined to."""
    data = memoryview(blob)
    text = bytes(data[-_LARGEST_INDEX:])[::-1].decode(errors="replace")
    files: dict[str, memoryview] = {}

    def visit(node: Any, path: tuple[str, ...]) -> None:
        if node["kind"] == _FILE:
            start, size = node["dataRegion"]["offset"], node["dataRegion"]["size"]
            if not 0 <= start <= start + size <= len(data) - index_size:
                raise ValueError(f"the file {'/'.join(path)} lies outside it")
            files["/".join(path)] = data[start : start + size]
        for name, child in node["children"].items():
            if name in ("", ".", "..") or not set(name).isdisjoint("/\\:\0"):
                raise ValueError(f"{name!r} is not a plain file name")
            # Popping each node stops an index with a cycle from recursing forever.
            visit(nodes.pop(child), (*path, name))

    try:
        index, index_size = json.JSONDecoder().raw_decode(text)
        nodes = dict(enumerate(index["nodes"]))
        visit(nodes.pop(len(nodes) - 1), ())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise LoadError(f"the blob is not a Core ML package, or is damaged: {error}") from error
    return files


def write(files: Files, folder: Path) -> None:
    """Write unpacked files. The folder must be new, so that it holds no symbolic link."""
    folder.mkdir(parents=True)
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
