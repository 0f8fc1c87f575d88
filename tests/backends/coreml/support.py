"""Exporting to Core ML, and looking into the result."""

import depute
from depute import plugins
from depute.format import pte
from depute_coreml import CoreMLPartitioner
from depute_coreml.package import Package


def export(model, inputs, dynamic_shapes=None, runtime="depute", **options):
    partitioners = [CoreMLPartitioner(**options)]
    settings = dict(partitioners=partitioners, dynamic_shapes=dynamic_shapes, runtime=runtime)
    return depute.export(model, inputs, **settings)


def blobs(file):
    return plugins.blobs(file, plugins.find("coreml").ids)


def with_blob(file, blob):
    contents = pte.parse(memoryview(file))
    contents.blobs[0] = memoryview(blob)
    return b"".join(pte.serialize(contents))


def package(file):
    (blob,) = blobs(file)
    return Package(blob.data)


def op_types(file):
    (block,) = package(file).spec.mlProgram.functions["main"].block_specializations.values()
    return [op.type for op in block.operations]


def is_whole(program):
    return len(program.report.partitions) == 1 and not program.report.fallbacks


def reasons(program):
    return " ".join(fallback.reason for fallback in program.report.fallbacks)
