"""A file for an iPhone, against what ExecuTorch's own exporter writes for the same model."""

import json

import pytest
import torch
from torch import nn

import depute
from depute.format import pte
from depute_coreml import archive, mil
from tests.backends.coreml.support import blobs, export, package
from tests.helpers.common import assert_close


class Model(nn.Module):
    """Inputs and outputs of each kind that ExecuTorch's runtime converts."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(9, 8), nn.LayerNorm(8)
        self.image = nn.Sequential(
            nn.Conv2d(3, 4, 3, 2, 1),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.ConvTranspose2d(4, 4, 3, 2, 1, groups=2),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.Upsample(scale_factor=2),
            nn.Linear(8, 8),
        )

    def forward(self, image, ids, keep, gain):
        y = torch.where(keep, self.norm(self.embed(ids)) * gain, self.image(image))
        return y, y.argmax(-1), y > 0


@pytest.fixture(scope="module")
def files():
    from executorch.backends.apple.coreml.compiler import CoreMLBackend
    from executorch.backends.apple.coreml.partition import CoreMLPartitioner
    from executorch.exir import to_edge_transform_and_lower

    torch.manual_seed(0)
    inputs = torch.randn(1, 3, 8, 8), torch.arange(8), torch.rand(8) < 0.5, torch.tensor(0.5)
    exported = torch.export.export(model := Model().eval(), inputs)
    settings = dict(
        compute_unit=mil.ct.ComputeUnit.CPU_AND_NE,
        minimum_deployment_target=mil.ct.target.iOS17,
        compute_precision=mil.ct.precision.FLOAT32,
    )
    ours = export(
        exported,
        (),
        runtime="executorch",
        compute_units="cpu_and_ne",
        minimum_deployment_target="iOS17",
        precision="fp32",
    )
    partitioner = CoreMLPartitioner(compile_specs=CoreMLBackend.generate_compile_specs(**settings))
    theirs = to_edge_transform_and_lower(exported, partitioner=[partitioner]).to_executorch()
    return ours.buffer, theirs.buffer, inputs, model(*inputs)


def test_both_files_give_pytorchs_answer_here(files):
    *both, inputs, expected = files
    for file in both:
        assert_close(depute.load(file).run(*inputs), expected)


def test_the_cpp_half_runs_both_files(files, device):
    *both, inputs, expected = files
    for file in both:
        assert_close(device.load(file).run(*inputs), expected)


def test_the_calls_are_the_same(files):
    from executorch.exir._serialize._program import deserialize_pte_binary

    def call(file):
        (plan,) = deserialize_pte_binary(file).program.execution_plan
        (delegate,), (instruction,) = plan.delegates, plan.chains[0].instructions
        assert not plan.operators
        tensors = [plan.values[index].val for index in instruction.instr_args.args]
        own = package(file)
        features = [
            (x.dataType, tuple(x.shape)) for x in (*own.inputs.values(), *own.outputs.values())
        ]
        # Each exporter has its own order of inputs; a tensor must meet the same kind of feature.
        pairs = [(t.scalar_type, t.sizes, x) for t, x in zip(tensors, features, strict=True)]
        specs = {spec.key: spec.value for spec in delegate.compile_specs}
        specs.pop("depute.output_count", None)
        return delegate.id, sorted(pairs), specs, own.spec.specificationVersion

    assert call(files[0]) == call(files[1])


def test_the_folders_are_the_same(files):
    def layout(file):
        found = archive.unpack(blobs(file)[0].data)
        metadata, manifest = (
            json.loads(bytes(found[path]))
            for path in ("metadata.json", "model.mlpackage/Manifest.json")
        )
        entries = manifest.pop("itemInfoEntries")
        root = entries[manifest.pop("rootModelIdentifier")]
        paths = sorted(path for path in found if "debug" not in path)
        return paths, sorted(metadata), manifest, root, sorted(entries.values(), key=str)

    assert layout(files[0]) == layout(files[1])


def test_executorchs_native_packer_and_unpacker_agree_with_ours(files, tmp_path):
    from executorch.backends.apple.coreml import executorchcoreml

    blob = bytes(pte.parse(memoryview(files[0])).blobs[0])
    assert executorchcoreml.unflatten_directory_contents(blob, str(tmp_path))
    (folder,) = (path.parent for path in tmp_path.rglob("metadata.json"))
    paths = [path for path in folder.rglob("*") if path.is_file()]
    assert {p.relative_to(folder).as_posix(): p.read_bytes() for p in paths} == archive.unpack(blob)
    repacked = executorchcoreml.flatten_directory_contents(str(folder))
    assert archive.unpack(repacked) == archive.unpack(blob)
