"""Specifications, chips, their settings, and what the user is told."""

import re
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute_arm import ArmQuantizer, EthosUPartitioner, TosaPartitioner
from depute_arm.vela import CHIPS
from tests.backends.arm.support import assert_only_conversions_are_left, convnet, quantized
from tests.helpers.common import Fn, blobs
from tests.helpers.manual import blocks

MODEL, INPUTS = convnet()


@pytest.fixture(scope="module")
def int8():
    return quantized(MODEL, INPUTS)


def export(model, partitioner, inputs=INPUTS, **settings):
    return depute.export(model, inputs, partitioners=[partitioner], **settings)


def reasons(program):
    return " ".join(fallback.reason for fallback in program.report.fallbacks)


@pytest.mark.parametrize(
    "given",
    ["TOSA-0.80+BI", "TOSA-1.0", "TOSA-1.0+FP+int16", "TOSA-1.0+INT+bf16", "INT", "", None],
)
def test_an_unknown_specification(given):
    with pytest.raises(depute.ExportError, match=r"Give TOSA-1.0\+INT, TOSA-1.0\+FP.*\+int16"):
        TosaPartitioner(given)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chip": "ethos-u55-512"}, "'ethos-u55-512'.*ethos-u55-256, ethos-u65-256.*u85-2048"),
        ({"chip": 128}, "ethos-u55-128"),
        ({"system_config": "Ethos_U85_SYS_DRAM_Mid"}, "ethos-u55-128.*Ethos_U55_Deep_Embedded"),
        ({"memory_mode": "Shared"}, "Sram_Only, Shared_Sram, Dedicated_Sram"),
        ({"memory_mode": "Dedicated_Sram"}, "Dedicated_Sram.*arena_mem_area"),
        ({"optimize": "speed"}, "performance, size"),
        ({"arena_cache_size": "1M"}, "give bytes"),
        ({"config": "missing.ini"}, "missing.ini"),
    ],
)
def test_wrong_settings_for_a_chip(settings, message):
    with pytest.raises(depute.ExportError, match=message):
        EthosUPartitioner(**settings)


@pytest.mark.parametrize("partitioner", [TosaPartitioner("TOSA-1.0+INT"), EthosUPartitioner()])
def test_a_float_model_for_an_integer_target(partitioner):
    with pytest.warns(UserWarning, match='only integers.*quantizer="arm".*ArmQuantizer'):
        program = export(MODEL, partitioner)
    assert not program.report.partitions
    assert "ArmQuantizer" in reasons(program) and "ArmQuantizer" in program.report.notes[0]


def test_every_chip(int8):
    from ethosu.vela.architecture_features import Accelerator

    assert Accelerator.member_list() == CHIPS
    edge, found = depute.to_edge(int8), set()
    for chip in CHIPS:
        program = edge.to_backend([EthosUPartitioner(chip)]).to_executorch()
        assert_only_conversions_are_left(program)
        estimates = rf"{chip} .*: [1-9][\d,]+ cycles .* SRAM [1-9].*, flash "
        assert re.search(estimates, str(program.report))
        found.update(blobs(program))
    assert len(found) == len(CHIPS)


def test_a_system_of_ones_own(int8, tmp_path):
    (config := tmp_path / "my board.ini").write_text(
        "[System_Config.Slow]\ncore_clock=50e6\naxi0_port=Sram\naxi1_port=OffChipFlash\n"
        "Sram_clock_scale=1.0\nOffChipFlash_clock_scale=0.125\n"
        "[Memory_Mode.Mine]\nconst_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0\n"
    )
    settings = {"system_config": "Slow", "memory_mode": "Mine"}
    program = export(int8, EthosUPartitioner(config=config, arena_cache_size=4096, **settings))
    assert "(Slow, Mine)" in program.report.notes[0] and "at 50 MHz" in program.report.notes[0]


def test_vela_decides_for_each_chip():
    model, x = Fn(lambda c, x: torch.where(c, x, -x)), (torch.rand(4, 8) < 0.5, torch.randn(4, 8))
    captured = depute.quantize(model, x, quantizer="arm", calibration=[x])
    assert_only_conversions_are_left(export(captured, EthosUPartitioner("ethos-u85-128"), x))
    program = export(captured, EthosUPartitioner("ethos-u55-64"), x)
    assert "Vela refuses it for ethos-u55-64: " in reasons(program) and program.report.partitions
    (got,), want = depute.load(program.buffer).run(*x), captured.module()(*x)
    np.testing.assert_allclose(got, want, atol=1e-6)


def test_the_host_copy(int8):
    tosa = export(int8, TosaPartitioner("TOSA-1.0+INT"))
    both, device = (export(int8, EthosUPartitioner(host_copy=keep)) for keep in (True, False))
    assert blobs(both) == blobs(device)
    assert len(both.buffer) - len(device.buffer) > len(blobs(tosa)[0]) - 256
    np.testing.assert_array_equal(*(depute.load(p.buffer).run(*INPUTS) for p in (tosa, both)))
    with pytest.raises(depute.Unavailable, match="host_copy=True"):
        depute.load(device.buffer).run(*INPUTS)


def test_intermediates_are_kept_and_change_nothing(int8, tmp_path):
    folder = tmp_path / "new folder"
    program = export(int8, EthosUPartitioner(intermediates=folder))
    assert program.buffer == export(int8, EthosUPartitioner()).buffer
    assert {path.name[12:] for path in folder.iterdir()} == {
        *(".tosa", "_vela.npz", "_vela.log", "_per-layer.csv"),
        "_summary_Ethos_U55_High_End_Embedded.csv",
    }
    with pytest.raises(depute.Error, match="cannot keep intermediate files"):
        export(int8, TosaPartitioner(intermediates=next(folder.iterdir())))


def test_16_bits_need_their_extension():
    captured = quantized(MODEL, INPUTS, ArmQuantizer("16a8w"))
    program = export(captured, TosaPartitioner("TOSA-1.0+INT"))
    assert not program.report.partitions and "lacks +int16" in reasons(program)
    assert_only_conversions_are_left(export(captured, TosaPartitioner("TOSA-1.0+INT+int16")))


def test_4_bit_weights_are_packed_with_their_extension():
    x = (torch.randn(2, 64),)
    captured = quantized(nn.Linear(64, 64), x, "arm:8a4w")
    wide, packed = (export(captured, TosaPartitioner(f"TOSA-1.0+INT{e}"), x) for e in ("", "+int4"))
    assert len(blobs(wide)[0]) - len(blobs(packed)[0]) == 64 * 64 // 2
    np.testing.assert_array_equal(*(depute.load(p.buffer).run(*x) for p in (wide, packed)))


def test_a_layer_left_in_floating_point_is_no_warning():
    captured = quantized(MODEL, INPUTS, ArmQuantizer(modules={"3": None}))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program = export(captured, EthosUPartitioner())
    assert not any("only integers" in str(warning.message) for warning in caught)
    assert len(program.report.partitions) == 1 and "no floating point" in reasons(program)


def test_an_index_out_of_range_is_an_error():
    weight, indices = torch.randn(5, 3), torch.tensor([1, 4], dtype=torch.int32)
    program = export(Fn(lambda i: F.embedding(i, weight)), "arm", (indices,))
    module = depute.load(program.buffer)
    with pytest.raises(depute.BackendError, match="out of range"):
        module.run(indices + 1)
    np.testing.assert_array_equal(module.run(indices)[0], weight[indices])


def test_nan_quantizes_to_some_integer(int8):
    (got,) = depute.load(export(int8, "arm").buffer).run(torch.full_like(*INPUTS, torch.nan))
    assert np.isfinite(got).all()


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "example.py").write_text(
        "\n".join(blocks("backends/arm/README.md", "python"))
    )
    exec(compile(script.read_text(), script, "exec"), {"__name__": "example"})
    assert (tmp_path / "device.pte").exists()
