"""Debug information: the lowered graph, and where its nodes came from. Running needs none."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field

from depute.errors import LoadError

KEY = "depute.debug"
# In a stripped file: the digest of the information that was taken out.
DIGEST_KEY = "depute.debug_digest"
IDENTIFIER = b"DD01"
_LARGEST = 1 << 28


@dataclass
class Node:
    """An op of the lowered graph. Sizes and FLOPs are those of the largest inputs."""

    op: str
    module: str
    source: str
    # The pieces of a decomposed op share its debug handle.
    handle: int
    # The instruction that runs it, or -1 for a view that needs none.
    instruction: int
    # "" for the portable kernels, and then `reason` says why.
    backend: str
    reason: str
    type: str
    flops: int
    # The bytes that it reads, other than from `inputs`, and the bytes that it writes.
    reads: int
    writes: int
    inputs: list[int]
    # The ops that were folded into it, and so have no node.
    folded: list[str]


@dataclass
class Method:
    nodes: list[Node] = field(default_factory=list)
    # Each is an instruction, a handle in its backend's events, and then the nodes behind that.
    events: list[list[int]] = field(default_factory=list)
    # Each is an offset, a size, the first and last instruction that need it, and a node or -1.
    memory: list[list[int]] = field(default_factory=list)


def encode(methods: dict[str, Method]) -> bytes:
    """The identifier, then compressed JSON, in which a node is the list of its fields."""
    plain = {
        name: [[list(vars(node).values()) for node in m.nodes], m.events, m.memory]
        for name, m in methods.items()
    }
    return IDENTIFIER + zlib.compress(json.dumps(plain, separators=(",", ":")).encode())


def decode(data: bytes | memoryview) -> dict[str, Method]:
    if bytes(data[:4]) != IDENTIFIER:
        raise LoadError("the debug information is not depute's, or is from a newer release")
    try:
        # A graph shrinks about ten times, but made-up data can shrink a thousand.
        most = min(_LARGEST, (8 << 20) + 100 * len(data))
        plain = json.loads(zlib.decompressobj().decompress(data[4:], most))
        return {name: _checked(*parts) for name, parts in plain.items()}
    except (zlib.error, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise LoadError("the debug information is damaged. Copy or export it again") from error


def _checked(nodes: list[list[object]], events: list[list[int]], memory: list[list[int]]) -> Method:
    kinds = [getattr(kind, "__origin__", kind) for kind in Node.__annotations__.values()]
    method = Method([Node(*values) for values in nodes], events, memory)  # type: ignore[arg-type]
    indices = [i for node in method.nodes for i in node.inputs]
    indices += [i for _, _, *behind in events for i in behind]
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
