"""Registering kernels for custom operators."""

import contextlib
import os
from collections.abc import Callable, Collection
from typing import Any

from depute import _native, plugins
from depute.errors import BackendError, InputError
from depute.runtime.adapter import native_plugin, python_kernel

# For each kernel that the user has registered, the native plugin that holds it.
_registered: dict[str, Any] = {}


def out_name(op: str) -> str:
    """Return the name of an operator's out-variant kernel: "lib::scale" -> "lib::scale.out"."""
    name, _, overload = op.partition(".")
    return f"{name}.out" if overload in ("", "default") else f"{name}.{overload}_out"


def register_kernel(
    op: Any, function: Callable[..., Any], *, arguments: int | None = None, outputs: int = 1
) -> None:
    """Register a Python `function` as the kernel of a custom operator, for prototyping.

    `op` is a `torch.library` operator. In a process without torch, give its name instead, such as
    "mylib::scale", with the number of its `arguments` and `outputs`, or InputError is raised. The
    function gets all arguments in order, tensors as NumPy arrays, and returns one array or a tuple.
    """
    if not isinstance(op, str):
        from depute._torch import custom_op_schema  # imported here, as running needs no torch

        schema = custom_op_schema(op)
        op = f"{schema.name}.{schema.overload_name}"
        arguments, outputs = len(schema.arguments), len(schema.returns)
    if arguments is None or "::" not in op:
        raise InputError(
            f'got the name "{op}" and arguments={arguments}, but a name such as "mylib::scale" '
            "and the number of its arguments were expected"
        )

    name = out_name(op)
    _registered[name] = _native.python_plugin(
        name, {}, {name: python_kernel(function, arguments, outputs)}, None
    )


def load_kernels(library: str | os.PathLike[str]) -> list[str]:
    """Register the kernels in a shared `library` built on backend.h, and return their names.

    Raises BackendError if the library cannot be loaded.
    """
    plugin = _native.open_library(os.fsencode(os.path.abspath(library)))
    names: list[str] = plugin.kernels()
    _registered.update(dict.fromkeys(names, plugin))
    return names


def extra_kernels() -> set[str]:
    return {*_registered, *(name for p in plugins.installed().values() for name in p.kernels)}


def plugins_with(kernels: Collection[str]) -> list[Any]:
    """Return the plugins that provide these kernels. The runtime reports any that are missing."""
    found = [_registered[name] for name in kernels if name in _registered]
    if len(found) < len(kernels):
        for info in plugins.installed().values():
            if set(info.kernels).intersection(kernels):
                with contextlib.suppress(BackendError):
                    found.append(native_plugin(info))
    return found
