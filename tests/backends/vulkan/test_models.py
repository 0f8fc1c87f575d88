"""Whole models, and the manual."""

import copy

import pytest
import torch

import depute
from benchmarks.workloads import WORKLOADS
from depute import plugins
from depute.format import flatbuffer
from depute_vulkan import schema
from tests.backends.vulkan.support import error_of, export
from tests.helpers import llama
from tests.helpers.manual import blocks

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "textures", "most_dispatches", "submissions"),
    [
        ("mobilenet_v2", False, 54, 1),
        pytest.param("mobilenet_v2", True, 55, 1, marks=slow),
        pytest.param("resnet18", False, 23, 2, marks=slow),
        pytest.param("deeplab_v3", False, 57, 4, marks=slow),
        pytest.param("minilm", False, 60, 1, marks=slow),
        pytest.param("vit_base", False, 115, 13, marks=slow),
    ],
)
def test_a_workload_is_one_partition_and_matches_eager(
    spy, name, textures, most_dispatches, submissions
):
    model, inputs = WORKLOADS[name]()
    if name == "minilm":
        inputs[1][:, 100:] = 0
    program = export(model, *inputs, textures=textures)
    assert len(program.report.partitions) == 1 and not program.report.fallbacks
    module, results = depute.load(program.buffer), []
    names = "dispatches", "barriers", "submissions", "allocations"
    counts = spy.during(lambda: results.extend(module.run(*inputs)), *names)
    with torch.no_grad():
        error = error_of(results[0], model(*inputs))
    print(f"{name}: error {error:.1e}, {counts}")
    assert error < 1e-3 and counts["dispatches"] <= most_dispatches
    assert (counts["submissions"], counts["allocations"]) == (submissions, 0)


@pytest.mark.parametrize("update", ["index_copy", pytest.param("index_put", marks=slow)])
def test_a_llama_with_4_bit_weights_decodes_with_its_cache_on_the_device(spy, update):
    model = llama.Llama(llama.Config(update=update))
    prompt = torch.randint(128, (1, 6)), torch.arange(6)
    length = torch.export.Dim("length", min=1, max=8)
    quantized = depute.quantize(
        model, prompt, quantizer="vulkan:int4-weights", dynamic_shapes=[{1: length}, {0: length}]
    )
    program = depute.export(quantized, partitioners=["vulkan"], check=False)
    assert len(program.report.partitions) == 1 and not program.report.fallbacks
    assert len(program.buffer) < 0.4 * sum(p.nbytes for p in model.parameters())

    # Each of the four caches is written by one step, which scatters into it.
    blob = flatbuffer.decode(schema.Blob, plugins.blobs(program, ["DeputeVulkan"])[0].data)
    writers = [step.shader for step in blob.dispatches if blob.storages[step.result.storage].name]
    assert writers == ["index"] * 4

    module = depute.load(program.buffer)
    for _ in range(2):
        eager, step, moved = copy.deepcopy(quantized.module()), prompt, []
        for position in range(6, 12):
            want, got = eager(*step), []
            run = lambda: got.extend(module.run(*step))  # noqa: B023, E731
            moved.append(spy.during(run, "copied_bytes", "submissions", "recordings"))
            assert error_of(got[0], want) < 1e-3
            step = want[:, -1:].argmax(-1), torch.tensor([position])
        # Only a token, its position and its logits cross over, by commands that are recorded once.
        assert moved[1] == {"copied_bytes": 8 + 8 + 4 * 128, "submissions": 1, "recordings": 1}
        assert moved[2:] == [{"copied_bytes": 0, "submissions": 1, "recordings": 0}] * 4
        module.reset()


def test_a_llama_in_fp16_is_one_partition_that_holds_its_cache():
    model, steps = llama.Llama(), llama.decode_steps(4)
    program = export(model, *steps[0], fp16=True)
    assert len(program.report.partitions) == 1 and not program.report.fallbacks
    blob = flatbuffer.decode(schema.Blob, plugins.blobs(program, ["DeputeVulkan"])[0].data)
    caches = [schema.DTYPES[storage.type] for storage in blob.storages if storage.name]
    assert caches == [torch.float16] * 4
    module = depute.load(program.buffer)
    for step, want in zip(steps, llama.eager_logits(model, steps), strict=True):
        assert error_of(module.run(*step)[0], want) < 5e-3


def test_fp16_computes_angles_from_positions_in_fp32():
    speeds = 1e4 ** -torch.arange(0, 1, 1 / 16)

    def rotated(x, at):
        angles = torch.cat([at[:, None].float() * speeds] * 2, -1)
        return x * angles.cos() + x.flip(-1) * angles.sin()

    x, at = torch.randn(8, 32), torch.arange(8)
    program = export(rotated, x, at, fp16=True)
    assert len(program.report.partitions) == 1 and not program.report.fallbacks
    assert error_of(depute.load(program.buffer).run(x, at + 5001)[0], rotated(x, at + 5001)) < 5e-3


def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPUTE_CACHE", str(tmp_path))
    (script := tmp_path / "example.py").write_text(
        "\n".join(blocks("backends/vulkan/README.md", "python"))
    )
    exec(compile(script.read_text(), script, "exec"), {"__name__": "example"})
    assert list((tmp_path / "vulkan").iterdir())
