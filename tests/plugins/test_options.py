"""Declared options and devices, from Python and from the command line."""

import json

import pytest
import torch
from torch import nn

import depute
from depute import plugins
from depute.cli.main import main
from tests.helpers.common import assert_close

MODEL, X = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval(), torch.ones(2, 4)


@pytest.fixture
def command(gtoy, register, capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds m.pt2, and returns all that it printed."""
    register(gtoy)
    monkeypatch.chdir(tmp_path)
    torch.export.save(torch.export.export(MODEL, (X,)), "m.pt2")

    def run(words, status=0):
        capsys.readouterr()
        found, printed = main(words.split()), "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run


def test_a_backends_options_and_devices_are_listed(command):
    text = command("backends gtoy")
    assert "--option gtoy.chip, at export time: a1, a2\n    The chip to compile for." in text
    listed = json.loads(command("backends gtoy --json"))
    assert [(o["name"], o["stage"]) for o in listed["options"]] == [
        ("chip", "export"),
        ("chip", "run"),
    ]
    assert list(listed["devices"]) == ["a1", "a2"]


@pytest.mark.parametrize("name", plugins.installed())
def test_each_installed_backend_takes_the_export_options_that_it_declares(name, capsys):
    assert main(["backends", name, "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert all(option["help"] for option in listed["options"])
    # Cadence's runtime is firmware, in which the DSP is the processor that runs it.
    assert bool(listed["devices"]) == (listed["available"] and name != "cadence")
    for option in plugins.find(name).export_options:
        if option.choices and name != "arm":
            plugins.partitioner(name, **{option.name: option.choices[0]})


def test_an_option_reaches_export_and_each_command_that_runs(command):
    assert "gtoy for a2" in command("export m.pt2 -p gtoy -o m.pte --option gtoy.chip=A2")
    assert "gtoy for a2" in command("inspect m.pte")
    for words in ("run m.pte", "profile m.pte"):
        command(f"{words} --option gtoy.chip=a2")
        assert "the file is for the a2, but this is the a1" in command(words, status=1)


@pytest.mark.parametrize(
    "words, message",
    [
        ("export m.pt2 -p gtoy --option chip=a2", "BACKEND.KEY=VALUE, not 'chip=a2'"),
        ("export m.pt2 -p gtoy --option gtoy.soc=a2", 'no option "soc". It has: chip'),
        ("export m.pt2 -p gtoy --option gtoy.chip=b", "gtoy.chip is 'b', but it takes a1, a2"),
        ("export m.pt2 -p gtoy --option nobody.chip=a2", '"nobody"'),
        ("export m.pt2 -p gtoy --option vulkan.fp16=true", "is not among the partitioners"),
        ("export m.pt2 -p vulkan --option vulkan.fp16=maybe", "takes true or false"),
        ("run m.pte --option vulkan.fp16=true", "takes effect at export"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(command, words, message):
    assert message in command(words, status=1)


def test_an_option_reaches_the_processes_of_bench(command):
    command("export m.pt2 -p vulkan -o m.pte")
    assert 'device is "99"' in command("bench m.pte --runs 2 --option vulkan.device=99", status=1)


def test_the_command_line_reaches_an_ethos_u(command):
    options = "--option arm.target=ethos-u55-128 --option arm.memory_mode=Shared_Sram"
    torch.export.save(
        depute.quantize(MODEL, (X,), quantizer="arm", calibration=[(X,), (-X,)]), "q.pt2"
    )
    command(f"export q.pt2 -p arm -o m.pte {options}")
    assert "arm for ethos-u55-128" in command("inspect m.pte")


def test_the_runtime_checks_declared_options_before_the_backend_sees_them(gtoy, register):
    file = depute.export(MODEL, (X,), partitioners=[register(gtoy)]).buffer
    assert_close(depute.load(file, options={"gtoy": {"chip": "a1"}}).run(X), MODEL(X))
    for options, message in [({"chips": "a1"}, '"chips".*chip'), ({"chip": "b"}, '"b".*a1')]:
        with pytest.raises(depute.InputError, match=message):
            depute.load(file, options={"gtoy": options})


def test_a_plugin_for_other_versions_of_depute_is_refused(gtoy, register):
    with pytest.raises(depute.BackendError, match=f"depute>=9, but .* {depute.__version__}"):
        register(gtoy, requires=">=9")
    register(gtoy, requires=f"=={depute.__version__}")


def test_conformance_lists_its_cases(command):
    listed = json.loads(command("conformance gtoy --list --json -k relu -k rule/threads"))
    assert {"relu/1", "rule/threads"} <= listed.keys() and "add/1" not in listed


def test_conformance_says_when_the_sdk_is_missing(command, gtoy, register, tmp_path, monkeypatch):
    (tmp_path / "depute_bare.py").write_text("import no_such_sdk")
    monkeypatch.syspath_prepend(tmp_path)
    register(gtoy, name="bare", ids=["depute_bare"], backend="depute_bare:Backend")
    assert "no_such_sdk" in command("conformance bare", status=3)
