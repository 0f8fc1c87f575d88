"""The two kinds of blob: TOSA, and Vela's output as ExecuTorch's Ethos-U runtime reads it."""

import hashlib
import struct
import zlib
from collections.abc import Mapping
from typing import Any

from depute import LoadError

# It follows the FlatBuffer, where TOSA's readers do not look: a version, a CRC-32 and a mark.
_TRAILER = struct.Struct("<II8s")
_VERSION, _MARK = 1, b"depute.T"

_BLOCK = struct.Struct("<16sI12x")
# Six sizes, the bytes of an element, an offset, and the region that the offset is in.
_PORT = struct.Struct("<9i")
# After the weights, where neither the NPU nor ExecuTorch looks: a mark with a version, the fast
# memory needed, and a digest of the TOSA, so that no two graphs share a blob and so its key.
_TAIL = struct.Struct("<4sI8s")
_FIRST, _LAST = b"vela_bin_stream", b"vela_end_stream"


def seal(tosa: bytes) -> bytes:
    return tosa + _TRAILER.pack(_VERSION, zlib.crc32(tosa), _MARK)


def unseal(blob: bytes) -> bytes:
    tosa, trailer = blob[: -_TRAILER.size], blob[-_TRAILER.size :]
    if not tosa or not trailer.endswith(_MARK):
        raise LoadError("the blob is not TOSA that depute wrote, or is cut short")
    version, checksum, _ = _TRAILER.unpack(trailer)
    if version != _VERSION:
        raise LoadError(f"the TOSA blob has version {version}; this depute-arm reads {_VERSION}")
    if checksum != zlib.crc32(tosa):
        raise LoadError("the TOSA blob is damaged: its checksum is wrong")
    return tosa


def ethos_u_blob(compiled: Mapping[str, Any], tosa: bytes) -> bytes:
    """`compiled` holds the arrays of Vela's raw output."""

    def ports(kind: str) -> bytes:
        columns = (compiled[f"{kind}_{key}"] for key in ("shape", "elem_size", "offset", "region"))
        rows = [_PORT.pack(*shape, *rest) for shape, *rest in zip(*columns, strict=True)]
        return struct.pack("<i", len(rows)) + b"".join(rows)

    tail = _TAIL.pack(b"dpU1", compiled["scratch_fast_size"], hashlib.sha256(tosa).digest())
    blocks = {
        _FIRST: b"",
        b"cmd_data": compiled["cmd_data"].tobytes(),
        b"weight_data": compiled["weight_data"].tobytes() + tail,
        b"scratch_size": struct.pack("<I", compiled["scratch_size"]),
        b"inputs": ports("input"),
        b"outputs": ports("output"),
        _LAST: b"",
    }
    return b"".join(
        _BLOCK.pack(name, len(data)) + data + bytes(-len(data) % 16)
        for name, data in blocks.items()
    )


def is_for_ethos_u(blob: bytes) -> bool:
    return blob.startswith(_FIRST)


def host_copy_key(blob: bytes) -> str:
    """The named data that holds the TOSA behind an Ethos-U blob. A damaged blob has none."""
    return f"arm.tosa.{hashlib.sha256(blob).hexdigest()[:32]}"
