"""The backend in C, under the real executor and over a driver that records."""

import random
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import depute
import depute_arm
from depute.format import pte
from depute_arm import EthosUPartitioner
from tests import ROOT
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

    def assert_ran(self, printed):
        lines = [line.partition(" ")[::2] for line in printed.splitlines()]
        seen = {name: bytes.fromhex(digits) for name, digits in lines}
        numbers = {name: int.from_bytes(data, "little") for name, data in seen.items()}
        run = ["reserve", "commands", "weights", "weights_address", "scratch", "fast"]
        events = [name for name in seen if name.startswith("ethos-u.")]
        calls = ["model_address", *run, "release", *run, *events, "release", "output"]
        assert [name for name, _ in lines] == calls
        assert numbers["release"] == 0, "the power was left on"

        assert seen["commands"] == self.vela["cmd_data"].tobytes()
        assert seen["weights"][:-16] == self.vela["weight_data"].tobytes()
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
            "axi0_read_beats": 300,
            "axi1_read_beats": 400,
        }
        return numbers


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return Exported(tmp_path_factory.mktemp("u55"))


@pytest.fixture(scope="module")
def app(exported):
    library, program = Path(depute.cmake_dir()).parents[1], exported.folder / "app"
    sources = [BACKEND / "ethos_u.c", HERE / "driver.c", HERE / "app.c"]
    links = [f"-L{library}", f"-Wl,-rpath,{library}", "-ldepute"]
    subprocess.run(["cc", *FLAGS, *sources, *links, "-o", program], check=True)

    def run(model, fast=0, fails=0):
        words = [program, model, exported.folder / "features.bin", str(fast), str(fails)]
        return subprocess.run(words, capture_output=True, text=True, timeout=60)

    return run


def test_a_run_and_its_counters(exported, app):
    exported.assert_ran(app(exported.folder / "model.pte").stdout)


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


def test_damaged_blobs(exported, app, tmp_path):
    def run(blob):
        contents = pte.parse(memoryview(exported.program.buffer))
        contents.blobs[0] = memoryview(blob)
        (tmp_path / "damaged.pte").write_bytes(b"".join(pte.serialize(contents)))
        return app(tmp_path / "damaged.pte")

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


@pytest.mark.parametrize("npu", ["ETHOSU55", "ETHOSU65", "ETHOSU85"])
def test_it_compiles_for_cortex_m_with_no_heap(npu, tmp_path):
    built = tmp_path / "ethos_u.o"
    words = [*FLAGS, "-mcpu=cortex-m55", "-Os", f"-D{npu}", "-c", BACKEND / "ethos_u.c"]
    subprocess.run(["arm-none-eabi-gcc", *words, "-o", built], check=True)
    needs = subprocess.check_output(["arm-none-eabi-nm", "-uj", built], text=True).split()
    assert "ethosu_invoke_v3" in needs
    assert all(name.lower().startswith(("ethosu_", "mem")) for name in needs), needs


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
