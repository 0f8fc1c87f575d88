"""The backend in C, under the real executor and over a driver that records."""

import functools
import random
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import depute
import depute_arm
from depute.format import pte, schema
from depute_arm import EthosUPartitioner
from tests import RELEASED, ROOT
from tests.backends.arm.support import convnet, quantized
from tests.helpers.common import blobs

HERE = Path(__file__).with_name("device")
BOARD = ROOT / "examples" / "firmware"
BACKEND = Path(depute_arm.device_dir())
FLAGS = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic"]
FLAGS += [f"-I{folder}" for folder in (depute.include_dir(), BACKEND, HERE, BOARD)]


class Exported:
    """A file, with what Vela itself wrote for it."""

    def __init__(self, folder, *chip, **settings):
        model, (self.x,) = convnet()
        captured = quantized(model, (self.x,))
        partitioner = EthosUPartitioner(*chip, host_copy=False, intermediates=folder, **settings)
        self.program = depute.export(captured, (self.x,), partitioners=[partitioner])
        self.program.save(folder / "model.pte")
        self.x.numpy().tofile(folder / "features.bin")
        self.folder, self.vela = folder, np.load(next(folder.glob("*_vela.npz")))
        steps = [n.args[1:3] for n in captured.graph.nodes if "per_tensor" in str(n.target)]
        self.input_steps, self.output_steps = steps[0], steps[-1]

    def assert_ran(self, printed, reads=(("axi0", 300), ("axi1", 400)), probe=()):
        lines = [line.partition(" ")[::2] for line in printed.splitlines()]
        seen = {name: bytes.fromhex(digits) for name, digits in lines}
        numbers = {name: int.from_bytes(data, "little") for name, data in seen.items()}
        run = ["reserve", "commands", "weights", "weights_address", "scratch"]
        run += ["scratch_address", "fast", "intact"]
        events = [name for name in seen if name.startswith("ethos-u.")]
        calls = ["model_address", *probe, *run, "release", *run, *events, "release", "output"]
        assert [name for name, _ in lines] == calls
        assert numbers["release"] == 0, "the power was left on"
        assert "intact 00" not in printed, "the cache evicted a dirty line over the NPU's data"
        assert numbers["scratch_address"] % 32 == 0, "the scratch shares a cache line"

        assert seen["commands"] == self.vela["cmd_data"].tobytes()
        assert seen["weights"][:-32] == self.vela["weight_data"].tobytes()
        in_file = numbers["weights_address"] - numbers["model_address"]
        assert self.program.buffer[in_file:].startswith(seen["weights"]), "the weights were copied"
        assert len(seen["scratch"]) == self.vela["scratch_size"]
        scale, zero = self.input_steps
        want = ((self.x * (1 / scale)).round() + zero).clamp(-128, 127).char().numpy().tobytes()
        assert seen["scratch"][self.vela["input_offset"][0] :].startswith(want)

        scale, zero = self.output_steps
        pattern = ((np.arange(64) + self.vela["output_offset"][0]) % 251).astype(np.int8)
        want = (pattern.astype(np.float32) - zero) * np.float32(scale)
        np.testing.assert_array_equal(np.frombuffer(seen["output"], np.float32), want)
        assert {name.removeprefix("ethos-u."): numbers[name] for name in events} == {
            "cycles": 5_000_000_000,
            "npu_active": 100,
            "mac_active": 200,
            **{f"{port}_read_beats": count for port, count in reads},
        }
        return numbers

    def changed(self, blob, **specs):
        """Return the path of a copy with another blob, and more compile specs."""
        contents = pte.parse(memoryview(self.program.buffer))
        contents.blobs[0] = memoryview(blob)
        (delegate,) = contents.plans[0].delegates
        delegate.compile_specs += [schema.CompileSpec(*spec) for spec in specs.items()]
        (path := self.folder / "changed.pte").write_bytes(b"".join(pte.serialize(contents)))
        return path


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return Exported(tmp_path_factory.mktemp("u55"))


@pytest.fixture(scope="module")
def app(exported):
    """Runs a file on a board with a data cache. `defines` are the firmware's build settings."""
    library = Path(depute.cmake_dir()).parents[1]
    sources = [BACKEND / "ethos_u.c", *(HERE / f"{name}.c" for name in ("driver", "cache", "app"))]
    links = [f"-L{library}", f"-Wl,-rpath,{library}", "-ldepute"]

    @functools.cache
    def build(defines):
        program = exported.folder / f"app {defines}"
        flags = [*FLAGS, *(f"-D{define}" for define in defines.split())]
        subprocess.run(["cc", *flags, *sources, *links, "-o", program], check=True)
        return program

    def run(model, fast=0, fails=0, ports="***", defines=""):
        features = exported.folder / "features.bin"
        words = [build(defines), model, features, str(fast), str(fails), ports]
        return subprocess.run(words, capture_output=True, text=True, timeout=60)

    return run


def region_settings(text):
    return " ".join(re.findall(r"NPU_\w+=\d", text))


def test_a_run_and_its_counters(exported, app):
    exported.assert_ran(app(exported.folder / "model.pte").stdout)


def test_firmware_that_defines_the_drivers_cache_hooks(exported, app):
    exported.assert_ran(app(exported.folder / "model.pte", defines="FIRMWARE_HOOKS").stdout)


def test_a_cache_out_of_reach_is_a_warning(exported, app):
    result = app(exported.folder / "model.pte", defines="NO_ACCESS_TO_THE_CACHE")
    assert result.returncode == 0
    assert len(re.findall("warning: .*define depute_ethos_u_flush_cache", result.stdout)) == 1


@pytest.mark.parametrize("cache_is_on", [False, True])
def test_the_cache_maintenance_of_a_cortex_m(cache_is_on, tmp_path):
    source = (BACKEND / "ethos_u.c").read_text()
    if cache_is_on:
        # QEMU's CCR never has the data cache's bit. Its CPUID has that bit, so read that instead.
        source = source.replace("0xe000ed14", "0xe000ed00")
    (tmp_path / "ethos_u.c").write_text(source)
    words = [*FLAGS, "-mcpu=cortex-m55", "-Os", "-ffunction-sections", "-Wl,--gc-sections"]
    words += ["-nostartfiles", f"-T{BOARD / 'an547.ld'}", "-o", tmp_path / "flush.elf"]
    sources = [tmp_path / "ethos_u.c", HERE / "flush.c", BOARD / "board.c"]
    subprocess.run(["arm-none-eabi-gcc", *words, *sources], check=True)
    board = ["-M", "mps3-an547", "-nographic", "-semihosting-config", "enable=on,userspace=on"]
    board += ["-nic", "none", "-trace", "nvic_sysreg_write", "-kernel", tmp_path / "flush.elf"]
    result = subprocess.run(
        ["qemu-system-arm", *board], input="", capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stderr
    flushed = [int(at, 16) - 0x21000000 for at in re.findall(r"0xf70 data (\w+)", result.stderr)]
    assert flushed == ([32, 64, 96, 256] if cache_is_on else [])


def test_a_multi_variant_driver(exported, app, tmp_path):
    """The board has a U55-128 and a U85-256."""
    run = functools.partial(app, defines="ETHOSU_MULTI_VARIANT")
    probe = ["reserve", "release"]  # The load asks whether the board has the file's NPU.
    printed = run(exported.folder / "model.pte").stdout
    exported.assert_ran(printed, [("axi0", 500), ("axi1", 600)], probe)
    u85 = Exported(tmp_path, "ethos-u85-256")
    u85.assert_ran(run(tmp_path / "model.pte").stdout, [("sram", 300), ("ext", 400)], probe)

    (blob,) = blobs(exported.program)
    config = blob.index(b"COP1") + 8
    for word, message in (
        (0x00000008, "is for an ethos-u55-256, but the driver has none. Call ethosu_init_ex"),
        (0x10000009, "is for an ethos-u65-512,"),
        (0x30000007, "no known NPU"),
        (0x00000004, "no known NPU"),
    ):
        result = run(exported.changed(blob[:config] + struct.pack("<I", word) + blob[config + 4 :]))
        assert result.returncode == 1 and message in result.stdout, result.stdout


@pytest.mark.parametrize(
    ("chip", "mode", "ports", "defines"),
    [
        ("ethos-u85-128", "Sram_Only", "000", ""),
        ("ethos-u65-256", "Dedicated_Sram_384KB", "110", ""),
        ("ethos-u65-256", None, "100", "NPU_REGIONCFG_1=2"),  # version 1.0's default for the U65
    ],
)
def test_a_bus_error_names_the_region_settings(chip, mode, ports, defines, app, tmp_path):
    exported = Exported(tmp_path, chip, memory_mode=mode)
    run = functools.partial(app, tmp_path / "model.pte", int(exported.vela["scratch_fast_size"]))
    failed = run(ports=ports, defines=defines)
    remedy = region_settings(failed.stdout)
    assert failed.returncode == 1 and remedy
    assert remedy == region_settings(exported.program.report.notes[0])
    exported.assert_ran(run(ports=ports, defines=remedy).stdout)
    # The settings need not match the mode on a board whose ports reach all its memory.
    exported.assert_ran(run(defines=defines).stdout)


def test_the_memory_mode_of_executorchs_files(exported, app):
    from executorch.backends.arm.ethosu import EthosUCompileSpec

    blob = blobs(exported.program)[0].replace(b"dpU1", bytes(4))

    def default_for(chip):
        specs = {spec.key: spec.value for spec in EthosUCompileSpec(chip)._to_list()}
        return exported.changed(blob, compile_flags=specs["compile_flags"])

    for chip, values in ("u55-128", "2301"), ("u85-256", "1101"), ("u65-256", "2321"):
        failed = app(default_for(f"ethos-{chip}"), fast=1024, fails=1)
        assert "".join(re.findall(r"=(\d)", failed.stdout)) == values
    refused = app(default_for("ethos-u65-256")).stdout
    assert "too little fast memory" in refused and "commands" not in refused
    result = app(default_for("ethos-u65-256"), fast=1024)
    assert result.returncode == 0 and result.stdout.count("may write past it") == 1


def test_a_file_that_records_no_ports(exported, app):
    older = exported.changed(blobs(exported.program)[0].replace(b"dpP1", bytes(4)))
    assert app(older).returncode == 0
    assert "that mode's NPU_QCONFIG and NPU_REGIONCFG settings" in app(older, fails=1).stdout
    assert app(RELEASED / "arm_ethos_u_v1.pte").returncode == 0


def test_a_failure_of_the_npu_frees_the_driver(exported, app):
    result = app(exported.folder / "model.pte", fails=1)
    assert result.returncode == 1 and "the Ethos-U driver failed" in result.stdout
    assert "release 0000000000000000" in result.stdout


def test_dedicated_sram(tmp_path, app):
    exported = Exported(tmp_path, "ethos-u65-256", memory_mode="Dedicated_Sram_256KB")
    needed = int(exported.vela["scratch_fast_size"])
    assert needed and exported.assert_ran(app(tmp_path / "model.pte", needed).stdout)["fast"]
    refused = app(tmp_path / "model.pte", needed - 1).stdout
    assert "too little fast memory" in refused and "commands" not in refused


def test_damaged_blobs(exported, app):
    def run(blob):
        return app(exported.changed(blob))

    (blob,) = blobs(exported.program)

    def changed(block, offset, word):
        at = blob.index(block) + offset
        return blob[:at] + struct.pack("<i", word) + blob[at + 4 :]

    for damaged in (
        *(blob[:size] for size in (0, 31, 32, 64, len(blob) - 32, len(blob) - 1)),
        changed(b"cmd_data", 16, -1),
        changed(b"cmd_data", 32, 0),
        changed(b"scratch_size", 32, 16),
        changed(b"inputs", 32, 2),
        *(changed(ports, 32 + at, -1) for ports in (b"inputs", b"outputs") for at in (4, 32, 36)),
    ):
        result = run(damaged)
        assert result.returncode == 1 and "the blob" in result.stdout, result.stdout
    noise = random.Random(0)
    for at in (*range(0, 64, 4), *range(blob.index(b"inputs"), len(blob), 4)):
        assert run(blob[:at] + noise.randbytes(4) + blob[at + 4 :]).returncode in (0, 1)


@pytest.mark.parametrize("npu", ["ETHOSU55", "ETHOSU65", "ETHOSU85", "ETHOSU_MULTI_VARIANT"])
def test_it_compiles_for_cortex_m_with_no_heap(npu, tmp_path):
    built = tmp_path / "ethos_u.o"
    words = [*FLAGS, "-mcpu=cortex-m55", "-Os", f"-D{npu}", "-c", BACKEND / "ethos_u.c"]
    subprocess.run(["arm-none-eabi-gcc", *words, "-o", built], check=True)
    needs = subprocess.check_output(["arm-none-eabi-nm", "-uj", built], text=True).split()
    assert "ethosu_invoke_v3" in needs
    assert all(name.lower().startswith(("ethosu_", "mem", "strcmp")) for name in needs), needs


@pytest.mark.slow
def test_on_an_emulated_cortex_m55(exported):
    folder = exported.folder
    settings = [f"-DDEVICE_DIR={BACKEND}", "-DDEPUTE_WERROR=ON", "-DCMAKE_BUILD_TYPE=MinSizeRel"]
    toolchain = ["--toolchain", BOARD / "cortex-m55.cmake"]
    subprocess.run(
        ["cmake", "-S", HERE, "-B", folder, "-GNinja", *toolchain, *settings], check=True
    )
    subprocess.run(["cmake", "--build", folder, "-j1"], check=True)
    board = ["-M", "mps3-an547", "-nographic", "-semihosting", "-kernel", folder / "app.elf"]
    result = subprocess.run(
        ["qemu-system-arm", *board], input="", capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    exported.assert_ran(result.stderr)
