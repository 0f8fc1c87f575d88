"""The .ptd file of trained weights. Export lays it out, so a device only fills in the tensors."""

import struct
from collections.abc import Mapping

import torch

from depute.compiler.diagnostics import dtype_name
from depute.format import flatbuffer, pte, schema

# As in runtime/host/trained_weights.cpp. The first entry's key is this and the model's digest.
_TRAINED = "depute.trained."


def head_for(tensors: Mapping[str, torch.Tensor], digest: str) -> torch.Tensor:
    """All that comes before the tensors. They follow, each padded, and then the checksum."""
    segments, named, size = [schema.Segment(0, 0)], [schema.NamedWeight(_TRAINED + digest, 0)], 0
    for name, tensor in tensors.items():
        dtype = schema.DTYPES[dtype_name(tensor.dtype)][0]
        layout = schema.TensorLayout(dtype, list(tensor.shape), list(range(tensor.dim())))
        named.append(schema.NamedWeight(name, len(segments), layout))
        segments.append(schema.Segment(size, tensor.nbytes))
        size += tensor.nbytes + -tensor.nbytes % pte.ALIGNMENT
    named.append(schema.NamedWeight(pte.WEIGHTS_CHECKSUM_KEY, len(segments)))
    segments.append(schema.Segment(size, 4))
    buffer = flatbuffer.encode(schema.Weights(0, segments, named), b"FT01")
    end = len(buffer) + 48
    base = end + -end % pte.ALIGNMENT
    header = struct.pack("<4sIQQQQ8x", b"FH01", 40, 48, len(buffer), base, size + 4)
    head, padding, *_ = pte._join(buffer, header, pte._Data())
    return torch.frombuffer(bytearray(head) + padding, dtype=torch.uint8)
