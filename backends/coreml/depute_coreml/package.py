"""Writes and reads the blob for a Core ML partition.

The blob holds an .mlpackage, the order of its inputs and outputs, and its mutable state.
"""

import functools
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from depute import BackendError, LoadError
from depute_coreml import archive
from depute_coreml.plugin import MISSING

_PACKAGE, _METADATA, _STATE = "model.mlpackage/", "metadata.json", "depute/state.json"
_AUTHOR = "com.apple.CoreML"
_MODEL, _WEIGHTS = f"Data/{_AUTHOR}/model.mlmodel", f"Data/{_AUTHOR}/weights/weight.bin"
_OURS = "depute_"
_STATE_VERSION = 1


def write(spec: Any, weights: bytes | None, states: Mapping[str, tuple[str, np.ndarray]]) -> bytes:
    """Return a blob. `states` maps each Core ML state to a buffer's name and initial value."""
    files = {
        _PACKAGE + "Manifest.json": _manifest(weights is not None),
        _PACKAGE + _MODEL: spec.SerializeToString(deterministic=True),
    }
    if weights is not None:
        files[_PACKAGE + _WEIGHTS] = weights
    if states:
        buffers = {state: buffer for state, (buffer, _) in states.items()}
        files[_STATE] = json.dumps({"version": _STATE_VERSION, "buffers": buffers}).encode()
        files |= {
            f"depute/{s}": x.astype("<f2").tobytes() for s, (_, x) in states.items() if x.any()
        }
    metadata = {
        "inputNames": [feature.name for feature in spec.description.input],
        "outputNames": [feature.name for feature in spec.description.output],
        # ExecuTorch keys its cache of compiled models by this.
        "identifier": _OURS + _digest(files),
    }
    return archive.pack(files | {_METADATA: json.dumps(metadata).encode()})


def _manifest(has_weights: bool) -> bytes:
    """Write the manifest with fixed identifiers. coremltools would choose random ones."""
    items = {"model.mlmodel": "CoreML Model Specification"}
    items |= {"weights": "CoreML Model Weights"} if has_weights else {}
    entries = {
        str(uuid.uuid5(uuid.NAMESPACE_OID, name)).upper(): {
            "author": _AUTHOR,
            "description": description,
            "name": name,
            "path": f"{_AUTHOR}/{name}",
        }
        for name, description in items.items()
    }
    manifest = {"fileFormatVersion": "1.0.0", "itemInfoEntries": entries}
    return json.dumps(manifest | {"rootModelIdentifier": next(iter(entries))}, indent=4).encode()


def _digest(files: archive.Files) -> str:
    digest = hashlib.sha256()
    for path in sorted(files.keys() - {_METADATA}):
        digest.update(f"{path}\0{len(files[path])}\0".encode())
        digest.update(files[path])
    return digest.hexdigest()[:32]


@functools.cache
def _model_class() -> Any:
    """Load Apple's protobuf schema alone, since importing coremltools would import torch."""
    found = importlib.util.find_spec("coremltools")
    if not found or not found.origin:
        raise BackendError(MISSING)
    spec = importlib.machinery.ModuleSpec(f"{__name__}_proto", None, is_package=True)
    spec.submodule_search_locations = [os.path.join(os.path.dirname(found.origin), "proto")]
    sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    return importlib.import_module(f"{spec.name}.Model_pb2").Model


class Package:
    """A blob, parsed and checked. ExecuTorch's exporter may have written it."""

    def __init__(self, blob: bytes | memoryview) -> None:
        self._files = files = archive.unpack(blob)
        self.spec = _model_class()()
        self.digest = _digest(files)
        self.weights = files.get(_PACKAGE + _WEIGHTS, memoryview(b""))
        try:
            metadata = json.loads(bytes(files[_METADATA]))
            identifier = metadata["identifier"]
            if identifier.startswith(_OURS) and identifier != _OURS + self.digest:
                raise ValueError("its files do not match their checksum")
            self.spec.ParseFromString(files[_PACKAGE + _MODEL])
            description = self.spec.description
            self.inputs = _ordered(description.input, metadata["inputNames"])
            self.outputs = _ordered(description.output, metadata["outputNames"])
            self.states = {x.name: x.type.stateType.arrayType for x in description.state}
            state = json.loads(bytes(files[_STATE])) if _STATE in files else None
            if state and state["version"] != _STATE_VERSION:
                raise ValueError(f"its state has version {state['version']}; upgrade depute-coreml")
            # Maps each Core ML state to the name of the PyTorch buffer that it holds.
            self.buffers: dict[str, str] = state["buffers"] if state else {}
        except Exception as error:
            raise LoadError(f"the Core ML package cannot be read: {error!r}") from error

    def initial(self, state: str) -> np.ndarray:
        shape, saved = self.states[state].shape, self._files.get(f"depute/{state}")
        return np.frombuffer(saved, "<f2").reshape(shape) if saved else np.zeros(shape, np.float16)

    def save(self, path: Path) -> None:
        """Write the .mlpackage, which must not exist."""
        inside = [p for p in self._files if p.startswith(_PACKAGE)]
        archive.write({p.removeprefix(_PACKAGE): self._files[p] for p in inside}, path)


def _ordered(features: Any, names: list[str]) -> dict[str, Any]:
    arrays = {feature.name: feature.type.multiArrayType for feature in features}
    if sorted(names) != sorted(arrays):
        raise ValueError(f"its metadata names {names}, but its model {list(arrays)}")
    return {name: arrays[name] for name in names}
