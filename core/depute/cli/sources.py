"""Loads the model that `depute export` is given: a .pt2 file, a Python function or hf:REPO."""

import importlib
import inspect
import itertools
import logging
import re
import runpy
import sys
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from depute._reading import check_order, read_arrays
from depute._torch import pytree, without_noise
from depute.cli import huggingface
from depute.errors import ExportError
from depute.tasks.base import tensors_only
from depute.tasks.registry import load_checkpoint

_log = logging.getLogger("depute")

# Input tensors, each with its name in a .npz file, or "" if it came from a .npy file.
Inputs = list[tuple[str, torch.Tensor]]


@dataclass
class Source:
    model: Any
    args: Any = ()
    kwargs: dict[str, Any] | None = field(default_factory=dict)
    dynamic_shapes: Any = None
    # Whether the example input is a random image that depute generated.
    has_random_pixels: bool = False


def short_name(source: str) -> str:
    if Path(source).is_file():
        return Path(source).stem
    return re.split(r"[:/]", source.rstrip("/"))[-1] or "model"


def _by_name(inputs: Inputs, order: list[str]) -> dict[str, torch.Tensor]:
    """Return the inputs by name in the order of `order`, or {} if any name is not in `order`."""
    given = dict(inputs)
    named = {name: given[name] for name in order if name in given}
    if len(named) == len(inputs):
        return named
    check_order("--input", (name for name, _ in inputs), order)
    return {}


@without_noise()
def load(source: str, input_files: list[str], model: Any = None) -> Source:
    """Load a source. `model` is the transformers model of an hf: source, if already loaded."""
    _log.info("loading %s", source)
    arrays = (item for path in input_files for item in read_arrays(path).items())
    inputs = [(name, torch.from_numpy(np.array(array, order="C"))) for name, array in arrays]
    if source.startswith("hf:"):
        return _from_transformers(model or load_checkpoint(source.removeprefix("hf:")), inputs)
    is_file = Path(source).exists() or ":" not in source
    found = _saved(source) if is_file else _called(*source.rpartition(":")[::2])
    if inputs:
        _replace_tensors(found, inputs)
    return found


def _replace_tensors(source: Source, inputs: Inputs) -> None:
    """Replace the example's tensors. Its other arguments, such as flags and numbers, are kept."""
    order = _argument_names(source.model)
    args = source.args if isinstance(source.args, (tuple, list)) else (source.args,)
    keywords = source.kwargs or {}
    example = dict(zip(order, args, strict=False)) | keywords
    kept = {
        name: value
        for name, value in example.items()
        if not any(isinstance(x, (torch.Tensor, np.ndarray)) for x in pytree.tree_leaves(value))
    }
    named = _by_name(inputs, order)
    if not named and not kept:
        source.args, source.kwargs = tuple(x for _, x in inputs), {}
        return
    free = [name for name in order if kept.get(name) is None]
    if not named and len(inputs) > len(free):
        raise ExportError(f"--input gives {len(inputs)} tensors, but the model takes only {free}")
    given = kept | (named or {name: x for name, (_, x) in zip(free, inputs, strict=False)})
    positional = given.keys() - (kept.keys() & keywords)
    leading = list(itertools.takewhile(positional.__contains__, order))
    source.args, source.kwargs = tuple(map(given.pop, leading)), given


def _from_transformers(model: Any, inputs: Inputs) -> Source:
    if inputs:
        order = _argument_names(model)
        positional = dict(zip(order, (tensor for _, tensor in inputs), strict=False))
        example, shapes = _by_name(inputs, order) or positional, None
    else:
        example, shapes = huggingface.example_inputs(model)
    wrapper = tensors_only(model, example)
    is_random = not inputs and "pixel_values" in example
    return Source(wrapper, tuple(example.values()), {}, shapes, is_random)


def _argument_names(model: Any) -> list[str]:
    if isinstance(model, torch.export.ExportedProgram):
        return list(model.graph_signature.user_inputs)
    return list(inspect.signature(model.forward).parameters) if hasattr(model, "forward") else []


def _saved(path: str) -> Source:
    if not Path(path).is_file():
        raise ExportError(f"there is no file {path}. Give a .pt2 file, MODULE:FUNCTION or hf:REPO")
    remedy = "Save one with torch.export.save(torch.export.export(model, inputs), path)"
    if not zipfile.is_zipfile(path):
        raise ExportError(f"{path} is not a .pt2 file. {remedy}")
    try:
        with open(path, "rb") as file:
            return Source(torch.export.load(file))
    except Exception as error:
        raise ExportError(
            f"{path} holds no ExportedProgram that PyTorch can read. {remedy}"
        ) from error


def _called(module: str, function: str) -> Source:
    is_script = module.endswith(".py")
    sys.path.insert(0, str(Path(module).parent.resolve() if is_script else Path.cwd()))
    try:
        names = runpy.run_path(module) if is_script else vars(importlib.import_module(module))
        if function not in names:
            raise ExportError(f"{module} has no function named {function}")
        result = names[function]()
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"{module}:{function} fails: {type(error).__name__}: {error}") from error
    parts = result if isinstance(result, tuple) else (result,)
    if not 1 <= len(parts) <= 4:
        raise ExportError(
            f"{module}:{function} returned {len(parts)} values, but (model, example_inputs) was "
            "expected, with kwargs and dynamic_shapes after them if need be"
        )
    return Source(*parts)
