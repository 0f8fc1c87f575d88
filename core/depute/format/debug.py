"""Debug information: the lowered graph with its source locations. Only developer tools read it."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field

from depute.errors import LoadError

KEY = "depute.debug"
# A stripped file keeps a digest of its debug information, to recognize the matching .debug file.
DIGEST_KEY = "depute.debug_digest"
IDENTIFIER = b"DD01"
_MAX_DECOMPRESSED_BYTES = 1 << 28


@dataclass
class Node:
    """An op of the lowered graph. Sizes and FLOPs are for inputs at their upper bounds."""

    op: str
    module: str
    source: str
    # The debug handle. All the ops of a decomposition share the original op's handle.
    handle: int
    # The index of the instruction that runs the op, or -1 for a view that needs no instruction.
    instruction: int
    # The backend's name, or "" if one of the runtime's built-in kernels runs the op.
    backend: str
    # Why no backend took the op. It is "" for an op on a backend or on a tuned built-in kernel.
    reason: str
    type: str  # The first result's dtype and shape, such as "float32[1, 8]".
    flops: int
    # `reads` is the bytes read from weights and from the method's inputs, but not from other nodes'
    # results. `writes` is the bytes written.
    reads: int
    writes: int
    # The indices of the nodes whose results the op reads.
    inputs: list[int]
    # The names of ops that were folded into this op, and so have no node of their own.
    folded: list[str]


@dataclass
class Method:
    nodes: list[Node] = field(default_factory=list)
    # Rows of [instruction, handle in a backend's profiling event, *nodes that the event covers].
    events: list[list[int]] = field(default_factory=list)
    # The memory plan: rows of [offset, size, first instruction, last instruction, node or -1].
    memory: list[list[int]] = field(default_factory=list)


def encode(methods: dict[str, Method]) -> bytes:
    """Return IDENTIFIER followed by compressed JSON, in which a node is a list of its fields."""
    plain = {
        name: [[list(vars(node).values()) for node in m.nodes], m.events, m.memory]
        for name, m in methods.items()
    }
    return IDENTIFIER + zlib.compress(json.dumps(plain, separators=(",", ":")).encode())


def decode(data: bytes | memoryview) -> dict[str, Method]:
    if bytes(data[:4]) != IDENTIFIER:
        raise LoadError("the debug information is not depute's, or is from a newer release")
    try:
        # Refuse decompression bombs. Real graphs compress about 10:1, and crafted data 1000:1.
        limit = min(_MAX_DECOMPRESSED_BYTES, (8 << 20) + 100 * len(data))
        plain = json.loads(zlib.decompressobj().decompress(data[4:], limit))
        return {name: _checked(*parts) for name, parts in plain.items()}
    except (zlib.error, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise LoadError("the debug information is damaged. Copy or export it again") from error


def _checked(nodes: list[list[object]], events: list[list[int]], memory: list[list[int]]) -> Method:
    kinds = [getattr(kind, "__origin__", kind) for kind in Node.__annotations__.values()]
    method = Method([Node(*values) for values in nodes], events, memory)  # type: ignore[arg-type]
    indices = [i for node in method.nodes for i in node.inputs]
    indices += [i for _, _, *covered in events for i in covered]
    indices += [node for _, _, _, _, node in memory if node != -1]
    if (
        any(list(map(type, values)) != kinds for values in nodes)
        or any(type(name) is not str for node in method.nodes for name in node.folded)
        or any(type(number) is not int for row in (*events, *memory, indices) for number in row)
        or any(
            abs(x) >> 256 for node in method.nodes for x in (node.flops, node.reads, node.writes)
        )
        or not all(0 <= index < len(nodes) for index in indices)
    ):
        raise ValueError
    return method


def digest(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()[:16]
