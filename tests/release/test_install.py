"""Installing outside the checkout, as a user would."""

import json
import platform
import re
import shutil
import sys
import tarfile
import zipfile
from itertools import chain

import pytest

from tests import RELEASED, ROOT
from tests.helpers.cross import make_dist
from tests.helpers.manual import blocks
from tests.release.environments import (
    BACKENDS,
    EXTRAS,
    FIRST_MODEL,
    ONLY_ON_X86,
    Environment,
    declared,
    project,
    run,
)

FILES = {
    "arm": "arm_tosa_v1.pte",
    "cadence": "cadence_v1.pte",
    "coreml": "coreml_v1.pte",
    "mediatek": "mediatek_v1.pte",
    "mps": "mps_v1.pte",
    "openvino": "openvino_v1.pte",
    "qualcomm": "qualcomm_v1_graph.pte",
    "vulkan": "vulkan_v1.pte",
    "xnnpack": "v1.pte",
}
# Others' code inside each wheel, whose licence must be there too.
INSIDE = {
    "depute": {"json", "pcre2", "pybind11", "utf8proc"},
    "depute_mps": {"mlx"},
    "depute_xnnpack": {"cpuinfo", "fxdiv", "pthreadpool", "xnnpack"},
}
SIZES = """if True:
    import importlib.metadata, json
    added = [p for p in importlib.metadata.distributions() if p.name != "numpy"]
    print(json.dumps({p.name: sum(f.locate().stat().st_size for f in p.files) for p in added}))
"""
RUN_EACH = """if True:
    import sys
    from depute.cli.main import main
    print(*(main(["run", file]) for file in sys.argv[1:]))
"""


def wheels_of(folder, *backends):
    names = ["depute", *(f"depute_{name}" for name in backends)]
    return [next(folder.glob(f"{name}-*.whl")) for name in names]


def check_wheel(path):
    package, wheel = path.name.partition("-")[0], zipfile.ZipFile(path)
    names = wheel.namelist()
    (info,) = {name.partition("/")[0] for name in names if ".dist-info/" in name}
    assert f"{package}/py.typed" in names
    assert not [name for name in names if "__pycache__" in name]
    assert wheel.read(f"{info}/licenses/LICENSE") == (ROOT / "LICENSE").read_bytes()
    assert " @ " not in wheel.read(f"{info}/METADATA").decode(), "it names this checkout"
    notice = wheel.read(f"{info}/licenses/NOTICE").decode().lower()
    inside = set(re.findall(rf"^{package}/licenses/(.+)", "\n".join(names), re.M))
    assert inside == INSIDE.get(package, set())
    assert all(name in notice for name in inside)


def check_runtime_only(environment):
    sizes = json.loads(environment.run("python", "-c", SIZES))
    assert set(sizes) == {"depute", "depute-xnnpack", "packaging", "pluggy"}
    print(added := sum(sizes.values()), "bytes besides NumPy")
    assert added < 15e6
    file = RELEASED / FILES["xnnpack"]
    for runner in (["depute", "run"], ["depute-run"]):
        environment.run(*runner, file)
    for words in (["export", "model.pt2"], ["strip", file.with_name("debug_and_tests_v1.pte")]):
        with pytest.raises(AssertionError, match='its extra "export"'):
            environment.run("depute", *words, "-o", "out.pte")


def test_the_wheels_of_this_build(tmp_path):
    """They are packed from the checkout's build folders, so nothing is compiled again."""
    build = ["wheel", "--no-deps", "--no-build-isolation", "-Ccmake.define.DEPUTE_WERROR=ON"]
    run(sys.executable, "-m", "pip", *build, ROOT, ROOT / "backends/xnnpack", cwd=tmp_path)
    for wheel in (wheels := wheels_of(tmp_path, "xnnpack")):
        check_wheel(wheel)
    environment = Environment(tmp_path, declared("xnnpack"))
    environment.pip("install", *wheels)
    check_runtime_only(environment)
    environment.borrow(declared("xnnpack", "export"))
    model, app = blocks("docs/getting-started.md", "python")
    (tmp_path / "model.py").write_text(model)
    assert "xnnpack" in environment.run("sh", "-ec", *blocks("docs/getting-started.md", "sh"))
    environment.run("python", "-c", app)


@pytest.mark.parametrize("backend", [None, *BACKENDS])
def test_the_notice_names_every_dependency(backend):
    ours = project(backend)["project"]
    needs = chain(ours["dependencies"], *ours.get("optional-dependencies", {}).values())
    notice = (ROOT / "backends" / backend / "NOTICE" if backend else ROOT / "NOTICE").read_text()
    for name in {re.match(r"[\w-]+", need)[0] for need in needs}:
        assert name in notice or name.startswith("depute-")
    assert ours["version"] == project()["project"]["version"]


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    ours = f"--platforms manylinux-{platform.machine()} --pythons 3.{sys.version_info.minor}"
    make_dist(folder := tmp_path_factory.mktemp("dist"), ours)
    return folder


@pytest.mark.slow
def test_each_package_has_an_sdist_and_a_wheel(dist):
    for wheel in wheels_of(dist, *BACKENDS):
        check_wheel(wheel)
        (sdist,) = dist.glob(f"{wheel.name.partition('-')[0]}-*.tar.gz")
        with tarfile.open(sdist) as archive:
            assert all(member.isfile() for member in archive)


@pytest.mark.slow
def test_running_alone_is_small(tmp_path, dist, install):
    install(environment := Environment(tmp_path), *wheels_of(dist, "xnnpack"))
    check_runtime_only(environment)


@pytest.mark.slow
@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_from_wheels(tmp_path, dist, install, extra):
    environment = Environment(tmp_path, ["torch"])
    core, plugin = wheels_of(dist, extra)
    install(environment, "--no-compile", f"{core}[{extra}]", plugin)
    environment.run("python", FIRST_MODEL, extra)


@pytest.mark.slow
def test_uninstalling_a_plugin_leaves_the_others(tmp_path, dist, install):
    """With no torch, so this also shows that each backend runs on what it declares itself."""
    names = [name for name in BACKENDS if name not in ONLY_ON_X86]
    install(environment := Environment(tmp_path), "--no-compile", *wheels_of(dist, *names))
    files = [RELEASED / FILES[name] for name in names]
    for gone, name in enumerate(names):
        statuses = environment.run("python", "-c", RUN_EACH, *files).splitlines()[-1].split()
        assert statuses == ["1"] * gone + ["0"] * (len(names) - gone), names
        environment.pip("uninstall", "-y", f"depute-{name}")
    assert json.loads(environment.run("depute", "backends", "--json")) == []


@pytest.mark.slow
def test_the_demo_outside_the_checkout(tmp_path, dist, install):
    environment = Environment(tmp_path, ["torch", "transformers", "scikit-image"])
    core, plugin = wheels_of(dist, "xnnpack")
    install(environment, "--no-compile", f"{core}[xnnpack]", plugin)
    shutil.copytree(ROOT / "examples/classify", tmp_path / "classify")
    environment.run("python", "classify/export_model.py", "out")
    assert "cat" in environment.run("python", "classify/classify.py", "out").split("\n")[1]
