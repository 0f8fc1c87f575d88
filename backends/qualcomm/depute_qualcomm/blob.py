"""The blob format, which runtime/blob.cpp also reads.

A blob is "DQNN", the version, the body's CRC-32, and the body: the fields of `Blob` in order.
Numbers are little-endian and 32 bits wide. Text, bytes and lists are preceded by their length.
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

from depute import Program
from depute.format.envelope import Envelope
from depute.plugins import PreprocessResult, blobs
from depute_qualcomm.plugin import BACKEND_ID

_ENVELOPE = Envelope(magic=b"DQNN")


@dataclass(frozen=True)
class Port:
    """An input or an output of a graph on the HTP, Qualcomm's NPU."""

    name: str
    # The element type, numbered as in ONNX.
    dtype: int
    shape: list[int]
    # For an index tensor, the size that it indexes, since the HTP checks no bounds. Otherwise 0.
    limit: int = 0
    # The quantization, if any. Where the model has floats instead, the runtime converts them.
    scale: float = 0.0
    zero_point: int = 0


@dataclass(frozen=True, kw_only=True)
class Blob:
    """One partition, with either a compiled `context` binary or an ONNX `graph`."""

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
    # The QNN graph in Graphviz's DOT language, if the partitioner had `draw=True`.
    drawing: str = dataclasses.field(default="", repr=False)

    def __bytes__(self) -> bytes:
        return _ENVELOPE.seal(_pack(self))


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
    blob: Blob = _unpack(Blob, io.BytesIO(_ENVELOPE.unseal(stored, "a Qualcomm blob")))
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
