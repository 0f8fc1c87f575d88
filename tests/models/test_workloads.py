"""The benchmark's models at their full size."""

import copy

import pytest
import torch

import depute
from benchmarks.workloads import WORKLOADS
from tests.helpers.common import assert_close

CONVOLUTIONAL = ("mobilenet_v2", "deeplab_v3", "resnet18", "resnet50")
LARGE = ("deeplab_v3", "vit_base", "whisper_encoder", "smollm2_prefill")


def marked(names, slow):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


def build(name):
    model, inputs = WORKLOADS[name]()
    with torch.no_grad():
        expected = copy.deepcopy(model)(*inputs)
    return torch.export.export(model, inputs), inputs, expected


@pytest.mark.parametrize("name", marked(WORKLOADS, LARGE))
def test_a_workload_matches_eager_with_xnnpack_and_without(name):
    exported, inputs, expected = build(name)
    edge = depute.to_edge(exported)
    for partitioners in ([], ["xnnpack"]):
        program = edge.to_backend(partitioners).to_executorch()
        assert_close(depute.load(program.buffer).run(*inputs), expected)
    if name in CONVOLUTIONAL:
        assert len(program.report.partitions) == 1 and not program.report.fallbacks
    if name == "running_sum":
        assert 80 << 20 <= program.report.arena_bytes < 81 << 20


@pytest.mark.parametrize("name", marked(CONVOLUTIONAL, set(CONVOLUTIONAL) - {"resnet18"}))
def test_a_convolutional_workload_goes_both_ways(name):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    exported, inputs, expected = build(name)
    ours = depute.export(exported, runtime="executorch", check=False).buffer
    loaded = Runtime.get().load_program(ours)
    assert_close(loaded.load_method("forward").execute(inputs), expected)
    theirs = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    assert_close(depute.load(theirs.to_executorch().buffer).run(*inputs), expected)
