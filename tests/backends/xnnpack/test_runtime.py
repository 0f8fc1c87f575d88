"""The plugin as a whole: what it imports and exports, its blobs, and damage to them."""

import ctypes
import random
import struct
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
import depute.plugins
from depute_xnnpack import schema
from tests.backends.xnnpack.cases import IMAGE, Both, layers, norm
from tests.backends.xnnpack.support import assert_matches, eager, export
from tests.helpers.common import assert_whole


def network():
    torch.manual_seed(0)

    def rest(body, x):
        y = torch.cat([F.pad(y := body(x), (1, 0)), y[..., 1:]], -1).flatten(1, 2)
        return (y @ y.mT).softmax(-1), y.sum(1)

    return Both(layers(), rest), [torch.randn(IMAGE)]


@pytest.fixture(scope="module")
def program():
    return export(*network())


def test_describing_the_plugin_loads_neither_torch_nor_the_library():
    code = (
        "import sys, depute.plugins, depute_xnnpack\n"
        "assert depute.plugins.find('XnnpackBackend').default\n"
        "assert not {'torch', 'depute_xnnpack.trial_load'} & set(sys.modules)\n"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_library_exports_only_its_entry_points():
    library = ctypes.CDLL(depute.plugins.find("xnnpack").library_path())
    assert hasattr(library, "depute_plugin_entry") and hasattr(library, "depute_xnnpack_plugin")
    for name in ("xnn_initialize", "pthreadpool_parallelize_1d", "cpuinfo_initialize", "Py_IncRef"):
        assert not hasattr(library, name)


def test_export_is_reproducible(program):
    assert_whole(program)
    assert bytes(export(*network()).buffer) == bytes(program.buffer)


def test_unknown_options_are_refused(program):
    with pytest.raises(depute.Error, match='no option "speed"'):
        depute.load(program.buffer, options={"xnnpack": {"speed": "high"}}).run(*network()[1])


def test_norms_activations_and_layouts_cost_no_nodes():
    block = [nn.Conv2d(6, 6, 3, padding=1), norm(nn.BatchNorm2d, 6), nn.ReLU6(), nn.Sigmoid()]
    inputs = [torch.randn(IMAGE)]
    module = depute.load(export(nn.Sequential(*block, *block), inputs).buffer)
    module._native.record(True)
    module.run(*inputs)
    names = [name for name, *_ in module._native.record(False) if name in schema.NODES]
    assert names == ["Transpose", "Conv2d", "Conv2d", "Transpose"]


def test_methods_share_weights_and_keep_their_own_results():
    torch.manual_seed(0)
    layer = nn.Linear(256, 256)
    # The same bytes, in another shape or with another clamp, must be packed apart.
    models = {
        "plain": (layer, torch.randn(3, 256)),
        "clamped": (nn.Sequential(layer, nn.ReLU()), torch.randn(1, 256)),
        "wide": (
            Both(layer, lambda fc, x: F.linear(x, fc.weight.view(128, 512))),
            torch.randn(512),
        ),
    }
    methods = {name: torch.export.export(model, (x,)) for name, (model, x) in models.items()}
    program = depute.export(methods, partitioners=["xnnpack"], check=False)
    assert len(program.buffer) < 1.2 * layer.weight.nbytes
    module = depute.load(program.buffer)
    for name, (model, x) in 2 * list(models.items()):
        assert_matches(module.run(x, method=name), eager(model, [x]))


def blob_range(file):
    start = file.index(b"XH00") - 4
    offset, size = struct.unpack_from("<II", file, start + 10)
    return range(start, start + offset + size)


@pytest.mark.parametrize(
    ("offset", "data", "message"),
    [(14, b"\xff\xff\xff\x00", "the graph takes"), (14, b"\x40\0\0\0", "out of range"),
     (36, b"XN02", "identifier")],
)  # fmt: skip
def test_a_damaged_header_is_named(program, offset, data, message):
    file = bytearray(program.buffer)
    at = blob_range(file).start + offset
    file[at : at + len(data)] = data
    with pytest.raises(depute.Error, match=message):
        depute.load(bytes(file), verify=False).run(*network()[1])


def run_damaged(file, inputs, count):
    """Run copies of a file with a few bytes of its blob changed. Returns how many were refused."""
    generator, places, refused = random.Random(0), blob_range(file), 0
    for _ in range(count):
        damaged = bytearray(file)
        for at in generator.sample(places, generator.choice([1, 1, 3])):
            near = (damaged[at] + generator.choice([-1, 1, 4])) % 256
            damaged[at] = generator.choice([0, 255, near, near, generator.randrange(256)])
        try:
            depute.load(bytes(damaged), threads=1, verify=False).run(*inputs)
        except depute.Error:
            refused += 1
    return refused


def test_a_damaged_blob_never_crashes(program):
    assert 1000 < run_damaged(bytes(program.buffer), network()[1], 3000) < 3000
