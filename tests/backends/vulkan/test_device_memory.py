"""Tensors that stay on the device: an app's buffers, and those between two partitions."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute import plugins
from depute_vulkan import VulkanPartitioner
from tests.backends.vulkan.support import export
from tests.helpers.builds import check, compiled
from tests.helpers.common import Fn, assert_close

X = torch.arange(256.0).view(4, 64) / 256


class OneOpEach(VulkanPartitioner):
    def partition(self, exported_program):
        result = super().partition(exported_program)
        parts = [
            dataclasses.replace(part, nodes=[node])
            for part in result.partitions
            for node in part.nodes
        ]
        return dataclasses.replace(result, partitions=parts)


@pytest.fixture(scope="module", params=[VulkanPartitioner, OneOpEach])
def layers(request):
    model = nn.Sequential(nn.Linear(64, 96), nn.Tanh(), nn.Linear(96, 64), nn.Softmax(-1)).eval()
    program = depute.export(model, (X,), partitioners=[request.param()], check=False)
    assert len(program.report.partitions) == (4 if request.param is OneOpEach else 1)
    return model, program


def on_device(module, tensor):
    return module.allocate("vulkan", tensor.shape, tensor.dtype).write(tensor)


def test_a_steady_run_on_buffers_copies_nothing_through_the_host(layers, spy):
    model, module = layers[0], depute.load(layers[1].buffer)
    x, y = on_device(module, X), module.allocate("vulkan", (4, 64))
    module.run(x, out=[y])
    counts = spy.during(lambda: module.start(x, out=[y]).result(), "host_bytes", "recordings")
    assert counts == {"host_bytes": 0, "recordings": 0}
    assert_close([y.numpy()], model(X))
    # With arrays, only the model's own input and output cross, however many partitions there are.
    counts = spy.during(lambda: assert_close(module.run(X), model(X)), "host_bytes")
    assert counts == {"host_bytes": 2 * X.nbytes}


def test_the_same_from_c(layers, spy_library, tmp_path):
    model, program = layers
    program.save(tmp_path / "model.pte")
    app = compiled(Path(__file__).with_name("device_memory.c"), tmp_path)
    printed = check(app, tmp_path / "model.pte", plugins.find("vulkan").library_path(), spy_library)
    on_buffers, on_host, *values = printed.split()
    assert (int(on_buffers), int(on_host)) == (0, 2 * X.nbytes)
    assert_close([np.float32(values).reshape(4, 64)], model(model(model(model(X)))))


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32, torch.int64])
def test_each_dtype_has_the_layout_that_it_has_on_the_host(dtype, fp16):
    def forward(x, mask):
        return torch.where(mask, x, -x), x > 1

    inputs = torch.arange(-3, 4).to(dtype), torch.arange(7) % 3 == 0
    module, want = depute.load(export(forward, *inputs, fp16=fp16).buffer), forward(*inputs)
    out = [module.allocate("vulkan", [7], tensor.dtype) for tensor in want]
    module.run(*(on_device(module, tensor) for tensor in inputs), out=out)
    assert_close([tensor.numpy() for tensor in out], want)


def test_buffers_that_the_cpu_also_uses_and_that_change_size():
    def forward(x):
        y = x.tanh()
        return x.sort().values.exp(), y, y, x

    shapes = {"args": ({0: torch.export.Dim("rows", min=1, max=4)},)}
    module = depute.load(export(forward, torch.randn(3, 5), dynamic_shapes=shapes).buffer)
    given, *out = (module.allocate("vulkan", (4, 5)) for _ in range(5))
    for rows in (2, 4, 1):
        module.run(given.write(x := torch.randn(rows, 5)), out=out)
        assert_close([tensor.numpy() for tensor in out], forward(x))


def test_a_buffer_serves_other_modules_and_outlives_its_own(layers):
    x = on_device(depute.load(layers[1].buffer), X)
    on_cpu = depute.export(Fn(torch.cos), (X,), partitioners=[])
    assert_close(depute.load(export(torch.sin, X).buffer).run(x), X.sin())
    assert_close(depute.load(on_cpu.buffer).run(x), X.cos())


def test_a_wrong_buffer_is_refused(layers):
    module = depute.load(layers[1].buffer)
    small, right = module.allocate("vulkan", (2, 64)), on_device(module, X)
    for wrong, message in [
        (lambda: module.run(small), "64"),
        (lambda: module.run(X, out=[small]), "512"),
        (lambda: module.run(right, out=[right]), "is also another argument"),
        (lambda: small.write(X), "512"),
        (lambda: small.write(X[:2].double()), "of float32 needs"),
        (lambda: module.allocate("xnnpack", [1]), 'nothing on the backend "xnnpack"'),
        (lambda: module.allocate("vulkan", [-1]), "cannot have the shape"),
    ]:
        with pytest.raises(depute.InputError, match=message):
            wrong()
    assert_close(module.run(X), layers[0](X))
