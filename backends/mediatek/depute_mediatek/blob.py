"""The two blob layouts, for TFLite and for a compiled DLA. runtime/blob.cpp reads them."""

import struct
import zlib

from depute.format.envelope import Envelope
from depute.plugins import PreprocessResult


def with_tflite(model: bytes) -> PreprocessResult:
    return PreprocessResult(Envelope("magic version size checksum body", b"DMTK").seal(model))


def with_dla(dla: bytes, model: bytes | None, inputs: int, outputs: int) -> PreprocessResult:
    """Return a blob in ExecuTorch's layout. The TFLite goes in named data, for depute only."""
    blob = struct.pack("<BIII", 1, inputs, outputs, len(dla)) + dla
    named = {f"mediatek/{zlib.crc32(blob)}": with_tflite(model).blob} if model else {}
    return PreprocessResult(blob, named)
