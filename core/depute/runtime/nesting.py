"""Flattens inputs and rebuilds outputs in the model's pytree structure, without torch.

A tree is None for a leaf, or a dict with a "kind" (tuple, list, dict, namedtuple or object), its
"children", and, for the last three kinds, the children's "keys". An object may also have "none",
the fields that were None at export.
"""

import collections
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from depute.errors import InputError, LoadError

Tree = dict[str, Any] | None


class Fields(dict[str, Any]):
    """Replaces a dataclass output, whose class is unavailable. Fields are keys and attributes."""

    def __getattribute__(self, name: str) -> Any:
        # A field comes first, since it may have the name of a dict's method, such as `values`.
        return self[name] if name in self else super().__getattribute__(name)

    def __reduce__(self) -> Any:
        return Fields, (list(dict.items(self)),)


def parse(text: str, outputs: int) -> dict[str, Any] | None:
    """Parse the JSON that describes a method's inputs and outputs. None if the file has none.

    The C++ loader has already limited how deeply the JSON nests.
    """
    try:
        if not (call := json.loads(text or "null")):
            return None
        for tree in call["inputs"]:
            _count_leaves(tree)
        if (
            _count_leaves(call["outputs"]) != outputs
            or not _are_keys(call["names"], len(call["inputs"]))
            or type(call["positional"]) is not int
        ):
            raise ValueError
    except (ValueError, LookupError, TypeError, RecursionError):
        raise LoadError(
            "the nesting of the file's inputs and outputs is damaged. Copy or export it again"
        ) from None
    return dict(call)


def _are_keys(keys: Any, count: int) -> bool:
    return isinstance(keys, list) and len({*keys}) == len(keys) == count


def _count_leaves(tree: Tree) -> int:
    """Raises ValueError, LookupError or TypeError if the tree is malformed."""
    if tree is None:
        return 1
    children = tree["children"]
    has_keys = "keys" in tree or tree["kind"] not in ("tuple", "list")
    if not isinstance(children, list) or "kind" not in tree:
        raise ValueError
    if has_keys and not _are_keys(tree["keys"], len(children)):
        raise ValueError
    if not all(isinstance(name, str) for name in tree.get("none", ())):
        raise ValueError
    return sum(map(_count_leaves, children))


def leaf_names(tree: Tree, path: str = "") -> list[str]:
    """Name each leaf by its keys, such as "logits" or "heads.0". One with no key is unnamed."""
    if tree is None:
        return [path if path.strip("0123456789.") else ""]
    keys = tree.get("keys") or range(len(tree["children"]))
    pairs = zip(keys, tree["children"], strict=True)
    return [
        name
        for key, child in pairs
        for name in leaf_names(child, f"{path}.{key}" if path else str(key))
    ]


def flatten_call(nesting: dict[str, Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Return a call's inputs as a flat list. Positional inputs may also be passed by keyword."""
    names, trees, positional = nesting["names"], nesting["inputs"], nesting["positional"]
    given = dict(zip(names[:positional], args, strict=False))
    if len(args) > positional or given.keys() & kwargs or {*given, *kwargs} != set(names):
        expected = [name if i < positional else f"{name}=" for i, name in enumerate(names)]
        raise InputError(
            f"got {len(args)} positional arguments and the keywords {list(kwargs)}, but the model "
            f"was exported for ({', '.join(expected)}). Call it the same way"
        )
    given |= kwargs
    flat: list[Any] = []
    for name, tree in zip(names, trees, strict=True):
        _flatten(tree, given[name], name, flat)
    return flat


def _flatten(tree: Tree, value: Any, path: str, flat: list[Any]) -> None:
    if tree is None:
        flat.append(value)
        return
    children, keys = tree["children"], tree.get("keys")
    items: list[Any] | None = None
    unset = tree.get("none", ())
    for key in unset:
        if (
            dict(value).get(key) if isinstance(value, Mapping) else getattr(value, key, None)
        ) is not None:
            raise InputError(f"{path}.{key} was None at export. Leave it None, or export with it")
    if tree["kind"] == "namedtuple" and set(getattr(value, "_fields", ())) == set(tree["keys"]):
        value = {key: getattr(value, key) for key in tree["keys"]}
    if isinstance(value, Mapping):
        if keys is not None and set(value) - set(unset) == set(keys):
            items = [value[key] for key in keys]
    elif isinstance(value, (tuple, list)):
        if tree["kind"] not in ("dict", "object") and len(value) == len(children):
            items = list(value)
    elif tree["kind"] == "object" and all(hasattr(value, key) for key in tree["keys"]):
        items = [getattr(value, key) for key in tree["keys"]]
    if items is None:
        actual = f" with the keys {list(value)}" if isinstance(value, Mapping) else ""
        actual = f" of {len(value)} items" if isinstance(value, (tuple, list)) else actual
        expected = f"{len(children)} items" if keys is None else f"the keys {keys}"
        raise InputError(
            f"{path} is a {type(value).__name__}{actual}, but a {tree['kind']} with {expected} was "
            "expected. Nest the inputs as at export, or give them flat to `run`"
        )
    for key, child, item in zip(keys or range(len(items)), children, items, strict=True):
        _flatten(child, item, f"{path}[{key!r}]", flat)


@functools.lru_cache(256)
def _namedtuple(keys: tuple[str, ...]) -> Any:
    return collections.namedtuple("Outputs", keys, rename=True)


def unflatten(tree: Tree, values: Iterator[Any]) -> Any:
    if tree is None:
        return next(values)
    items = [unflatten(child, values) for child in tree["children"]]
    if tree["kind"] == "namedtuple":
        return _namedtuple(tuple(tree["keys"]))(*items)
    if "keys" in tree:
        fields = dict(zip(tree["keys"], items, strict=True)) | dict.fromkeys(tree.get("none", ()))
        return fields if tree["kind"] == "dict" else Fields(fields)
    return items if tree["kind"] == "list" else tuple(items)
