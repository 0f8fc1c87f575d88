"""The blob, which runtime/blob.cpp also reads.

It is "DQNN", the version, and the CRC-32 of the rest: the fields of `Blob` in order. Numbers are
little-endian and 32 bits wide. Text, bytes and lists follow their length.
"""

import dataclasses
import hashlib
import io
import os
import struct
import typing
import zlib
from dataclasses import dataclass
from typing import Any

from depute import LoadError, Program
from depute.plugins import PreprocessResult, blobs
from depute_qualcomm.plugin import BACKEND_ID

_START = b"DQNN" + struct.pack("<I", 1)


@dataclass(frozen=True)
class Port:
    """An input or an output, as the HTP has it."""

    name: str
    # Numbered as in ONNX.
    dtype: int
    shape: list[int]
    # For indices: the size of what they index, which the HTP does not check. Otherwise 0.
    limit: int = 0
    # For quantized integers. If the file has floats here, the runtime converts them.
    scale: float = 0.0
    zero_point: int = 0


@dataclass(frozen=True, kw_only=True)
class Blob:
    """One partition. It has a `context` binary or else a `graph` in ONNX."""

    soc: str
    soc_model: int
    inputs: list[Port]
    outputs: list[Port]
    graph: bytes = dataclasses.field(default=b"", repr=False)
    context: bytes = dataclasses.field(default=b"", repr=False)
    # Which of the context binary's graphs to run, and how many it has.
    graph_name: str = ""
    graph_count: int = 1
    # For a context binary that partitions share: its key in the named data, and its CRC-32.
    shared_key: str = ""
    shared_crc: int = 0
    # The QNN graph in Graphviz's language, if it was asked for.
    drawing: str = dataclasses.field(default="", repr=False)

    def __bytes__(self) -> bytes:
        body = _pack(self)
        return _START + _pack(zlib.crc32(body)) + body


def _pack(value: Any) -> bytes:
    if isinstance(value, (int, float)):
        return struct.pack("<I" if isinstance(value, int) else "<f", value)
    if isinstance(value, str):
        return _pack(value.encode())
    if isinstance(value, bytes):
        return _pack(len(value)) + value
    if isinstance(value, list):
        return b"".join(map(_pack, [len(value), *value]))
    return b"".join(map(_pack, vars(value).values()))


def _unpack(kind: Any, stream: io.BytesIO) -> Any:
    if dataclasses.is_dataclass(kind):
        values = {field.name: _unpack(field.type, stream) for field in dataclasses.fields(kind)}
        return typing.cast(Any, kind)(**values)
    (number,) = struct.unpack("<f" if kind is float else "<I", stream.read(4))
    if typing.get_origin(kind) is list:
        return [_unpack(typing.get_args(kind)[0], stream) for _ in range(number)]
    if kind in (int, float):
        return number
    return stream.read(number).decode() if kind is str else stream.read(number)


def parse(stored: Any) -> Blob:
    if stored[:12] != _START + _pack(zlib.crc32(stored[12:])):
        raise LoadError("a Qualcomm blob is damaged, or from a later release")
    blob: Blob = _unpack(Blob, io.BytesIO(stored[12:]))
    return blob


def with_context(blob: Blob, context: bytes, name: str, shared: bool) -> PreprocessResult:
    blob = dataclasses.replace(blob, graph=b"", graph_name=name)
    if not shared:
        return PreprocessResult(bytes(dataclasses.replace(blob, context=context)))
    key = f"qualcomm.{hashlib.sha256(context).hexdigest()}"
    blob = dataclasses.replace(blob, shared_key=key, shared_crc=zlib.crc32(context))
    return PreprocessResult(bytes(blob), {key: context})


def read_partitions(source: Program | str | os.PathLike[str] | bytes) -> list[Blob]:
    """A file's partitions for the HTP, each with its `soc`, `context` or `graph`, and `drawing`."""
    found = [(parse(stored.data), stored.named_data) for stored in blobs(source, [BACKEND_ID])]
    return [
        dataclasses.replace(blob, context=bytes(named.get(blob.shared_key, blob.context)))
        for blob, named in found
    ]
