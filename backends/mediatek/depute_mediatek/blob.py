"""The two layouts of a blob. runtime/blob.cpp reads them."""

import struct
import zlib

from depute.plugins import PreprocessResult


def with_tflite(model: bytes) -> PreprocessResult:
    """Ours: a magic number, a version, the model's size and its checksum, and the model."""
    return PreprocessResult(
        struct.pack("<4sIII", b"DMTK", 1, len(model), zlib.crc32(model)) + model
    )


def with_dla(dla: bytes, model: bytes | None, inputs: int, outputs: int) -> PreprocessResult:
    """ExecuTorch's. The model goes in named data, where only depute's runtime looks for it."""
    blob = struct.pack("<BIII", 1, inputs, outputs, len(dla)) + dla
    named = {f"mediatek/{zlib.crc32(blob)}": with_tflite(model).blob} if model else {}
    return PreprocessResult(blob, named)
