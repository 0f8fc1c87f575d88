"""Saving and loading files, including damaged, foreign, released and very large ones."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import depute
from tests import RELEASED
from tests.helpers.common import BOTH, Fn, assert_close
from tests.helpers.full_disk import full_disk


def small_model():
    return nn.Sequential(nn.Conv2d(2, 32, 3), nn.ReLU(), nn.LayerNorm(4), nn.Linear(4, 300))


@pytest.fixture(scope="module")
def exported():
    torch.manual_seed(0)
    model, x = small_model(), torch.randn(1, 2, 6, 6)
    return model, x, depute.export(model, (x,))


def test_every_truncation_is_refused(exported):
    buffer = exported[2].buffer
    for length in [*range(80), *range(80, len(buffer), 97), len(buffer) - 1]:
        with pytest.raises(depute.LoadError, match="truncated.*again"):
            depute.load(buffer[:length])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"hello, this is not a model", r'identifier "o, t" where "ET12" was expected.*export'),
        (b"PK\x03\x04" + bytes(60), r"zip archive.*depute export"),
        (b"\x10\0\0\0ET13" + bytes(60), "another version of the format"),
    ],
)
def test_a_foreign_file_is_named(tmp_path, contents, message):
    (path := tmp_path / "modèle one.pte").write_bytes(contents)
    with pytest.raises(depute.LoadError, match=f"modèle one.pte: .*{message}"):
        depute.load(path)


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(depute.LoadError, match="No such file.*Check the path"):
        depute.load(tmp_path / "absent.pte")
    with pytest.raises(depute.LoadError, match="it is a folder"):
        depute.load(tmp_path)


def test_a_file_whose_backend_is_not_installed(exported):
    buffer = exported[2].buffer.replace(b"XnnpackBackend", b"UnknownBackend")
    message = r'"UnknownBackend".*installed: .*xnnpack.*Install the plugin'
    with pytest.raises(depute.BackendError, match=message):
        depute.load(buffer, verify=False)


def test_damage_gives_an_error_or_a_result_but_no_crash(tmp_path):
    def forward(self, x):
        self.total.add_(self.conv(x).amax((0, 2, 3)))
        return torch.cat([x.flatten(), self.total]).softmax(0), x[x > 0], x.view(-1)[3:].sort()

    model = Fn(forward, conv=nn.Conv2d(2, 3, 3), total=torch.ones(3))
    depute.export(model, (torch.randn(1, 2, 4, 4),), partitioners=[]).save(tmp_path / "model.pte")
    script = """if True:
        import random, resource, numpy, depute
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30,) * 2)
        random.seed(0)
        whole, refused = open("model.pte", "rb").read(), 0
        for _ in range(6000):
            damaged = bytearray(whole)
            for _ in range(random.choice([1, 1, 3])):
                byte = random.choice([0, 1, 255, random.randrange(256)])
                damaged[random.randrange(len(whole))] = byte
            try:
                module = depute.load(damaged, threads=1, verify=False)
                module.run(numpy.ones((1, 2, 4, 4), "f"))
                module.reset()
            except depute.Error:
                refused += 1
        assert 500 < refused < 6000, refused
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)


def test_a_failed_save_leaves_the_old_file_whole(exported, tmp_path):
    (path := tmp_path / "model.pte").write_bytes(b"old FT01")
    message = "cannot write .*too large.*unchanged"
    with full_disk(1000), pytest.raises(depute.ExportError, match=message):
        exported[2].save(path)
    with pytest.raises(depute.ExportError, match="cannot write"):
        exported[2].save(tmp_path / "absent" / "model.pte", weights=path)
    assert path.read_bytes() == b"old FT01"
    assert list(tmp_path.iterdir()) == [path]


def test_saving_over_a_loaded_file_leaves_its_module_working(exported, tmp_path):
    model, x, program = exported
    program.save(path := tmp_path / "model.pte")
    module = depute.load(path)
    depute.export(nn.ReLU(), (x,)).save(path)
    assert_close(module.run(x), model(x))


def test_a_program_keeps_the_weights_that_it_was_exported_with():
    model, x = nn.Linear(3, 3), torch.randn(3)
    program, expected = depute.export(model, (x,), partitioners=[]), model(x)
    model.weight.data.zero_()
    assert_close(depute.load(program.buffer).run(x), expected)


@pytest.mark.parametrize("partitioners", BOTH, ids=str)
def test_weights_in_a_separate_file(exported, tmp_path, partitioners):
    model, x, _ = exported
    torch.manual_seed(1)
    files = {}
    for name, source in {"model": model, "other": small_model()}.items():
        files[name] = tmp_path / f"{name}.pte", tmp_path / f"{name}.ptd"
        program = depute.export(source, (x,), partitioners=partitioners)
        program.save(files[name][0], weights=files[name][1])
    path, weights = files["model"]
    assert model[3].bias.detach().numpy().tobytes() not in path.read_bytes()
    for given in (weights, weights.read_bytes()):
        assert_close(depute.load(path, weights=given).run(x), model(x))
    with pytest.raises(depute.LoadError, match="give the .ptd file as `weights`"):
        depute.load(path)
    with pytest.raises(depute.LoadError, match="the one saved with this program"):
        depute.load(path, weights=files["other"][1])
    with pytest.raises(depute.LoadError, match="weights file .*truncated"):
        depute.load(path, weights=weights.read_bytes()[:-200])
    with pytest.raises(depute.LoadError, match="This is a .ptd file"):
        depute.load(weights)


@pytest.mark.parametrize("partitioners", BOTH, ids=str)
def test_a_tied_weight_is_stored_once(partitioners):
    model = nn.Sequential(nn.Embedding(2000, 64), nn.Linear(64, 2000, bias=False))
    model[1].weight = model[0].weight
    program = depute.export(model, (torch.tensor([1, 5]),), partitioners=partitioners)
    assert len(program.buffer) < 1.05 * model[0].weight.nbytes


def test_another_process_writes_the_same_bytes(tmp_path):
    (tmp_path / "build.py").write_text("""if True:
        import hashlib, torch, depute
        torch.manual_seed(0)
        model = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
        shapes = ({1: torch.export.Dim("n", max=9)},)
        program = depute.export(model, (torch.randn(1, 5, 16),), dynamic_shapes=shapes, check=False)
        digest = hashlib.sha256(program.buffer).hexdigest()
        print(digest)
    """)
    here = runpy.run_path(str(tmp_path / "build.py"))["digest"]
    assert (
        subprocess.check_output([sys.executable, tmp_path / "build.py"], text=True).strip() == here
    )


def test_a_file_of_the_first_format_still_runs():
    """tests/released_files/README.md says what the files hold."""
    for weights in (None, RELEASED / "v1_apart.ptd"):
        module = depute.load(RELEASED / ("v1_apart.pte" if weights else "v1.pte"), weights=weights)
        x = np.arange(6, dtype=np.float32).reshape(3, 2)
        for run in (1, 2):
            result = module(x, mask=x[:, 0] > 0)
            np.testing.assert_array_equal(result["picked"], [[8, 18], [14, 32]])
            np.testing.assert_array_equal(result["calls"], [10 + run])
        with pytest.raises(depute.InputError, match=r"mask.shape\[0\] == x.shape\[0\]"):
            module(x, mask=np.ones(2, bool))


@pytest.mark.slow
@pytest.mark.parametrize("partitioners", BOTH, ids=str)
def test_a_file_over_four_gigabytes(tmp_path, partitioners):
    def forward(self, ids):
        return self.last(self.first(ids) + self.second(ids)) + self.count.add_(1)

    def table():
        return nn.Embedding.from_pretrained(torch.empty(2_200_000, 256).uniform_())

    model = Fn(forward, first=table(), second=table(), last=nn.Linear(256, 4), count=torch.ones(4))
    ids = torch.tensor([0, 2_199_999])
    depute.export(model, (ids,), partitioners=partitioners).save(path := tmp_path / "large.pte")
    assert path.stat().st_size > 2**32
    assert_close(depute.load(path).run(ids), model(ids))
    path.unlink()
