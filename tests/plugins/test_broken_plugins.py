"""A broken plugin is named, and harms no other."""

import json
import os
import subprocess
import sys

import pytest

from tests import ROOT
from tests.plugins import probe

PLUGIN = """
from depute.plugins import BackendInfo, hookimpl

@hookimpl
def depute_backend():
    return BackendInfo(version="1", **{fields!r})
"""
THROWING = """
from tests.plugins.probe import ProbePartitioner, ProbePreprocess

class Partitioner(ProbePartitioner):
    backend_id = "ThrowerBackend"

class Preprocess(ProbePreprocess):
    def preprocess(self, exported_program, compile_specs):
        raise KeyError("opcode")
"""
# Every plugin is tried in one process, and XNNPACK after each of them.
TRIAL = """
import json, sys, torch, depute
from tests.helpers.common import Fn

def attempt(name):
    x = torch.ones(4)
    try:
        program = depute.export(Fn(torch.sin if name != "xnnpack" else torch.relu), (x,),
                                partitioners=[name], check=False)
        depute.load(program.buffer).run(x)
    except depute.BackendError as error:
        return str(error)
    return program.report.delegated_fraction

print(json.dumps({name: [attempt(name), attempt("xnnpack")] for name in sys.argv[1:]}))
"""
EXPECTED = {
    "crasher": ['"crasher" is broken', "depute-crasher 1.0", "No module named 'vendor_sdk'"],
    "quitter": ['"quitter" is broken', "SystemExit"],
    "hookless": ['"hookless" is broken', "depute_backend"],
    "probe": ['"probe" was built for version 2 of the ABI', "has version 1"],
    "twin": ['"twin" is broken', "depute-twin_a 1.0 and depute-twin_b 1.0", "Uninstall one"],
    "thrower": ['"thrower" failed in preprocess', "KeyError: 'opcode'"],
    "lazy": ['"lazy" cannot load its partitioner', "No module named 'vendor_sdk'"],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory, compile_plugin):
    site = tmp_path_factory.mktemp("site")

    def install(package, source=None, **fields):
        (site / f"depute_{package}.py").write_text(source or PLUGIN.format(fields=fields))
        (info := site / f"depute_{package}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: depute-{package}\nVersion: 1.0\n")
        entry = f"{fields.get('name', package)} = depute_{package}"
        (info / "entry_points.txt").write_text(f"[depute]\n{entry}\n")

    def halves(module, prefix=""):
        return {part: f"{module}:{prefix}{part.title()}" for part in ("partitioner", "preprocess")}

    (site / "throwing.py").write_text(THROWING)
    install("crasher", "import vendor_sdk")
    install("quitter", "raise SystemExit(1)")
    install("hookless", "pass")
    library = str(compile_plugin(probe.SOURCE, "-DMAJOR=2"))
    ours = halves("tests.plugins.probe", "Probe")
    install("probe", name="probe", ids=["ProbeBackend"], library=library, **ours)
    install("twin_a", name="twin", ids=["A"])
    install("twin_b", name="twin", ids=["B"])
    install("thrower", name="thrower", ids=["ThrowerBackend"], **halves("throwing"))
    install("lazy", name="lazy", ids=["LazyBackend"], **halves("vendor_sdk"))
    path = os.pathsep.join([str(site), str(ROOT)])

    def run(*words):
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.run(words, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def attempts(run):
    done = run(sys.executable, "-c", TRIAL, *EXPECTED)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", EXPECTED)
def test_the_message_names_it_and_others_work(attempts, name):
    message, delegated_to_xnnpack = attempts[name]
    for words in EXPECTED[name]:
        assert words in message
    assert delegated_to_xnnpack == 1


def test_the_listing_shows_them_beside_the_working_ones(run):
    listing = run("depute", "backends").stdout
    for words in ("xnnpack", "vendor_sdk", "version 2 of the ABI", "depute-twin_a"):
        assert words in listing


@pytest.mark.parametrize("name", ["crasher", "probe", "lazy"])
def test_conformance_calls_it_broken_and_not_absent(run, name):
    done = run("depute", "conformance", name)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert EXPECTED[name][0] in done.stderr
