"""Describes how a method's inputs and outputs nest in tuples and dicts, as JSON for the runtime."""

import collections
from typing import Any

from depute.compiler.ir.method import Method


def describe_nesting(method: Method) -> dict[str, Any]:
    args, kwargs = method.in_spec.children()
    return {
        "names": method.names,
        "positional": args.num_children,
        "inputs": [_tree(spec) for spec in (*args.children(), *kwargs.children())],
        "outputs": _tree(method.out_spec),
    }


def _tree(spec: Any) -> Any:
    if spec.is_leaf():
        return None
    tree: dict[str, Any] = {"children": [_tree(child) for child in spec.children()]}
    kind, keys = "object", spec.context
    if spec.type is collections.namedtuple:
        kind, keys = "namedtuple", spec.context._fields
    elif hasattr(spec.type, "__match_args__") and issubclass(spec.type, tuple):
        kind, keys = "namedtuple", spec.type.__match_args__
    elif spec.type in (dict, collections.OrderedDict):
        kind = "dict"
    elif spec.type is collections.defaultdict:
        kind, keys = "dict", spec.context[1]
    elif isinstance(keys, list) and keys and isinstance(keys[0], list):
        # A dataclass's context is [set fields, None fields].
        keys, tree = keys[0], tree | ({"none": keys[1]} if keys[1:] and keys[1] else {})
    named = isinstance(keys, (list, tuple)) and all(isinstance(key, (str, int)) for key in keys)
    if named and len(keys) == spec.num_children:
        return tree | {"kind": kind, "keys": list(keys)}
    return tree | {"kind": "list" if spec.type is list else "tuple"}
