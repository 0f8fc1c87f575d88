"""What a phone loads. A library that answers as Android's C library does stands for the phone."""

import subprocess

import numpy as np
import pytest
import torch

import depute
from depute_mediatek import NeuroPilotPartitioner
from tests.backends.mediatek.support import LITERT, depute_run, npu_libraries_without_a_driver
from tests.helpers.common import Fn

INPUTS = (torch.ones(3),)
PHONE = """
#include <stdlib.h>
#include <string.h>
int __system_property_get(const char* key, char* value) {
  return strlen(strcpy(value, strcmp(key, "ro.soc.model") ? "" : getenv("CHIP")));
}
"""
# LiteRT itself, made to log all that it does.
VERBOSE_LITERT = """
#define _GNU_SOURCE
#include <dlfcn.h>
struct option { int tag; long type, value; };
int LiteRtCreateEnvironment(int count, struct option* options, void** made) {
  for (int i = 0; i < count; ++i) if (options[i].tag == 25) options[i].value = 0;
  int (*create)(int, struct option*, void**) = dlsym(RTLD_NEXT, "LiteRtCreateEnvironment");
  return create(count, options, made);
}
"""


def compiled(folder, name, source, *flags):
    (folder / f"{name}.c").write_text(source)
    command = ["cc", "-shared", "-fPIC", f"{name}.c", *flags, "-o", f"{name}.so"]
    subprocess.run(command, cwd=folder, check=True)
    return str(folder / f"{name}.so")


@pytest.fixture(scope="module")
def builds():
    """Each multiplies by another number: 2 on an MT6989, 3 on an MT6991, and 4 on XNNPACK."""
    choices = [NeuroPilotPartitioner("mt6989"), NeuroPilotPartitioner("mt6991"), "xnnpack"]
    return [
        depute.export(Fn(lambda x, n=n: x * n), INPUTS, partitioners=[choice])
        for n, choice in enumerate(choices, 2)
    ]


@pytest.fixture
def on_phone(builds, tmp_path):
    """Runs the alternatives, and returns the number that they multiplied by, and the log."""
    phone = compiled(tmp_path, "phone", PHONE)

    def run(chip, environment=None, **options):
        words = [w for key, x in options.items() for w in ("--option", f"mediatek.{key}={x}")]
        environment = {"LD_PRELOAD": phone, "CHIP": chip} | (environment or {})
        done = depute_run(depute.combine(builds), INPUTS, tmp_path, *words, **environment)
        assert done.returncode == 0, done.stderr
        return np.load(tmp_path / "output_0.npy")[0], done.stderr

    return run


@pytest.mark.parametrize(("chip", "factor"), [("MT6989Z/CZA", 2), ("MT6991", 3), ("SM8650", 4)])
@pytest.mark.parametrize("accelerator", ["cpu", "mixed"])
def test_it_takes_the_alternative_for_its_chip(on_phone, chip, factor, accelerator):
    got, log = on_phone(chip, accelerator=accelerator)
    assert got == factor
    assert ("not on the NPU" in log) == chip.startswith("MT")
    assert ("built for mt6989, but this device is mt6991" in log) == (chip == "MT6991")


# Before Android 12, the system does not name the chip.
@pytest.mark.parametrize("chip", ["MT6991", ""])
def test_without_the_npus_libraries_it_takes_xnnpack(on_phone, chip):
    factor, log = on_phone(chip)
    assert factor == 4 and "the NPU needs LiteRT's libLiteRtDispatch_MediaTek.so" in log


def test_with_libraries_that_stay_in_the_apk_it_takes_xnnpack(on_phone, tmp_path):
    factor, log = on_phone("MT6991", npu_libraries=tmp_path / "base.apk!/lib/arm64-v8a")
    assert factor == 4 and "Set jniLibs.useLegacyPackaging = true" in log


def test_without_the_npus_driver_it_takes_xnnpack(on_phone, tmp_path):
    npu_libraries_without_a_driver(tmp_path)
    factor, log = on_phone("MT6991", npu_libraries=tmp_path)
    assert factor == 4 and "could not put the model on the NPU" in log
    factor, log = on_phone("MT6991", npu_libraries=tmp_path, accelerator="mixed")
    assert factor == 3 and "not on the NPU" in log


def test_litert_keeps_compiled_models_in_the_cache_folder(on_phone, tmp_path):
    npu_libraries_without_a_driver(tmp_path)
    flags = ["-Wl,--no-as-needed", f"-L{LITERT}", "-lLiteRt", f"-Wl,-rpath,{LITERT}"]
    library = compiled(tmp_path, "verbose", VERBOSE_LITERT, *flags)
    environment = {"DEPUTE_LITERT_LIBRARY": library, "DEPUTE_CACHE": str(tmp_path / "cache")}
    _, log = on_phone("MT6991", environment, npu_libraries=tmp_path)
    assert f"caching enabled with cache dir: {tmp_path}/cache/mediatek\n" in log
