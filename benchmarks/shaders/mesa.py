"""Unpacks Debian unstable's Mesa in the build folder, and runs programs on its Vulkan drivers.

Its drm-shim libraries stand in for the kernel's drivers, so shaders compile with no GPU.
"""

import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD, BACKEND = ROOT / "build/mesa", ROOT / "backends/vulkan"
HOST = platform.machine()
# By machine: Debian's name for it, and its dynamic linker.
_MACHINES = {
    "x86_64": ("amd64", "ld-linux-x86-64.so.2"),
    "aarch64": ("arm64", "ld-linux-aarch64.so.1"),
}
_PACKAGES = "mesa-vulkan-drivers mesa-drm-shim libvulkan1 vulkan-validationlayers glslang-tools"
_DEBIAN_KEYS = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def missing() -> str:
    """Say what this machine lacks to run Mesa's compilers, or return ""."""
    if HOST not in _MACHINES or not shutil.which("apt-get") or not _DEBIAN_KEYS.exists():
        return "it needs Debian on x86-64 or aarch64"
    return ""


def _call(*words: object) -> str:
    return subprocess.run(
        list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def _debian_mirror() -> str:
    """The mirror that the system's apt uses."""
    query = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirrors = _call("apt-get", *query).split()
    if not (found := [mirror for mirror in mirrors if mirror.endswith("/debian/")]):
        raise SystemExit("apt has no mirror of Debian's main archive among its sources")
    return found[0]


def unpacked(machine: str) -> Path:
    """Return the folder of unpacked packages. apt gets its own lists, so the system is intact."""
    folder = BUILD / machine
    if (tree := folder / "tree").exists():
        return tree
    for part in ("lists/partial", "cache/archives/partial"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "status").touch()
    source = f"deb [signed-by={_DEBIAN_KEYS}] {_debian_mirror()} sid main\n"
    (folder / "sources.list").write_text(source)
    settings = {
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": folder / "lists",
        "Dir::State::Status": folder / "status",
        "Dir::Cache": folder / "cache",
        "APT::Architecture": _MACHINES[machine][0],
        "APT::Architectures": _MACHINES[machine][0],
        "Debug::NoLocking": 1,
    }
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    _call(*apt, "update")
    _call(*apt, "install", "--download-only", "--no-install-recommends", *_PACKAGES.split())
    for package in (folder / "cache/archives").glob("*.deb"):
        _call("dpkg-deb", "-x", package, folder / "unfinished")
    return (folder / "unfinished").rename(tree)


def version() -> str:
    [package] = (BUILD / HOST / "cache/archives").glob("mesa-vulkan-drivers_*")
    return package.name.split("_")[1].partition("-")[0]


def launcher(machine: str = HOST, preload: str = "") -> list[str]:
    """Return a command prefix that uses the unpacked libraries, and the newer glibc they need."""
    libraries = unpacked(machine) / f"usr/lib/{machine}-linux-gnu"
    words = [libraries / _MACHINES[machine][1], "--library-path", libraries]
    words += ["--preload", libraries / preload] if preload else []
    return [*([] if machine == HOST else [f"qemu-{machine}"]), *map(str, words)]


def environment(driver: str, machine: str = HOST) -> dict[str, str]:
    shared = unpacked(machine) / "usr/share/vulkan"
    return os.environ | {
        "VK_ICD_FILENAMES": str(shared / f"icd.d/{driver}_icd.json"),
        "VK_LAYER_PATH": str(shared / "explicit_layer.d"),
        "VK_LOADER_LAYERS_DISABLE": "~implicit~",
        "MESA_SHADER_CACHE_DISABLE": "true",
    }


def build_plugin() -> Path:
    """Build the plugin with Debian unstable's glslang, which supports cooperative matrices."""
    glslang, folder = BUILD / "glslang", BUILD / "plugin"
    command = shlex.join([*launcher(), str(unpacked(HOST) / "usr/bin/glslang")])
    glslang.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    glslang.chmod(0o755)
    _call("cmake", "-S", BACKEND, "-B", folder, f"-DGLSLANG={glslang}")
    _call("cmake", "--build", folder)
    return folder / "libdepute_vulkan.so"


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    shim: str
    # The variable that tells the shim which GPU to be, and its value.
    choice: tuple[str, str]
    machine: str = HOST

    def run(self, *words: object) -> str:
        start = launcher(self.machine, f"lib{self.shim}_noop_drm_shim.so")
        variables = environment(self.driver, self.machine) | dict([self.choice])
        variables["DEPUTE_VULKAN_LOADER"] = ""
        command = [*start, *map(str, words)]
        return subprocess.check_output(command, env=variables, text=True)


GPUS = {
    "adreno": Gpu("Adreno 740", "freedreno", "freedreno", ("FD_GPU_ID", "740")),
    # Debian builds Mali's driver only for Arm.
    "mali": Gpu("Mali-G610", "panfrost", "panfrost", ("PAN_GPU_ID", "a867"), "aarch64"),
    "amd": Gpu("AMD Navi 31", "radeon", "amdgpu", ("AMDGPU_GPU_ID", "navi31")),
    "nvidia": Gpu("NVIDIA GA102", "nouveau", "nouveau", ("NOUVEAU_CHIPSET", "172")),
}


def build_compiler(machine: str) -> Path:
    """Build compile.cpp. It needs the SPIR-V that `build_plugin` makes."""
    program, unity = BUILD / f"compile-{machine}", BUILD / "compile_all.cpp"
    parts = "blob device features loader pipelines shaders tuning".split()  # noqa: SIM905
    sources = [BACKEND / f"runtime/{part}.cpp" for part in parts]
    sources.append(Path(__file__).with_name("compile.cpp"))
    unity.write_text("".join(f'#include "{source}"\n' for source in sources))
    folders = [BACKEND / "runtime", ROOT / "core/include", BUILD / "plugin"]
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", *(f"-I{folder}" for folder in folders)]
    compiler = "c++" if machine == HOST else f"{machine}-linux-gnu-g++"
    _call(compiler, *flags, unity, "-o", program)
    return program
