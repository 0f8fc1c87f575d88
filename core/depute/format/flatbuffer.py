"""Reads and writes FlatBuffers whose schema is given as dataclasses, so that no flatc is needed.

A table is a dataclass whose fields are in the schema's order. A field's annotation is a scalar type
(`i8` to `f64`), `bool`, `str`, `bytes`, another table, a `list` of those, `Table | None`, or a
union `A | B | C`, whose members are tagged 1, 2, 3. Members of a union must be distinct classes, so
subclass a table to use it twice. An absent scalar reads as the field's default, or as zero if it
has none, so a default in the dataclass must equal the schema's default.
"""

import dataclasses
import functools
import struct
import types
import typing
from typing import Annotated, Any, TypeVar

import numpy as np

__all__ = [
    "decode", "encode", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64",
]  # fmt: skip

i8 = Annotated[int, "b"]
u8 = Annotated[int, "B"]
i16 = Annotated[int, "h"]
u16 = Annotated[int, "H"]
i32 = Annotated[int, "i"]
u32 = Annotated[int, "I"]
i64 = Annotated[int, "q"]
u64 = Annotated[int, "Q"]
f32 = Annotated[float, "f"]
f64 = Annotated[float, "d"]

T = TypeVar("T")

_BUILDER_NAMES = {
    "?": "Bool", "b": "Int8", "B": "Uint8", "h": "Int16", "H": "Uint16", "i": "Int32",
    "I": "Uint32", "q": "Int64", "Q": "Uint64", "f": "Float32", "d": "Float64",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class _Field:
    name: str
    slot: int
    # A scalar's `struct` code, str, bytes, a table class, [element kind], or a tuple for a union.
    kind: Any
    default: Any


def _kind(annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is bool:
        return "?"
    if origin is Annotated:
        return arguments[1]
    if origin is list:
        return [_kind(arguments[0])]
    if origin in (types.UnionType, typing.Union):
        members = tuple(member for member in arguments if member is not type(None))
        return members if len(members) > 1 else _kind(members[0])
    return annotation


@functools.cache
def _fields(table: type) -> tuple[list[_Field], int]:
    annotations = typing.get_type_hints(table, include_extras=True)
    fields, slot = [], 0
    for field in dataclasses.fields(table):
        kind = _kind(annotations[field.name])
        default = 0 if field.default is dataclasses.MISSING else field.default
        fields.append(_Field(field.name, slot, kind, default))
        slot += 2 if isinstance(kind, tuple) else 1
    return fields, slot


def encode(root: object, identifier: bytes) -> bytes:
    """Serialize `root`, a dataclass instance, with a four-byte file `identifier`."""
    try:
        import flatbuffers
    except ModuleNotFoundError:
        remedy = 'Install it, or depute with its extra "export"'
        raise ModuleNotFoundError(f"writing a file needs flatbuffers. {remedy}") from None

    writer = _Writer(flatbuffers.Builder(1 << 16))
    writer.builder.Finish(writer.table(root), file_identifier=identifier)
    return bytes(writer.builder.Output())


class _Writer:
    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.prepend = {
            code: getattr(builder, f"Prepend{name}") for code, name in _BUILDER_NAMES.items()
        }
        # Equal scalar vectors, such as repeated shapes, are written once and shared.
        self.vectors: dict[tuple[str, bytes], int] = {}

    def table(self, table: Any) -> int:
        kind: type = type(table)
        fields, slots = _fields(kind)
        scalars, offsets = [], []
        for field in fields:
            value = getattr(table, field.name)
            if isinstance(field.kind, str):
                # Always write floats, because -0.0 equals the default 0 and would be lost.
                if value != field.default or field.kind in "fd":
                    scalars.append((field.slot, field.kind, value))
            elif value is None:
                continue
            elif isinstance(field.kind, tuple):
                scalars.append((field.slot, "B", field.kind.index(type(value)) + 1))
                offsets.append((field.slot + 1, self.table(value)))
            else:
                offsets.append((field.slot, self.child(field.kind, value)))
        builder = self.builder
        builder.StartObject(slots)
        for slot, offset in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, code, value in scalars:
            self.prepend[code](value)
            builder.Slot(slot)
        return int(builder.EndObject())

    def child(self, kind: Any, value: Any) -> int:
        builder = self.builder
        if kind is str:
            return int(builder.CreateSharedString(value))
        if kind is bytes:
            return int(builder.CreateByteVector(bytes(value)))
        if not isinstance(kind, list):
            return self.table(value)
        if isinstance(kind[0], str):
            packed = struct.pack(f"<{len(value)}{kind[0]}", *value)
            if (kind[0], packed) not in self.vectors:
                items = np.frombuffer(packed, f"<{kind[0]}")
                self.vectors[kind[0], packed] = builder.CreateNumpyVector(items)
            return self.vectors[kind[0], packed]
        children = [self.child(kind[0], item) for item in value]
        builder.StartVector(4, len(children), 4)
        for offset in reversed(children):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())


def decode(table: type[T], buffer: bytes | memoryview) -> T:
    """Parse `buffer` into an instance of the dataclass `table`. Raises ValueError if damaged."""
    reader = _Reader(memoryview(buffer))
    try:
        return typing.cast(T, reader.child(table, reader.follow(0)))
    except (struct.error, IndexError, RecursionError) as error:
        raise ValueError("an offset or a tag in the FlatBuffer is out of range") from error


class _Reader:
    # Many offsets may point at one object, so a small buffer could decode to an enormous tree.
    # Decoding fails once it has produced this many times the buffer's size.
    _MAX_EXPANSION = 64

    def __init__(self, buffer: memoryview) -> None:
        self.buffer = buffer
        self.budget = self._MAX_EXPANSION * len(buffer)

    def scalar(self, code: str, at: int) -> Any:
        if at < 0:
            raise IndexError(at)
        return struct.unpack_from("<" + code, self.buffer, at)[0]

    def follow(self, at: int) -> int:
        return at + int(self.scalar("I", at))

    def spend(self, size: int) -> None:
        self.budget -= size
        if self.budget < 0:
            raise IndexError(size)

    def child(self, kind: Any, at: int) -> Any:
        if dataclasses.is_dataclass(kind):
            return self.table(kind, at)
        count = self.scalar("I", at)
        self.spend(count)
        if kind in (str, bytes):
            data = self.scalar(f"{count}s", at + 4)
            return data.decode(errors="replace") if kind is str else data
        if isinstance(kind[0], str):
            return list(struct.unpack_from(f"<{count}{kind[0]}", self.buffer, at + 4))
        return [self.child(kind[0], self.follow(at + 4 + 4 * i)) for i in range(count)]

    def table(self, table: Any, at: int) -> Any:
        self.spend(self._MAX_EXPANSION)
        vtable = at - self.scalar("i", at)
        slots = (self.scalar("H", vtable) - 4) // 2
        places = struct.unpack_from(f"<{slots}H", self.buffer, vtable + 4)
        values = {}
        for field in _fields(table)[0]:
            kind, slot = field.kind, field.slot
            if isinstance(kind, tuple):
                tag = self.scalar("B", at + places[slot]) if slot < slots and places[slot] else 0
                kind, slot = (kind[tag - 1], slot + 1) if tag else (None, slots)
            if slot >= slots or not places[slot]:
                values[field.name] = _absent(field)
            elif isinstance(kind, str):
                values[field.name] = self.scalar(kind, at + places[slot])
            else:
                values[field.name] = self.child(kind, self.follow(at + places[slot]))
        return table(**values)


def _absent(field: _Field) -> Any:
    if isinstance(field.kind, str):
        return bool(field.default) if field.kind == "?" else field.default
    if field.default is None:
        return None
    if isinstance(field.kind, list):
        return []
    return field.kind() if field.kind in (str, bytes) else None
