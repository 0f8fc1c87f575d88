"""Test cases that are bundled in a file, and the commands that verify them."""

import subprocess

import pytest
import torch

import depute
from tests.devtools.support import command, net
from tests.helpers.common import Fn


@pytest.fixture(params=["depute run", "depute-run"])
def verify(request, tmp_path, capsys):
    def run(program, *words, status=0):
        program.save(path := tmp_path / "tested.pte", weights=(weights := tmp_path / "tested.ptd"))
        words = [path, "--weights", weights, "--verify", *words]
        if request.param == "depute run":
            return command(capsys, "run", *words, status=status)
        done = subprocess.run(["depute-run", *words], capture_output=True, text=True)
        assert done.returncode == status, done
        return done.stdout + done.stderr

    return run


def test_tolerances(verify):
    model, inputs, program = net()
    right = model(*inputs)
    wrong = right * torch.tensor([1, 1, 1.05, 1])
    assert "has no tests" in verify(program, status=1)
    assert verify(program.with_test(inputs, right)) == "test 0: passed\n"
    both = program.with_test(inputs, right).with_test(inputs, wrong)
    assert "test 0: passed\ntest 1: FAILED: output 0: element 2 is" in verify(both, status=1)
    verify(both, "--rtol", "0.06")
    verify(both, "--rtol", "0.04", "--atol", "0", status=1)
    verify(both, "--atol", "1")
    verify(program.with_test(inputs, wrong, rtol=0.06))
    verify(depute.combine([both, program]), status=1)
    assert "its shape is [1, 4], but [4]" in verify(program.with_test(inputs, right[0]), status=1)
    nan = program.with_test(inputs, right * torch.nan)
    assert "nan was expected" in verify(nan, "--atol", "1e9", status=1)


def test_state_and_every_kind_of_value(verify):
    def step(self, x, half, scale, word):
        self.count.add_(1)
        return self.count + 2**60, x.log() * scale, half * 2, x > 0, torch.complex(x, x), None

    model = Fn(step, count=torch.zeros(1, dtype=torch.int64))
    inputs = (torch.tensor([[-1.0, 0], [2, 3]]).T, torch.ones(2, dtype=torch.bfloat16), 2.5, "a")
    program = depute.export({"step": model}, inputs, partitioners=[])
    for _ in range(2):
        program = program.with_test(inputs, last := model(*inputs), method="step")
    verify(program)
    stale = program.with_test(inputs, last, method="step")
    assert "test 2: FAILED: output 0" in verify(stale, "--rtol", "1", status=1)


def test_damaged_tests(verify, monkeypatch):
    model, inputs, program = net()
    monkeypatch.setattr("depute.devtools.bundled._npy", lambda array: b"")
    assert verify(program.with_test(inputs, model(*inputs)), status=1).count("damaged") == 1


def test_mistakes():
    _, inputs, program = net()
    with pytest.raises(depute.ExportError, match="2 outputs, but forward has 1"):
        program.with_test(inputs, inputs * 2)
    with pytest.raises(depute.ExportError, match="no method 'other'"):
        program.with_test(inputs, inputs, method="other")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (torch.ones(3), (torch.ones(2), torch.ones(2), None)),
        (torch.ones(2, dtype=torch.int64), (torch.ones(2), torch.ones(2), None)),
        (None, (torch.ones(2), torch.ones(2), None)),
        (torch.ones(2), (None, torch.ones(2), None)),
        (torch.ones(2), (torch.ones(2), torch.full((2,), 1.25), None)),
        (torch.ones(2), (torch.ones(2), torch.ones(2), torch.ones(2))),
    ],
)
def test_a_case_that_does_not_fit(given, expected):
    program = depute.export(Fn(lambda x: (x * 1, x.long(), None)), torch.ones(2))
    with pytest.raises(depute.ExportError, match=r"the test has .* for (in|out)put \d of forward"):
        program.with_test((given,), expected)


def test_a_mask_does_not_widen_the_tolerance(verify):
    model, x = Fn(lambda x: x.masked_fill(x > 2.5, -1e9)), torch.arange(4.0)
    program = depute.export(model, x)
    verify(program.with_test(x, model(x) * (1 + 1e-5)))
    verify(program.with_test(x, model(x) + 0.01), status=1)


def test_an_integer_output_must_equal_floats_that_are_expected(verify):
    program = depute.export(Fn(lambda x: x.long()), x := torch.tensor([50000.0, 4]))
    verify(program.with_test(x, x))
    verify(program.with_test(x, x + 1), status=1)


def test_dicts_are_matched_by_key(verify):
    a, b = torch.ones(2), torch.zeros(2)
    model = Fn(lambda d: {"sum": d["a"] + d["b"] * 2, "first": -d["a"]})
    program = depute.export(model, ({"a": a, "b": b},))
    verify(program.with_test(({"b": b, "a": a},), {"first": -a, "sum": a}))
    verify(program.with_test({"b": b, "a": a}, (a, -a)))
    verify(program.with_test(({"a": a, "b": b},), {"first": a, "sum": -a}), status=1)


def test_reports_do_not_replace_a_programs_files(tmp_path, capsys):
    pte, ptd, debug = (tmp_path / f"m.{suffix}" for suffix in ("pte", "ptd", "debug"))
    program = net()[2]
    program.save(pte, weights=ptd, debug=debug)
    program.save(whole := tmp_path / "whole.pte")
    before = [path.read_bytes() for path in (pte, ptd, debug)]
    for path in (pte, ptd, debug):
        command(capsys, "profile", whole, "--html", path, status=1)
    command(capsys, "strip", whole, "--debug", ptd, status=1)
    command(capsys, "profile", whole, "--csv", tmp_path / "o", "--html", tmp_path / "o", status=1)
    assert [path.read_bytes() for path in (pte, ptd, debug)] == before
