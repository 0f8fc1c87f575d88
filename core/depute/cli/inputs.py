"""Converts command-line arguments (files and literals) to a method's inputs."""

import argparse
import ast
import importlib.util
import sys
from pathlib import Path
from typing import Any

from depute import _reading
from depute.errors import InputError


def add_image_arguments(parser: Any) -> None:
    for name in ("mean", "std"):
        parser.add_argument(
            f"--image-{name}",
            type=float,
            nargs=3,
            metavar=("R", "G", "B"),
            help=f"the {name} for normalizing pixels in [0, 1]. Default: ImageNet's",
        )


def image_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, f"image_{name}") for name in ("mean", "std")}
    return {name: value for name, value in given.items() if value}


def read_inputs(words: list[str], expected: list[Any], **settings: Any) -> list[Any]:
    """Read the inputs that the command-line `words` name. With no words, use tensors of ones.

    `settings` may hold the `mean` and `std` with which images are normalized.
    """
    if not words:
        return [_ones(meta) for meta in expected]
    inputs: list[Any] = []
    for word in words:
        meta = expected[len(inputs)] if len(inputs) < len(expected) else None
        if meta and meta.shape is None:
            inputs.append(word if isinstance(meta.value, str) else _literal(word))
        elif _is_image(word):
            inputs.append(meta and _image(word, meta, settings))
        else:
            inputs += _arrays(word, [meta.name for meta in expected], len(inputs))
    return inputs


def _is_image(path: str) -> bool:
    """Whether a file is an image. NumPy files are ruled out first, so they do not need Pillow."""
    if _reading.holds_arrays(path):
        return False
    if Path(path).suffix.lower() in (".npy", ".npz") and not importlib.util.find_spec("PIL"):
        return False
    return _reading.is_image(path)


def _arrays(path: str, all_names: list[str], start: int) -> list[Any]:
    arrays = _reading.read_arrays(path)
    names = all_names[start:][: len(arrays)]
    for order in (names, [f"arr_{index}" for index in range(len(arrays))]):
        if len(order) == len(arrays) and set(order) == set(arrays):
            return [arrays[name] for name in order]
    alone = len(arrays) == 1 and not any(name and name in arrays for name in all_names)
    if alone or not any(names):
        return list(arrays.values())
    raise InputError(
        f"{path} holds {list(arrays)}, but the inputs are named {names}. Save them under those "
        "names, or in order with no names"
    )


def _image(path: str, meta: Any, settings: dict[str, Any]) -> Any:
    sizes = [range(max(a, 1), b + 1) for a, b in zip(meta.min_shape, meta.shape, strict=True)][-3:]
    axis = next((i for i in (0, 2) if len(sizes) == 3 and meta.shape[i - 3] in (1, 3)), None)
    if axis is None or not all(sizes) or not (meta.dtype == "uint8" or "float" in meta.dtype):
        raise InputError(
            f"{path} is an image, but the input {meta.name} is {meta}, not floats or uint8 with 1 "
            "or 3 channels before or after a height and a width. Give it as a .npy file"
        )
    pixels = _reading.read_image(path, sizes.pop(axis)[-1], *sizes)
    if meta.dtype != "uint8":
        if not settings:
            print(f"{path} is normalized as for ImageNet; see --image-mean", file=sys.stderr)
        usual = {"mean": _reading.IMAGENET_MEAN, "std": _reading.IMAGENET_STD}
        pixels = _reading.normalized(pixels, **usual | settings).astype(_dtype(meta))
    pixels = pixels if axis else pixels.transpose(2, 0, 1)
    return pixels[(None,) * (len(meta.shape) - 3)]


def _dtype(meta: Any) -> Any:
    return "float32" if meta.dtype == "bfloat16" else meta.dtype


def _ones(meta: Any) -> Any:
    import numpy as np

    if meta.shape is not None:
        return np.ones(meta.shape, _dtype(meta))
    if meta.value is ...:
        raise InputError(f'the integer input "{meta.name}" needs a value. Give every input')
    return meta.value


def _literal(word: str) -> Any:
    try:
        return ast.literal_eval(word)
    except (ValueError, SyntaxError, TypeError):
        raise InputError(f"got {word!r} for an input that is a number") from None
