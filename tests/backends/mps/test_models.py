"""Whole models."""

import copy

import pytest
import torch

import depute
from benchmarks.workloads import WORKLOADS
from depute_mps import MPSPartitioner
from tests.backends.mps.support import export
from tests.helpers.common import assert_close, assert_whole, snr_db


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mobilenet_v2", "resnet18", "minilm", "vit_base"])
@torch.no_grad()
def test_a_workload_is_one_partition_and_right(name):
    def run(model, inputs, precision="fp32"):
        program = export(
            model, *inputs, partitioner=MPSPartitioner(precision=precision), check=False
        )
        assert_whole(program)
        return depute.load(program.buffer).run(*inputs)[0]

    model, inputs = WORKLOADS[name]()
    want, got = model(*inputs), run(model, inputs)
    half = copy.deepcopy(model).half(), [x.half() if x.is_floating_point() else x for x in inputs]
    results = half[0](*half[1]), run(model, inputs, "fp16"), run(*half)
    theirs, *ours = (snr_db(result, want) for result in results)
    error = (torch.as_tensor(got) - want).abs().max() / want.abs().max()
    print(f"{name}: {error:.1e} in fp32; {ours[0]:.1f} and {ours[1]:.1f} dB against {theirs:.1f}")
    assert_close([got], want)
    assert min(ours) >= theirs - 3
