"""What the backend asks of a device, and what it says when the device cannot."""

import os
import re
import subprocess
import time
import zlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute import plugins
from depute.format import flatbuffer, pte
from depute_vulkan import schema
from tests import RELEASED
from tests.backends.vulkan.support import check, compiled, error_of, export
from tests.helpers.common import assert_close

WORK = ("submissions", "recordings", "allocations", "descriptor_writes")


class Layers(nn.Module):
    """Two independent matmuls, and a third that needs both."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(64, 64) for _ in range(3))

    def forward(self, x):
        return self.c(self.a(x)) + self.c(self.b(x))


@pytest.fixture(scope="module")
def layers():
    model, batch = Layers().eval(), torch.export.Dim("batch", min=1, max=4)
    return model, export(model, torch.randn(2, 64), dynamic_shapes=[{0: batch}]).buffer


@pytest.fixture
def saved(layers, tmp_path):
    (tmp_path / "model.pte").write_bytes(layers[1])
    return tmp_path / "model.pte"


def test_commands_are_replayed_until_shapes_change(layers, spy):
    model, file = layers
    module = depute.load(file)

    def run(rows):
        x = torch.randn(rows, 64)
        return spy.during(lambda: assert_close(module.run(x), model(x)), *WORK)

    run(2)
    steady = dict.fromkeys(WORK, 0) | {"submissions": 1}
    assert [run(2), run(3), run(3)] == [steady, steady | {"recordings": 1}, steady]


def test_a_steady_run_takes_no_heap_memory(saved, tmp_path):
    environment = os.environ | {"LD_PRELOAD": compiled("count_new.cpp", tmp_path)}
    # Both processes must do the same work before their first run ends.
    environment |= {"DEPUTE_VULKAN_LOADER": "", "MESA_SHADER_CACHE_DISABLE": "true"}
    counts = [
        int(
            subprocess.check_output(["depute-run", saved, "--runs", n], env=environment).split()[-1]
        )
        for n in ("2", "20")
    ]
    assert counts[0] == counts[1] > 0


def test_barriers_stand_only_between_dependent_steps(layers, spy):
    module = depute.load(layers[1])
    counts = spy.during(lambda: module.run(torch.randn(2, 64)), "dispatches", "barriers")
    assert counts == {"dispatches": 4, "barriers": 2}


def test_the_validation_layers_would_report_a_missing_barrier(spy):
    """Each softmax reads what the last one wrote, and the third reuses the first one's memory."""
    spy["no_barriers"], x = 1, torch.randn(2, 64)
    depute.load(export(lambda x: x.softmax(1).softmax(0).softmax(1).softmax(0), x).buffer).run(x)
    said = spy.log.read_text().replace("_", "-")
    spy.log.write_text("")
    if "WRITE-AFTER-WRITE hazard detected" in said:  # Debian 12's layers word it otherwise.
        pytest.skip("these newer layers see what our shaders write, but not what they read")
    assert "SYNC-HAZARD-READ-AFTER-WRITE" in said


def test_weights_go_up_once_for_all_methods_and_runs(layers, spy):
    model, x = layers[0], torch.randn(1, 64)
    methods = {name: torch.export.export(model, (x,)) for name in ("forward", "again")}
    file = depute.export(methods, partitioners=["vulkan"], check=False).buffer

    def use():
        module = depute.load(file)
        for method in (*methods, *methods):
            assert_close(module.run(x, method=method), model(x))

    weights = sum(p.nbytes for p in model.parameters())
    assert spy.during(use, "copied_bytes")["copied_bytes"] == weights + 4 * x.nbytes


def test_intermediates_share_memory(spy):
    def deep(x):
        for _ in range(12):
            x = x.softmax(-1)
        return x

    x = torch.randn(64, 1024)
    file = export(deep, x).buffer
    used = spy.during(lambda: assert_close(depute.load(file).run(x), deep(x)), "allocated_bytes")
    # Two in the arena, and the input and the output in the staging buffer.
    assert 4 * x.nbytes <= used["allocated_bytes"] < 4.5 * x.nbytes


def test_each_dispatch_has_a_timed_event(layers, spy):
    module, x = depute.load(layers[1]), torch.randn(2, 64)
    module._native.record(True)
    assert_close(module.run(x), layers[0](x))
    *shaders, call = module._native.record(False)
    assert [event[:2] for event in shaders] == [("gemv/Subgroups", step) for step in range(4)]
    times = [call[2], *(time for event in shaders for time in event[2:4]), call[3]]
    assert times == sorted(times) and times[1] < times[-2]
    assert spy.during(lambda: module.run(x), "barriers") == {"barriers": 2}


def test_a_small_device(spy):
    """Workgroups of 64, and dispatches that must be cut into slices."""
    spy["small_limits"], spy["widest_dispatch"] = 1, 0
    x, y = torch.randn(3, 70, 45), torch.randn(45, 300)
    check(lambda x, y: (x @ y).softmax(-1), (x, y))
    assert spy["widest_dispatch"] == 7
    with pytest.raises(depute.Error, match="1048580 bytes in one binding.*max_binding_bytes"):
        depute.load(export(torch.relu, torch.ones(2**18 + 1)).buffer)
    with pytest.raises(depute.Error, match="300 texels.*textures=False"):
        depute.load(export(nn.Conv2d(1, 1, 1), torch.ones(1, 1, 1, 300), textures=True).buffer)


def test_long_work_is_cut_into_submissions(spy):
    """Both between dispatches and inside one, for the tiled shader and for the others."""

    def model(x, y):
        return F.avg_pool2d((x @ y).softmax(-1), 5, 1).sum(-1)

    inputs = torch.randn(2, 200, 300), torch.randn(300, 190)
    file, counts = export(model, *inputs).buffer, []
    for options in ({}, {"max_submission": 10}, {"max_submission": 1}):
        module = depute.load(file, options={"vulkan": options})
        before = spy["submissions"]
        assert error_of(module.run(*inputs)[0], model(*inputs)) < 1e-5
        counts.append(spy["submissions"] - before)
    # The matmul alone has 23 million multiply-adds.
    assert counts[0] == 1 and counts[1] >= 3 and counts[2] >= 23


def test_a_run_is_cancelled_between_submissions(spy):
    x = torch.randn(1200, 1200)
    module = depute.load(export(torch.mm, x, x.T).buffer, options={"vulkan": {"max_submission": 1}})
    before, started = spy["submissions"], module.start(x, x)
    while spy["submissions"] == before and not started.done():
        time.sleep(0.001)
    module.cancel()
    with pytest.raises(depute.Cancelled):
        started.result()
    # Each of the 19 x 19 tiles would have been a submission.
    assert 0 < spy["submissions"] - before < 300


def test_choosing_a_device(layers):
    def load(device):
        return depute.load(layers[1], options={"vulkan": {"device": device}})

    with pytest.raises(depute.Error, match=r'device is "99".*: 0 is \w') as raised:
        load(99)
    name = re.search(r"0 is (\w+)", str(raised.value))[1]
    for device in (0, name.upper()):
        assert_close(load(device).run(x := torch.randn(1, 64)), layers[0](x))
    with pytest.raises(depute.Error, match='device is "no such GPU"'):
        load("no such GPU")


def test_the_pipeline_cache_is_kept_on_disk(layers, spy, tmp_path):
    def bytes_read(folder):
        def use():
            module = depute.load(layers[1], options={"vulkan": {"pipeline_cache": folder}})
            assert_close(module.run(x := torch.randn(1, 64)), layers[0](x))

        return spy.during(use, "cache_bytes_read")["cache_bytes_read"]

    assert bytes_read(tmp_path / "cache") == 0
    (file,) = (tmp_path / "cache").iterdir()
    whole = file.read_bytes()
    assert bytes_read(file.parent) == len(whole) - 4 > 0
    file.write_bytes(whole[:9] + b"?" + whole[10:])
    assert bytes_read(file.parent) == 0 and file.read_bytes() == whole
    assert bytes_read(file / "not a folder") == 0


@pytest.mark.parametrize(
    ("switch", "message"),
    [
        ("no_devices", "there is no Vulkan device. Install"),
        ("no_indexing", "which lacks shaderStorageBufferArrayDynamicIndexing"),
        ("out_of_memory", r"out of device memory while allocating \d+ bytes"),
        ("lost", "the Vulkan device was lost"),
    ],
)
def test_a_device_that_fails_to_load(layers, spy, switch, message):
    spy[switch] = 1
    with pytest.raises(depute.Error, match=message):
        depute.load(layers[1])


def test_a_device_without_fp16(layers, spy):
    spy["no_halves"] = 1
    x = torch.randn(1, 64)
    with pytest.raises(depute.Error, match="lacks the feature storageBuffer16BitAccess"):
        depute.load(export(layers[0], x, fp16=True).buffer)
    assert_close(depute.load(layers[1]).run(x), layers[0](x))


def test_a_lost_device_stays_lost_until_the_model_is_loaded_again(layers, spy):
    module, x = depute.load(layers[1]), torch.randn(1, 64)
    for spy["lost"] in (1, 0):
        with pytest.raises(depute.Error, match="device was lost.*Load the model again"):
            module.run(x)
    assert_close(depute.load(layers[1]).run(x), layers[0](x))


@pytest.mark.parametrize(
    ("variable", "message"),
    [("DEPUTE_VULKAN_LOADER", "there is no Vulkan loader"), ("VK_ICD_FILENAMES", "no driver")],
)
def test_no_loader_and_no_driver(saved, variable, message):
    environment = os.environ | {"DEPUTE_VULKAN_LOADER": "", variable: str(saved) + ".absent"}
    ran = subprocess.run(["depute-run", saved], env=environment, capture_output=True, text=True)
    assert ran.returncode == 1 and message in ran.stderr


def test_export_needs_no_device(monkeypatch):
    monkeypatch.setenv("DEPUTE_VULKAN_LOADER", "absent.so")
    report = depute.export(nn.Tanh(), (torch.ones(3),), partitioners=["vulkan"]).report
    assert report.partitions and "no Vulkan loader" in report.unchecked["vulkan"]


def test_a_model_split_with_xnnpack(tmp_path):
    """The pool's window is over the limit of its shader."""
    model = nn.Sequential(nn.Tanh(), nn.AvgPool2d(130, 1), nn.Softplus()).eval()
    x = torch.randn(1, 2, 131, 131) + 1
    program = depute.export(model, (x,), partitioners=["vulkan", "xnnpack"])
    assert [p.backend for p in program.report.partitions] == ["vulkan", "xnnpack", "vulkan"]
    assert_close(depute.load(program.buffer).run(x), model(x))
    program.save(tmp_path / "model.pte")
    np.save(tmp_path / "x.npy", x.numpy())
    subprocess.run(["depute-run", "model.pte", "x.npy", "--output", "."], cwd=tmp_path, check=True)
    assert_close([np.load(tmp_path / "output_0.npy")], model(x))


def saved_model(x, rows, total):
    """What v1.pte computes, with `total` as its mutable buffer. It is never regenerated."""
    weight = torch.arange(36.0).view(2, 2, 3, 3).cos()
    image = F.conv2d(F.conv2d(x, weight, padding=1).relu(), weight, padding=1)
    image = F.interpolate(F.max_pool2d(image, 2), scale_factor=2, mode="bilinear")
    y = image.flatten(1).index_select(0, rows)
    y = (y @ torch.arange(256.0).view(32, 8).sin()).softmax(-1).cumsum(-1)
    return y + total.add_(y.mean(0))


def test_a_file_of_the_first_version():
    module, total = depute.load(RELEASED / "vulkan_v1.pte"), torch.ones(8)
    for count in (2, 6):
        x, rows = torch.randn(3, 2, 4, 4) / 9, torch.randint(3, (count,))
        assert error_of(*module.run(x, rows), saved_model(x, rows, total)) < 1e-3


def test_a_file_of_the_second_version():
    """Its three methods have the tuned shaders in floats, int8 and 4 bits, and a test for each."""
    said = subprocess.check_output(
        ["depute-run", "--verify", RELEASED / "vulkan_v2.pte"], text=True
    )
    assert said.count("passed") == 3


def with_blob(file, blob):
    contents = pte.parse(memoryview(file))
    contents.blobs[0] = memoryview(blob + zlib.crc32(blob).to_bytes(4, "little"))
    return b"".join(pte.serialize(contents))


@pytest.mark.parametrize(
    "edit",
    [
        "dispatches[0].shader = 'nonesuch'",
        "dispatches[0].shader = 'texture_conv'",
        "dispatches[0].result.storage = -1",
        "dispatches[0].result.storage = dispatches[0].operands[1].storage",
        "dispatches[0].operands[0].storage = 999",
        "dispatches[0].operands *= 9",
        "dispatches[0].operands[0].numbers = [0]",
        "dispatches[0].code = [0] * 25",
        "dispatches[0].params = [9999]",
        "dispatches[0].count = 9999",
        "dispatches[0].input_texture = 0",
        "sizes[:3] = 3, 5, 5",
        "sizes[:3] = 1, 0, 2",
        "sizes.pop()",
        "storages[0].count = 1",
        "storages[0].count = 2**40",
        "storages[0].type = 3",
        "storages[dispatches[0].operands[1].storage].count = 9",
        "inputs.clear()",
        "outputs[0].storage = -1",
    ],
)
def test_a_blob_with_a_right_checksum_is_still_checked(layers, edit):
    blob = flatbuffer.decode(schema.Blob, plugins.blobs(layers[1], ["DeputeVulkan"])[0].data)
    exec(edit, {}, vars(blob))
    with pytest.raises(depute.Error, match='"vulkan".*the blob is damaged'):
        file = with_blob(layers[1], flatbuffer.encode(blob, schema.IDENTIFIER))
        depute.load(file).run(torch.ones(2, 64))


def test_a_later_version_asks_for_an_upgrade(layers):
    with pytest.raises(depute.Error, match="version 3.*upgrade depute-vulkan"):
        depute.load(
            with_blob(layers[1], flatbuffer.encode(schema.Blob([], [], [], [], []), b"DVK3"))
        )
