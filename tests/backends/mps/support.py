"""Helpers for the tests of the MPS backend."""

from collections import Counter

import depute
from depute.format import flatbuffer, pte
from depute_mps import blob
from tests.helpers.common import as_module


def export(model, *inputs, partitioner="mps", **settings):
    return depute.export(as_module(model), inputs, partitioners=[partitioner], **settings)


def blob_of(buffer):
    (only,) = pte.parse(memoryview(buffer)).blobs
    return flatbuffer.decode(blob.Blob, bytes(only[:-4]))


def with_blob(buffer, edited):
    contents = pte.parse(memoryview(buffer))
    contents.blobs[0] = memoryview(blob.encode(edited))
    return b"".join(pte.serialize(contents))


def steps(program):
    """How often the one blob holds each op."""
    return Counter(step.op for step in blob_of(program.buffer).instructions)
