"""Serializing and parsing .pte files, which hold a FlatBuffer and then aligned data segments."""

import dataclasses
import hashlib
import math
import mmap
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from depute.errors import LoadError
from depute.format import flatbuffer, metadata, schema

ALIGNMENT = 128
# Padding at the end of a file, since backends may read this far past their data (DEPUTE_OVERREAD).
_TAIL = 128
# How many bytes of a buffer are sampled to find candidates for deduplication.
_SAMPLE = 256
# The named-data keys of the checksum in a .pte file and in a .ptd file (separately saved weights).
# The checksum is the CRC-32 of all the file's other bytes, as a little-endian uint32.
CHECKSUM_KEY, WEIGHTS_CHECKSUM_KEY = "depute.checksum", "depute.weights_checksum"
_ITEM_SIZES = dict(schema.DTYPES.values())

Chunks = list[bytes | memoryview]


@dataclass
class Pte:
    """A parsed program. `blobs` is indexed from 0, and `constants` and `initial_values` from 1."""

    plans: list[schema.Plan] = field(default_factory=list)
    constants: list[memoryview] = field(default_factory=list)
    initial_values: list[memoryview] = field(default_factory=list)
    blobs: list[memoryview] = field(default_factory=list)
    named_data: dict[str, memoryview] = field(default_factory=dict)


def tensors(plan: schema.Plan) -> Iterator[schema.Tensor]:
    return (value.of for value in plan.values if isinstance(value.of, schema.Tensor))


def instructions(plan: schema.Plan) -> list[Any]:
    return [instruction.of for chain in plan.chains for instruction in chain.instructions]


def byte_size(tensor: schema.Tensor) -> int:
    return math.prod(tensor.sizes) * _ITEM_SIZES.get(tensor.dtype, 1)


def same_bytes(a: memoryview, b: memoryview) -> bool:
    n = 1 << 22  # Comparing in blocks avoids a temporary as large as the weights.
    x, y = np.frombuffer(a, np.uint8), np.frombuffer(b, np.uint8)
    return len(x) == len(y) and all(
        np.array_equal(x[i : i + n], y[i : i + n]) for i in range(0, len(x), n)
    )


def release_pages(data: bytes | memoryview) -> None:
    """If a large view is of a read-only mapped file, take that file's pages out of memory.

    A caller that reads a file one part at a time then keeps only one part resident.
    """
    source = getattr(data, "obj", None)
    is_worthwhile = len(data) >= 1 << 20 and hasattr(mmap, "MADV_DONTNEED")
    if is_worthwhile and isinstance(source, mmap.mmap) and memoryview(source).readonly:
        source.madvise(mmap.MADV_DONTNEED)


def _padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)


class _Segments:
    """The data that follows the FlatBuffer. Identical buffers are stored once."""

    def __init__(self) -> None:
        self.chunks: Chunks = []
        self.size = 0
        self._similar: dict[Any, list[tuple[memoryview, int]]] = defaultdict(list)

    def add(self, data: memoryview) -> schema.Segment:
        sample = np.frombuffer(data, np.uint8)[:: max(1, len(data) // _SAMPLE) | 1].tobytes()
        release_pages(data)
        similar = self._similar[len(data), sample]
        for other, offset in similar:
            if same_bytes(data, other):
                return schema.Segment(offset, len(data))
        similar.append((data, self.size))
        segment = schema.Segment(self.size, len(data))
        self.chunks += [data, _padding(len(data))]
        self.size += len(data) + len(self.chunks[-1])
        return segment

    def add_checksum(self) -> schema.Segment:
        """Reserve the last four bytes for the checksum that `_join` writes. Call this last."""
        self.size += 4
        return schema.Segment(self.size - 4, 4)

    def add_all(self, items: list[memoryview]) -> tuple[schema.Segment, list[int]]:
        """Add the items, and return a segment that spans them all, and their offsets within it."""
        placed = [self.add(item) for item in items]
        start = min((segment.offset for segment in placed), default=0)
        end = max((segment.offset + segment.size for segment in placed), default=0)
        return schema.Segment(start, end - start), [0, *(s.offset - start for s in placed)]


def _sorted(segments: list[schema.Segment]) -> tuple[list[schema.Segment], list[int]]:
    """Sort segments by offset, as the format requires. Also return each segment's new index."""
    unique = sorted({(segment.offset, segment.size) for segment in segments})
    index = {place: i for i, place in enumerate(unique)}
    return [schema.Segment(*p) for p in unique], [index[s.offset, s.size] for s in segments]


def _join(buffer: bytes, header: bytes, data: _Segments) -> Chunks:
    # The extended header is inserted after the file identifier, which shifts only the root offset.
    (root,) = struct.unpack_from("<I", buffer)
    head = struct.pack("<I", root + len(header)) + buffer[4:8] + header + buffer[8:]
    chunks, checksum = [head, _padding(len(head)), *data.chunks, bytes(_TAIL)], 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
        release_pages(chunk)
    return [*chunks[:-1], struct.pack("<I", checksum), chunks[-1]]


def serialize(pte: Pte) -> Chunks:
    """Return the file as chunks. The chunks are views of the weights, so nothing is copied."""
    data = _Segments()
    constant_segment, constants = data.add_all(pte.constants)
    initial_segment, initial_values = data.add_all(pte.initial_values)
    rest = [data.add(item) for item in (*pte.blobs, *pte.named_data.values())]
    segments, index = _sorted([constant_segment, initial_segment, *rest, data.add_checksum()])
    keys = [*pte.named_data, CHECKSUM_KEY]

    def relocated(delegate: schema.Delegate) -> schema.Delegate:
        blob = schema.BlobReference(1, index[2 + delegate.blob.index])
        return dataclasses.replace(delegate, blob=blob)

    program = schema.Program(
        version=0,
        plans=[dataclasses.replace(p, delegates=[*map(relocated, p.delegates)]) for p in pte.plans],
        segments=segments,
        constants=schema.Offsets(index[0], constants),
        mutable_data=[schema.Offsets(index[1], initial_values)] if pte.initial_values else [],
        named_data=list(map(schema.NamedData, keys, index[2 + len(pte.blobs) :])),
    )
    buffer = flatbuffer.encode(program, b"ET12")
    size = len(buffer) + 32
    base = size + len(_padding(size))
    return _join(buffer, struct.pack("<4sIQQQ", b"eh00", 32, size, base, data.size + _TAIL), data)


def serialize_apart(pte: Pte) -> tuple[Chunks, Chunks]:
    """Return a .pte file without weights, and a .ptd file with them. This modifies `pte`."""
    kept = {key: data for key, data in pte.named_data.items() if key.startswith("depute.")}
    moved = {key: data for key, data in pte.named_data.items() if key not in kept}
    layouts: dict[str, schema.TensorLayout] = {}

    def move(tensor: schema.Tensor, key: str, data: memoryview) -> None:
        moved[key] = data
        layouts[key] = schema.TensorLayout(tensor.dtype, tensor.sizes, tensor.dim_order)
        tensor.data, tensor.extra = 0, schema.TensorExtra(name=key, is_external=1)

    for plan in pte.plans:
        for tensor in tensors(plan):
            if tensor.data and not tensor.allocation:
                key = f"constant.{tensor.data}.{tensor.dtype}.{'x'.join(map(str, tensor.sizes))}"
                move(tensor, key, pte.constants[tensor.data - 1])
    # Each plan also references a one-byte external tensor whose name is a digest of all the
    # weights. Loading another model's .ptd file then fails, because that name is missing.
    digest = hashlib.sha256()
    for key, data in moved.items():
        digest.update(f"{key} {len(data)} ".encode())
        digest.update(data)
    for plan in pte.plans:
        seal = schema.Tensor(schema.DTYPES["uint8"][0], 0, [1], [0])
        move(seal, f"weights.{digest.hexdigest()[:32]}", memoryview(b"\0"))
        plan.values.append(schema.Value(seal))

    pool = _Segments()
    segments, index = _sorted([*map(pool.add, moved.values()), pool.add_checksum()])
    keys = [*moved, WEIGHTS_CHECKSUM_KEY]
    named = [schema.NamedWeight(k, i, layouts.get(k)) for k, i in zip(keys, index, strict=True)]
    rest = dataclasses.replace(pte, constants=[], named_data=kept)
    return serialize(rest), _join(*_ptd_tables(segments, named, pool.size + _TAIL), pool)


def _ptd_tables(
    segments: list[schema.Segment], named: list[schema.NamedWeight], data_size: int
) -> tuple[bytes, bytes]:
    buffer = flatbuffer.encode(schema.Weights(0, segments, named), b"FT01")
    size = len(buffer) + 48
    base = size + len(_padding(size))
    return buffer, struct.pack("<4sIQQQQ8x", b"FH01", 40, 48, len(buffer), base, data_size)


def ptd_prefix(segments: list[schema.Segment], named: list[schema.NamedWeight], size: int) -> bytes:
    """Return the bytes that precede the data in a .ptd file with `size` bytes of data."""
    return b"".join(_join(*_ptd_tables(segments, named, size), _Segments())[:2])


def parse(file: memoryview) -> Pte:
    """Parse a file that the runtime has already validated. The result holds views into `file`."""
    try:
        return _parse(file)
    except (ValueError, IndexError, AttributeError, struct.error) as error:
        raise LoadError(f"the file is damaged: {error}. Copy or export it again") from error


def _parse(file: memoryview) -> Pte:
    program = flatbuffer.decode(schema.Program, file)
    if not program.plans:
        raise ValueError("it has no method")
    (base,) = struct.unpack_from("<Q", file, 24) if file[8:12] == b"eh00" else (0,)
    segments = [file[base + s.offset : base + s.offset + s.size] for s in program.segments]
    pte = Pte(program.plans, named_data={n.key: segments[n.segment] for n in program.named_data})
    pte.named_data.pop(CHECKSUM_KEY, None)
    renumbered: dict[tuple[Any, ...], int] = {}
    for plan in program.plans:
        for tensor in tensors(plan):
            if not tensor.data:
                continue
            target, table = pte.constants, program.constants
            if tensor.allocation:
                which = tensor.extra.mutable_segment if tensor.extra else 0
                target, table = pte.initial_values, program.mutable_data[which]
            place = (id(table), tensor.data, byte_size(tensor))
            if place not in renumbered:
                if table and table.offsets:
                    data = segments[table.segment][table.offsets[tensor.data] :]
                else:
                    data = memoryview(program.inline_constants[tensor.data].data)
                target.append(data[: byte_size(tensor)])
                renumbered[place] = len(target)
            tensor.data = renumbered[place]
        for delegate in plan.delegates:
            index, inline = delegate.blob.index, not delegate.blob.in_segment
            blob = memoryview(program.inline_blobs[index].data) if inline else segments[index]
            delegate.blob = schema.BlobReference(1, len(pte.blobs))
            pte.blobs.append(blob)
    return pte


def read_metadata(pte: Pte) -> metadata.Metadata | None:
    data = pte.named_data.get(metadata.KEY)
    try:
        return None if data is None else flatbuffer.decode(metadata.Metadata, data)
    except ValueError as error:
        raise LoadError("the file's metadata is damaged. Copy or export it again") from error


def write_metadata(pte: Pte, methods: list[metadata.Method]) -> None:
    from depute import __version__

    table = metadata.Metadata(f"depute {__version__}", methods)
    pte.named_data[metadata.KEY] = memoryview(flatbuffer.encode(table, metadata.IDENTIFIER))
