"""Extracts and inspects the Core ML models inside a .pte file."""

import os
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from depute import BackendError, InputError, plugins
from depute_coreml import plugin
from depute_coreml.package import Package
from depute_coreml.placements import placements
from depute_coreml.runtime import compute_units_of


class Placement(NamedTuple):
    """The compute unit on which Core ML runs one op of a method."""

    method: str
    # `name` is the graph node's name with a numeric suffix, and `op` is the Core ML op's type.
    name: str
    op: str
    # "cpu", "gpu" or "neural_engine".
    unit: str


def _blobs(source: Any) -> list[plugins.Blob]:
    if not (found := plugins.blobs(source, (plugin.EXECUTORCH_ID, plugin.DEPUTE_ID))):
        raise InputError('the file has no Core ML partition. Export with partitioners=["coreml"]')
    return found


def extract(source: Any, folder: str | os.PathLike[str]) -> list[Path]:
    """Write each Core ML partition to `folder` as METHOD_N.mlpackage, and return the paths.

    `source` is a Program, a path or a file's bytes. Existing packages of those names are replaced.
    """
    paths = []
    for index, blob in enumerate(_blobs(source)):
        package, method = Package(blob.data), re.sub(r"\W", "_", blob.method)
        paths.append(path := Path(folder, f"{method}_{index}.mlpackage"))
        try:
            if path.exists():
                shutil.rmtree(path)  # rmtree refuses to follow a symbolic link.
            package.save(path)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error}") from error
    return paths


def compute_plan(source: Any, *, cache: str | None = None) -> list[Placement]:
    """Ask Core ML which unit of this Mac runs each op. It needs macOS 14.4."""
    if not plugin.has_core_ml():
        raise BackendError("only Core ML knows where it runs an op, so compute_plan needs a Mac")
    return [
        Placement(blob.method, *row)
        for blob in _blobs(source)
        for row in placements(Package(blob.data), compute_units_of(blob.compile_specs), cache)
    ]
