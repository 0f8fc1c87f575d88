"""The two formats of a compiled partition (a blob).

One is a TOSA graph with a checksum. The other is the output of Vela, Arm's compiler for the Ethos-U
NPU, in the layout that ExecuTorch uses.
"""

import hashlib
import struct
from collections.abc import Mapping
from typing import Any

from depute.format.envelope import Envelope

# The version, checksum and magic come after the FlatBuffer, where other TOSA readers ignore them.
TOSA = Envelope("body version checksum magic", b"depute.T")

_BLOCK = struct.Struct("<16sI12x")
# Describes one input or output: six dim sizes, the element size, its offset, and the memory region
# that the offset is in.
_PORT = struct.Struct("<9i")
# A record appended to the weights, where the NPU and ExecuTorch ignore it. It has a versioned
# magic, the size of the fast (SRAM) scratch memory, and a digest of the TOSA graph. The digest
# gives each graph a distinct `host_copy_key`.
_TAIL = struct.Struct("<4sI8s")
# A record just before `_TAIL`. It has a magic, and the AXI bus port through which the NPU reaches
# each of the weights, the scratch memory and the fast scratch memory.
_AXI_PORTS = struct.Struct("<4s3B9x")
_FIRST, _LAST = b"vela_bin_stream", b"vela_end_stream"


def ethos_u_blob(compiled: Mapping[str, Any], tosa: bytes) -> bytes:
    """Write the blob. `compiled` has the raw output of Vela, Arm's compiler, plus `axi_ports`."""

    def ports(kind: str) -> bytes:
        columns = (compiled[f"{kind}_{key}"] for key in ("shape", "elem_size", "offset", "region"))
        rows = [_PORT.pack(*shape, *rest) for shape, *rest in zip(*columns, strict=True)]
        return struct.pack("<i", len(rows)) + b"".join(rows)

    tail = _AXI_PORTS.pack(b"dpP1", *compiled["axi_ports"])
    tail += _TAIL.pack(b"dpU1", compiled["scratch_fast_size"], hashlib.sha256(tosa).digest())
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
    """Return the key under which the file keeps an Ethos-U blob's TOSA graph, to run on a host.

    The key is a hash of the blob, so no graph is found for a damaged blob.
    """
    return f"arm.tosa.{hashlib.sha256(blob).hexdigest()[:32]}"
