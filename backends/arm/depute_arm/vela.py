"""Configures and runs Vela, Arm's compiler for Ethos-U."""

import configparser
import csv
import functools
import hashlib
import importlib.util
import re
import shutil
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from depute import ExportError
from depute.plugins import ToolFailed, Unsupported, readable_size
from depute_arm.runtime import worker

# For each NPU family: its sizes in multiply-accumulates per cycle, its default `system_config`, and
# its default `memory_mode`. Shared_Sram is the default because it alone needs neither a separate
# fast memory nor room in SRAM for the weights.
_FAMILIES = {
    "ethos-u55": ((32, 64, 128, 256), "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65": ((256, 512), "Ethos_U65_High_End", "Shared_Sram"),
    "ethos-u85": ((128, 256, 512, 1024, 2048), "Ethos_U85_SYS_DRAM_Mid", "Shared_Sram"),
}
CHIPS = [f"{family}-{macs}" for family, (sizes, *_) in _FAMILIES.items() for macs in sizes]
# For each memory area, the driver's build settings that route the area through AXI port 0 or 1.
_REGION_SETTINGS = {
    "const_mem_area": ("NPU_QCONFIG=1 NPU_REGIONCFG_0=1", "NPU_QCONFIG=2 NPU_REGIONCFG_0=3"),
    "arena_mem_area": ("NPU_REGIONCFG_1=0", "NPU_REGIONCFG_1=2"),
    "cache_mem_area": ("NPU_REGIONCFG_2=1", "NPU_REGIONCFG_2=3"),
}


def _choose(what: str, given: Any, choices: Collection[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise ExportError(f"there is no {what} {given!r}. Give one of {', '.join(choices)}")
    return given


@dataclass(frozen=True)
class Vela:
    chip: str
    system_config: str
    memory_mode: str
    flags: tuple[str, ...]
    axi_ports: tuple[int, ...]  # of the weights, the scratch and the fast scratch

    @staticmethod
    def configured(
        chip: str,
        system_config: str | None,
        memory_mode: str | None,
        config: Path | None,
        optimize: str,
        arena_cache_size: int | None,
    ) -> "Vela":
        chip = _choose("Ethos-U chip", chip.lower() if isinstance(chip, str) else chip, CHIPS)
        family = chip.rpartition("-")[0]
        _, usual_system, usual_mode = _FAMILIES[family]
        path = config.absolute() if config else _arms_config()
        ini = _read_config(path)
        systems, modes = _sections(ini, "System_Config"), _sections(ini, "Memory_Mode")
        if config is None:
            systems = [name for name in systems if family[-3:].upper() in name]
        system = _choose(f"system_config for {chip} named", system_config or usual_system, systems)
        mode = _choose("memory_mode", memory_mode or usual_mode, modes)
        strategy = _choose("way to optimize named", optimize, ("performance", "size"))
        flags = [f"--config={path if config else 'Arm/vela.ini'}", f"--optimise={strategy.title()}"]
        if arena_cache_size is not None:
            if not isinstance(arena_cache_size, int) or arena_cache_size < 0:
                raise ExportError(
                    f"arena_cache_size is {arena_cache_size!r}; give bytes, as an int"
                )
            flags.append(f"--arena-cache-size={arena_cache_size}")
        return Vela(chip, system, mode, tuple(flags), _axi_ports(ini, mode))

    def compile(self, tosa: bytes, keep: Path | None = None) -> tuple[dict[str, Any], str]:
        """Return Vela's raw output and a summary. `keep` is a path prefix for saving its files."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (source := folder / "graph.tosa").write_bytes(tosa)
            arguments = [
                *(str(source), f"--output-dir={folder}", "--output-format=raw", *self.flags),
                f"--accelerator-config={self.chip}",
                f"--system-config={self.system_config}",
                f"--memory-mode={self.memory_mode}",
            ]
            try:
                _, printed = worker.call(_main, arguments + ["--verbose-performance"] * bool(keep))
            except ToolFailed as why:
                said = _reason(why, folder)
                raise Unsupported(f"Vela refuses it for {self.chip}: {said}") from None
            with np.load(folder / "graph_vela.npz") as arrays:
                compiled = {key: arrays[key] for key in arrays if "quantization" not in key}
            (summary,) = csv.DictReader(next(folder.glob("*summary*")).read_text().splitlines())
            if keep:
                (folder / "graph_vela.log").write_text(printed)
                for made in folder.glob("graph_*"):
                    shutil.copy(made, f"{keep}{made.name.removeprefix('graph')}")
        compiled["axi_ports"] = self.axi_ports
        return compiled, self._estimates(summary, compiled)

    def require(self, tosa: bytes) -> None:
        """Raise Unsupported unless a graph compiles. Cached, as partitioning asks repeatedly."""
        key = hashlib.sha256(tosa).digest()
        if key not in self._refusals:
            try:
                self.compile(tosa)
                self._refusals[key] = ""
            except Unsupported as why:
                self._refusals[key] = str(why)
        if self._refusals[key]:
            raise Unsupported(self._refusals[key])

    @functools.cached_property
    def _refusals(self) -> dict[bytes, str]:
        return {}

    def _estimates(self, summary: dict[str, str], compiled: dict[str, Any]) -> str:
        def used(*memories: str) -> float:
            return sum(float(summary[f"{memory}_memory_used"]) * 1024 for memory in memories)

        cycles, clock = float(summary["cycles_total"]), float(summary["core_clock"])
        sizes = {
            "SRAM": used("sram"),
            "flash": used("on_chip_flash", "off_chip_flash"),
            "DRAM": used("dram"),
        }
        weights, commands = (compiled[f"{part}_data"].nbytes for part in ("weight", "cmd"))
        regions = zip(_REGION_SETTINGS.values(), self.axi_ports, strict=True)
        return (
            f"Vela estimates for {self.chip} ({self.system_config}, {self.memory_mode}): "
            f"{cycles:,.0f} cycles ({cycles / clock * 1e3:.3g} ms at {clock / 1e6:g} MHz), "
            + ", ".join(f"{name} {readable_size(size)}" for name, size in sizes.items())
            + f". Its blob has {readable_size(weights)} of weights, "
            f"and {readable_size(commands)} of commands. Its region settings for the driver are "
            + " ".join(settings[port] for settings, port in regions)
        )


def _arms_config() -> Path:
    package: Any = importlib.util.find_spec("ethosu")
    return Path(next(iter(package.submodule_search_locations)), "config_files", "Arm", "vela.ini")


def _read_config(path: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(path.read_text(), str(path))
    except (OSError, ValueError, configparser.Error) as error:
        raise ExportError(f"cannot read Vela's configuration: {error}") from None
    return parser


def _sections(ini: configparser.ConfigParser, kind: str) -> list[str]:
    names = [section.partition(".") for section in ini.sections()]
    return [name for prefix, _, name in names if prefix == kind]


def _axi_ports(ini: configparser.ConfigParser, mode: str) -> tuple[int, ...]:
    """Return the AXI bus port, 0 or 1, of each memory area in a memory mode.

    This follows the ini file's `inherit` keys, and leaves it to Vela to report an invalid one.
    """
    areas: dict[str, str] = {}
    section, unseen = f"Memory_Mode.{mode}", set(ini.sections())
    while section in unseen:
        unseen.remove(section)
        areas = {**ini[section], **areas}
        section = ini[section].get("inherit", "")
    return tuple(int(areas.get(area, "").lower().startswith("axi1")) for area in _REGION_SETTINGS)


def _reason(failure: ToolFailed, folder: Path) -> str:
    """Summarize a failure. Temporary paths are removed, as the text is saved in the .pte file."""
    said = re.sub(r"[\s-]*\n[\s-]*", "; ", f"{failure.printed}\n{failure.cause}".strip())
    return said.replace(str(folder), ".")[:400]


def _main(arguments: Sequence[str]) -> None:
    from ethosu.vela import errors, vela

    try:
        status = vela.main(list(arguments))
    except errors.VelaError as error:
        raise ValueError(error.data) from None
    if status:
        raise ValueError("it failed")
