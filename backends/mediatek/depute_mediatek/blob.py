"""The blob layouts for TFLite and for a DLA (the NPU's binary). runtime/blob.cpp reads them."""

import hashlib
import struct
import zlib

from depute.format.envelope import Envelope
from depute.plugins import PreprocessResult
from depute_mediatek import tflite

# An array of at least this many bytes goes in the file's named data, a key-value store that all
# partitions share. Equal arrays are stored there once.
_LEAST_SHARED = 1024


def with_tflite(model: bytes) -> PreprocessResult:
    """Return a blob in depute's layout. In version 1, its body is a whole TFLite model.

    In version 2, large arrays move to the named data, so that partitions and methods share weights.
    The body alternates between a size-prefixed chunk of the model and the next array's key.
    """
    view, parts, named, done = memoryview(model), [], {}, 0
    for start, end in tflite.array_spans(model, _LEAST_SHARED):
        key = hashlib.sha256(view[start:end]).hexdigest()
        named[key] = model[start:end]
        parts += [struct.pack("<I", start - done), model[done:start], key.encode()]
        done = end
    if not named:
        return PreprocessResult(sealed(model, version=1))
    parts += [struct.pack("<I", len(model) - done), model[done:]]
    return PreprocessResult(sealed(b"".join(parts), version=2), named)


def sealed(body: bytes, version: int) -> bytes:
    return Envelope("magic version size checksum body", b"DMTK", version).seal(body)


def with_dla(dla: bytes, model: bytes | None, inputs: int, outputs: int) -> PreprocessResult:
    """Return a blob that holds the DLA in ExecuTorch's layout.

    The TFLite `model`, if given, goes in the named data, where only depute's runtime reads it.
    """
    blob = struct.pack("<BIII", 1, inputs, outputs, len(dla)) + dla
    if model is None:
        return PreprocessResult(blob)
    own = with_tflite(model)
    return PreprocessResult(blob, {f"mediatek/{zlib.crc32(blob)}": own.blob, **own.named_data})
