"""Builds a backend with the host, under ASan and UBSan. `make setup` must have run."""

import os
import re
import shutil
import subprocess
from importlib import resources
from pathlib import Path

from tests import ROOT

HERE = Path(__file__).parent
BUILD = ROOT / "build" / "fuzz-backends"
BACKENDS = ("xnnpack", "cadence", "vulkan", "mps", "arm", "qualcomm", "mediatek")
# These take a minute each to compile, so the quick tests link the installed library.
LARGE = ("xnnpack", "vulkan", "mps")

_SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# Tracing comparisons would take a quarter of the time.
_COVERAGE = ["-fsanitize-coverage=inline-8bit-counters,pc-table"]
_FLAGS = ["-gline-tables-only", f"-I{ROOT}/core/include", '-DDEPUTE_PLUGIN_VERSION=""']
# What each stand-in replaces.
_REPLACED = {"qualcomm": "ort.cpp", "mediatek": "litert.cpp"}


def _compile(name, sources, *flags):
    """All the sources as one object. ccache, if it is there, knows when that can be skipped."""
    is_c = sources[0].suffix == ".c"
    unit = BUILD / f"{name}{sources[0].suffix}"
    unit.write_text("".join(f'#include "{source}"\n' for source in sources))
    compiler = ["clang"] if is_c else ["clang++", "-std=c++17"]
    cache = ["ccache"] if shutil.which("ccache") else []
    made = f"{unit}.o"
    subprocess.run([*cache, *compiler, *_FLAGS, *flags, "-c", unit, "-o", made], check=True)
    return made


def _installed(name):
    return Path(str(resources.files(f"depute_{name}") / f"libdepute_{name}.so"))


def _setup_folder(name):
    return next((ROOT / "backends" / name / "build").glob("*/build.ninja")).parent


def _xnnpack(sources, flags, tag):
    """XNNPACK and our vector loops are as `make setup` built them. Fences watch those."""
    rules = (_setup_folder("xnnpack") / "build.ninja").read_text()
    prefix = Path(re.search(r"(\S+)/lib/libXNNPACK\.a", rules)[1])
    includes = [f"-isystem{prefix}/include"]
    made = [_compile(f"{tag}-{n}", sources[n::3], *flags, *includes) for n in range(3)]
    made += _setup_folder("xnnpack").glob("CMakeFiles/*/isa_*.cpp.o")
    libraries = ("XNNPACK", "microkernels-prod", "cpuinfo")
    return made + [prefix / "lib" / f"lib{library}.a" for library in libraries]


def _plugin(name, flags, tag):
    """What to link."""
    runtime = ROOT / "backends" / name / ("depute_arm/device" if name == "arm" else "runtime")
    sources = sorted(s for s in runtime.glob("*.c*") if s.name != _REPLACED.get(name))
    sources += (HERE / "stand_ins").glob(f"{name}.c*")
    flags, libraries = [*flags, f"-I{runtime}"], []
    if name == "xnnpack":
        return _xnnpack(sorted(runtime.rglob("*.cpp")), flags, tag)
    if name == "mps":
        mlx = Path(str(resources.files("mlx") / "lib")).parent
        flags += ["-std=c++20", f"-isystem{mlx}/include"]
        libraries = [mlx / "lib/libmlx.so", f"-Wl,-rpath,{mlx}/lib"]
    flags += {
        "arm": [f"-I{ROOT}/tests/backends/arm/device", "-w"],
        "cadence": ["-fwrapv", "-D_GNU_SOURCE=", f"-I{runtime.parent}/include"],
        "vulkan": [f"-I{_setup_folder('vulkan')}", f"-I{runtime.parent}/depute_vulkan/include"],
    }.get(name, [])
    return [_compile(tag, sources, *flags), *libraries]


def build(name, main):
    """The program for a backend, where `main` is "fuzzer" or "replay"."""
    BUILD.mkdir(parents=True, exist_ok=True)
    fuzzes, program = main == "fuzzer", BUILD / f"{name}-{main}"
    if fuzzes:
        # These two spend their time in the vendor's code.
        level = "-O0" if name in ("mps", "vulkan") else "-O1"
        parts = _plugin(name, [level, *_COVERAGE, *_SANITIZE], program.name)
        parts.append("-fsanitize=fuzzer")
    elif name in LARGE:
        parts = [_installed(name), f"-Wl,-rpath,{_installed(name).parent}"]
    else:
        parts = _plugin(name, _SANITIZE, program.name)
    # The host is not instrumented, which keeps it quick and out of the figures.
    sources = [HERE / f"{part}.cpp" for part in ("host", "mutate", main)]
    host = _compile(main, sources, "-O1" if fuzzes else "-O0", "-D__SANITIZE_ADDRESS__")
    subprocess.run(["clang++", *_SANITIZE, host, *parts, "-o", program], check=True)
    return program


def xnnpack_for_thread_sanitizer():
    """The plugin. Of our vector loops, the sanitizer sees those of DEPUTE_ISA=baseline."""
    BUILD.mkdir(parents=True, exist_ok=True)
    flags, library = ["-O0", "-fsanitize=thread", "-fPIC"], BUILD / "xnnpack-threads.so"
    parts = _plugin("xnnpack", flags, library.stem)
    source = _setup_folder("xnnpack") / "isa_baseline.cpp"
    loops = _compile("baseline-threads", [source], *flags, f"-I{ROOT}/backends/xnnpack/runtime")
    parts = [part for part in parts if source.name not in str(part)]
    subprocess.run(["clang++", "-shared", loops, *parts, "-o", library], check=True)
    return library


def environment(name, shaders=False):
    # LeakSanitizer needs ptrace, which containers often forbid. The host counts its own memory.
    found = os.environ | {"ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=16:handle_abort=1"}
    if name == "vulkan" and not shaders:
        loader, source = BUILD / "no_shaders.so", HERE / "stand_ins/no_shaders.c"
        subprocess.run(["clang", "-shared", "-fPIC", source, "-o", loader], check=True)
        found["DEPUTE_VULKAN_LOADER"] = str(loader)
    return found
