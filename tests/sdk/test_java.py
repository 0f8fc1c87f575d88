"""Runs the tests of java/ with Maven, on files that are exported here."""

import dataclasses
import re
import shutil
import subprocess

import torch
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim

import depute
from depute import plugins
from tests import RELEASED, ROOT
from tests.helpers.common import Fn
from tests.llm.support import with_llguidance
from tests.plugins import probe


def export_a_network(folder):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5)).eval()
    image, shapes = torch.randn(2, 3, 8, 8), [{0: Dim("batch", min=2, max=4)}]
    program = depute.export(model, (image,), partitioners=["xnnpack"], dynamic_shapes=shapes)
    assert program.report.partitions
    program.save(folder / "net.pte")
    program.save(folder / "apart.pte", weights=folder / "apart.ptd")
    (folder / "archive.bin").write_bytes(bytes(4100) + bytes(program.buffer) + bytes(100))
    image.numpy().tofile(folder / "image.bin")
    model(image).detach().numpy().tofile(folder / "logits.bin")


def export_odd_models(folder):
    def kinds(self, x, scale, mode, flag):
        return self.runs.add_(1).clone(), x.add_(1) * scale, x.shape[0], None, 0.5, True

    def count(limit):
        return while_loop(lambda i: i < limit, lambda i: (i + 1,), (torch.tensor(0),))

    for name, model, inputs in [
        ("kinds", Fn(kinds, runs=torch.tensor([0])), (torch.ones(3), 2.5, "fast", True)),
        ("delay", Fn(lambda now, before: (now + before, now)), (torch.ones(2), torch.ones(2))),
        ("count", Fn(count), (torch.tensor(3),)),
    ]:
        depute.export(model, inputs, partitioners=[]).save(folder / f"{name}.pte")


def export_for_a_backend_that_logs(folder):
    library, include = folder / "libdepute_probe.so", f"-I{depute.include_dir()}"
    subprocess.run(["cc", "-shared", "-fPIC", include, probe.SOURCE, "-o", library], check=True)
    model = Fn(lambda self, x: x * self.weight, weight=torch.tensor([1.0, 2, 3, 4]))
    plugins.register(dataclasses.replace(probe.INFO, library=library))
    try:
        depute.export(model, (torch.ones(4),), partitioners=["probe"]).save(folder / "probe.pte")
    finally:
        plugins.unregister("probe")


def test_the_binding(tmp_path):
    export_a_network(tmp_path)
    export_odd_models(tmp_path)
    export_for_a_backend_that_logs(tmp_path)
    shutil.copy(plugins.find("xnnpack").library_path(), tmp_path)
    for name in ("llm_v1.pte", "llm_v2.pte", "task_v1.pte"):
        shutil.copy(RELEASED / name, tmp_path)
    settings = [f"-Ddepute_DIR={depute.cmake_dir()}", "-DDEPUTE_WERROR=ON"]
    subprocess.run(["cmake", "-S", ROOT / "java", "-B", tmp_path, *settings], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)

    folders = [f"-Ddepute.files={tmp_path}", f"-Ddepute.output={tmp_path}/out"]
    maven = subprocess.run(
        ["sh", ROOT / "tools/maven.sh", *folders, "package"],
        capture_output=True,
        text=True,
        env=with_llguidance(tmp_path),
    )
    # The JVM writes its findings past Maven, which keeps them in a file.
    dumps = "".join(path.read_text() for path in tmp_path.glob("out/surefire-reports/*.dump*"))
    said = maven.stdout + maven.stderr + dumps
    assert maven.returncode == 0, said
    assert not re.search("in native method|WARNING: JNI", said), said
    tests = sum(path.read_text().count("@Test") for path in ROOT.glob("java/src/test/**/*.java"))
    assert f"Tests run: {tests}, Failures: 0, Errors: 0, Skipped: 0\n" in said
