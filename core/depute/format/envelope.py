"""Wraps a backend's compiled blob with a magic number, a version and a checksum."""

import io
import zlib
from dataclasses import dataclass

from depute.errors import LoadError

__all__ = ["Envelope"]


@dataclass(frozen=True)
class Envelope:
    """The header and trailer fields that let a runtime reject a damaged or incompatible blob.

    `layout` lists the fields in order: "body", "checksum", and any of "magic", "version", "size".
    Numbers are little-endian uint32. The size and the checksum, a CRC-32, are those of the body.
    """

    layout: str = "magic version checksum body"
    magic: bytes = b""
    version: int = 1

    def seal(self, body: bytes) -> bytes:
        """Return the blob for a body."""
        numbers = {"version": self.version, "size": len(body), "checksum": zlib.crc32(body)}
        fields = {name: number.to_bytes(4, "little") for name, number in numbers.items()}
        fields |= {"magic": self.magic, "body": body}
        return b"".join(fields[name] for name in self.layout.split())

    def unseal(self, blob: bytes | memoryview, what: str = "the blob") -> bytes:
        """Return a blob's body, or raise LoadError. `what` names the blob in the message."""
        sizes = {"magic": len(self.magic), "body": len(blob) - len(self.seal(b""))}
        stream = io.BytesIO(blob)
        fields = {name: stream.read(sizes.get(name, 4)) for name in self.layout.split()}
        if sizes["body"] <= 0 or fields.get("magic", self.magic) != self.magic:
            raise LoadError(f"{what} is cut short, or another backend wrote it")
        version = int.from_bytes(fields.get("version", b""), "little")
        if "version" in fields and version != self.version:
            raise LoadError(f"{what} has version {version}; this release reads {self.version}")
        if self.seal(fields["body"]) != stream.getvalue():
            raise LoadError(f"{what} is damaged: its checksum is wrong")
        return fields["body"]
