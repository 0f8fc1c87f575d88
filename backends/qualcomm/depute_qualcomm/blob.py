"""The blob format, which runtime/blob.cpp also reads.

A blob is "DQNN", the version, the body's CRC-32, and the body: the fields of `Blob` in order.
Numbers are little-endian and 32 bits wide. Text, bytes and lists are preceded by their length.
A blob with shared `weights` has version 2. Any other has version 1, and ends before that field.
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

import onnx

from depute import Program
from depute.format.envelope import Envelope
from depute.plugins import PreprocessResult, blobs
from depute_qualcomm.plugin import BACKEND_ID

_ENVELOPES = {version: Envelope(magic=b"DQNN", version=version) for version in (1, 2)}
# An initializer of at least this many bytes is moved out of its graph, so that it can be shared.
_SMALLEST_SHARED = 4096


@dataclass(frozen=True)
class Port:
    """An input or an output of a graph on the HTP, Qualcomm's NPU."""

    name: str
    # The element type, numbered as in ONNX.
    dtype: int
    shape: list[int]
    # For an index tensor, the size of the dim that it indexes, and otherwise 0. The runtime checks
    # indices against this, since the HTP checks no bounds.
    limit: int = 0
    # The quantization, if any. If the model's own tensor is float, the runtime quantizes or
    # dequantizes it.
    scale: float = 0.0
    zero_point: int = 0


@dataclass(frozen=True)
class Weight:
    """An ONNX initializer whose bytes are stored once for the whole file, as named data `key`."""

    # The serialized TensorProto, without its `raw_data`.
    header: bytes
    key: str
    crc: int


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
    # The initializers that `graph` lacks. `read_partitions` puts them back, and leaves this empty.
    weights: list[Weight] = dataclasses.field(default_factory=list, repr=False)

    def __bytes__(self) -> bytes:
        body = _pack(self)
        return _ENVELOPES[2].seal(body) if self.weights else _ENVELOPES[1].seal(body[:-4])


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
    version = 1 if stored[4:8] == _pack(1) else 2
    body = _ENVELOPES[version].unseal(stored, "a Qualcomm blob")
    blob: Blob = _unpack(Blob, io.BytesIO(body + _pack([]) * (version == 1)))
    return blob


def with_context(blob: Blob, context: bytes, name: str, shared: bool) -> PreprocessResult:
    blob = dataclasses.replace(blob, graph=b"", graph_name=name)
    if not shared:
        return PreprocessResult(bytes(dataclasses.replace(blob, context=context)))
    key = f"qualcomm.{hashlib.sha256(context).hexdigest()}"
    blob = dataclasses.replace(blob, shared_key=key, shared_crc=zlib.crc32(context))
    return PreprocessResult(bytes(blob), {key: context})


def with_shared_weights(blob: Blob) -> PreprocessResult:
    """Move a graph's large initializers to the named data."""
    model, weights, named = onnx.load_from_string(blob.graph), [], {}
    initializers = model.graph.initializer
    for index in reversed(range(len(initializers))):
        if len(data := initializers[index].raw_data) >= _SMALLEST_SHARED:
            initializers[index].ClearField("raw_data")
            named[key := f"qualcomm.{hashlib.sha256(data).hexdigest()}"] = data
            header = initializers.pop(index).SerializeToString()
            weights.append(Weight(header, key, zlib.crc32(data)))
    blob = dataclasses.replace(blob, graph=model.SerializeToString(), weights=weights)
    return PreprocessResult(bytes(blob), named)


def _whole(blob: Blob, named: Any) -> Blob:
    """Put what a partition shares with others back into its blob."""
    if not blob.weights:
        return dataclasses.replace(blob, context=bytes(named.get(blob.shared_key, blob.context)))
    model = onnx.load_from_string(blob.graph)
    for weight in blob.weights:
        model.graph.initializer.append(onnx.TensorProto.FromString(weight.header))
        model.graph.initializer[-1].raw_data = bytes(named[weight.key])
    return dataclasses.replace(blob, graph=model.SerializeToString(), weights=[])


def read_partitions(source: Program | str | os.PathLike[str] | bytes) -> list[Blob]:
    """A file's partitions for the HTP, each with its `soc`, `context` or `graph`, and `drawing`."""
    return [_whole(parse(x.data), x.named_data) for x in blobs(source, [BACKEND_ID])]
