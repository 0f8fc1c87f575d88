"""Builds the header of a .ptd file of trained weights.

The header is built at export, so a device that trains the model only appends the data.
"""

from collections.abc import Mapping

import torch

from depute.format import pte, schema
from depute.graph.nodes import dtype_name

# The first entry's key is this prefix plus the model's digest. The C++ trainer checks it on load.
_TRAINED = "depute.trained."


def head_for(tensors: Mapping[str, torch.Tensor], digest: str) -> torch.Tensor:
    """Return the file's header. The trainer appends each tensor, padded, and then the checksum."""
    segments, named, size = [schema.Segment(0, 0)], [schema.NamedWeight(_TRAINED + digest, 0)], 0
    for name, tensor in tensors.items():
        dtype = schema.DTYPES[dtype_name(tensor.dtype)][0]
        layout = schema.TensorLayout(dtype, list(tensor.shape), list(range(tensor.dim())))
        named.append(schema.NamedWeight(name, len(segments), layout))
        segments.append(schema.Segment(size, tensor.nbytes))
        size += tensor.nbytes + -tensor.nbytes % pte.ALIGNMENT
    named.append(schema.NamedWeight(pte.WEIGHTS_CHECKSUM_KEY, len(segments)))
    segments.append(schema.Segment(size, 4))
    return torch.frombuffer(bytearray(pte.ptd_prefix(segments, named, size + 4)), dtype=torch.uint8)
