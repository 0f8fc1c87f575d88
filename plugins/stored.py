"""Reading a backend's blobs back out of a file, for the vendor's own tools."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from depute.errors import LoadError
from depute.format import pte
from depute.plugins.contract import CompileSpec


@dataclass(frozen=True)
class Blob:
    """One compiled partition. `method` is as the file spells it, so it may be any text."""

    method: str
    data: memoryview
    compile_specs: list[CompileSpec]
    # All that the file holds of it. Weights that were saved apart are not here.
    named_data: Mapping[str, memoryview] = field(default_factory=dict, repr=False, compare=False)


def blobs(source: Any, ids: Collection[str]) -> list[Blob]:
    """The partitions with these backend ids in a Program, a file's bytes, or the file at a path."""
    if isinstance(source, (str, os.PathLike)):
        try:
            source = Path(source).read_bytes()
        except OSError as error:
            raise LoadError(f"cannot read {source}: {error.strerror}") from error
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
