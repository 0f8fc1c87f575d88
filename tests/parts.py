"""The named parts of `make test-all`. Each takes under 30 minutes on two cores.

`python -m tests.parts [NAME ...]` runs the named parts, or all of them, and `--list` lists them.
"""

import argparse
import subprocess
import sys
import time
from dataclasses import dataclass

from tests import ROOT

EVERY_BACKEND = " ".join(sorted(p.parent.name for p in ROOT.glob("backends/*/pyproject.toml")))


@dataclass(frozen=True)
class Part:
    """The slow tests of some folders and files. Each list is a string of words."""

    summary: str
    paths: str  # glob patterns, relative to tests/
    backends: str = "xnnpack"  # the backends to build, which also installs their system packages
    packages: str = ""  # further system packages, as the names of lists in requirements/

    def test_paths(self):
        return [path for glob in self.paths.split() for path in sorted(ROOT.glob(f"tests/{glob}"))]


def _backend(name, summary, also="", packages=""):
    return Part(summary, f"backends/{name}", f"xnnpack {name} {also}", packages)


# The part "quick" is `make test`, so it is not in this table.
PARTS = {
    "compiler": Part(
        "500 random graphs, and reproducible files on every backend",
        "compiler verify graph partitioners cli fuzz backends/test_*.py test_*.py",
        EVERY_BACKEND,
    ),
    "runtime": Part(
        "files over 4 GB, ThreadSanitizer, profiling and training",
        "runtime devtools training",
        packages="sanitizers",
    ),
    "kernels": Part("all of PyTorch's OpInfo database, and NEON", "kernels", packages="cross"),
    "models": Part("architectures and workloads, in float and int8", "models quantizers"),
    "llm": Part("real language models, and Whisper", "llm/test_[!n]*.py", EVERY_BACKEND, "text"),
    "tasks": Part(
        "pretrained models of each task, and tokenizers", "tasks text", packages="text java"
    ),
    "llm-npu": Part("distilgpt2 on the NPUs", "llm/test_npus.py", "qualcomm mediatek", "text"),
    "plugins": Part("the whole conformance kit, and the scaffolds' own tests", "plugins"),
    "xnnpack": _backend("xnnpack", "conformance, also on aarch64, and NEON", packages="cross"),
    "arm": _backend("arm", "conformance on each target, models, and a Cortex-M55"),
    "cadence": _backend("cadence", "conformance, and random chains of views"),
    "coreml": _backend(
        "coreml", "conformance, also on a mock of Core ML, and models", packages="sanitizers"
    ),
    "mediatek": _backend("mediatek", "conformance, and models"),
    "mps": _backend("mps", "conformance, OpInfo, and models", "coreml"),
    "openvino": _backend("openvino", "conformance, and models"),
    "qualcomm": _backend("qualcomm", "conformance, and models on several chips"),
    "vulkan": Part(
        "conformance on lavapipe",
        "backends/vulkan/test_conformance*.py backends/vulkan/test_graphs.py",
        "xnnpack vulkan",
        "test",
    ),
    "vulkan-paths": Part(
        "SwiftShader, each path and family of GPUs, and models",
        "backends/vulkan/test_[!cg]*.py",
        "xnnpack vulkan",
        "test",
    ),
    "sdk": Part(
        "the SDK's archives, and firmware",
        "sdk/test_*.py firmware",
        "xnnpack vulkan qualcomm mediatek cadence",
        "cross java",
    ),
    "android": Part(
        "the AAR, the example app and its manual", "sdk/android", "xnnpack mediatek", "java android"
    ),
    "swift": Part(
        "the Swift package, and the iOS example's logic", "swift", "xnnpack coreml", "swift"
    ),
    "wheels": Part(
        "sdists and wheels, each installed in a clean environment",
        "release/test_docs.py release/test_install.py release/test_surface.py",
        EVERY_BACKEND,
    ),
    "manylinux": Part(
        "portable wheels, on Python 3.10 and 3.14", "platforms/test_manylinux.py", packages="cross"
    ),
    "windows": Part(
        "the SDK and the wheels, under Wine",
        "platforms/test_windows.py",
        "xnnpack vulkan openvino",
        "windows",
    ),
    "macos": Part(
        "linking the SDK and the wheels, and the workflows",
        "platforms/test_macos.py platforms/test_portable_source.py",
        "xnnpack vulkan openvino",
        "sanitizers",
    ),
    "torch-2.14": Part(
        "export and XNNPACK's conformance", "platforms/test_torch_2_14.py", EVERY_BACKEND
    ),
    "torch-2.15": Part("files to and from ExecuTorch 1.6", "platforms/test_executorch_1_6.py"),
    "torch-2.16": Part(
        "export and XNNPACK's conformance", "platforms/test_torch_2_16.py", EVERY_BACKEND
    ),
    "git": Part("each extra installed from Git", "release/test_install_from_git.py", EVERY_BACKEND),
}


def make_arguments(name):
    if name == "quick":
        return ["test"]
    part = PARTS[name]
    paths = " ".join(str(path.relative_to(ROOT)) for path in part.test_paths())
    settings = {"PATHS": paths, "BACKENDS": part.backends, "PACKAGES": part.packages}
    return ["test-slow", *(f"PART_{key}={value}" for key, value in settings.items())]


def main(arguments=None):
    summaries = {"quick": "the tests of `make test`"} | {n: p.summary for n, p in PARTS.items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--list", action="store_true")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in summaries]:
        parser.error(f'there is no part "{unknown[0]}". The parts are {", ".join(summaries)}')
    if options.list:
        print(*(f"{name:14}{summary}" for name, summary in summaries.items()), sep="\n")
        return 0

    lines, failed = [], []
    for name in options.names or summaries:
        print(f"Running the part {name}", flush=True)
        start = time.monotonic()
        if subprocess.run(["make", *make_arguments(name)], cwd=ROOT).returncode:
            failed.append(name)
        minutes = (time.monotonic() - start) / 60
        lines.append(f"{name:14}{'FAILED' if name in failed else 'passed'} in {minutes:.1f} min")
    print(*lines, f"Failed: {' '.join(failed)}" if failed else "No part failed.", sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
