"""Extracts a backend's blobs from a .pte file, for the vendor's own tools."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from depute._files import read_bytes
from depute.errors import LoadError
from depute.format import pte
from depute.plugins.contract import CompileSpec


@dataclass(frozen=True)
class Blob:
    """One compiled partition. `method` comes from the file, so treat it as untrusted text."""

    method: str
    data: memoryview
    compile_specs: list[CompileSpec]
    # All the named data in the file. Weights that were saved in a .ptd file are not included.
    named_data: Mapping[str, memoryview] = field(default_factory=dict, repr=False, compare=False)


def blobs(source: Any, ids: Collection[str]) -> list[Blob]:
    """Return the blobs for these backend `ids` in a Program, bytes or path, or raise LoadError."""
    if isinstance(source, (str, os.PathLike)):
        source = read_bytes(source)
    data = memoryview(getattr(source, "buffer", source))
    if data[4:8] != b"ET12":
        raise LoadError("it is not a .pte file")
    contents = pte.parse(data)
    return [
        Blob(
            plan.name,
            contents.blobs[delegate.blob.index],
            [CompileSpec(spec.key, bytes(spec.value)) for spec in delegate.compile_specs],
            contents.named_data,
        )
        for plan in contents.plans
        for delegate in plan.delegates
        if delegate.id in ids
    ]
