"""depute prints none of PyTorch's or torchao's messages, and hides none of the user's."""

import subprocess
import sys

import pytest
import torch

import depute

PRELUDE = """
import logging, warnings
import torch
from torch import nn
import depute

x = torch.randn(2, 3, 4)

class Fn(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(self, x)
"""


def stderr_of(script, folder):
    command = [sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_importing_exporting_and_quantizing_print_nothing(tmp_path):
    script = """
import depute.llm.checkpoints, depute.partitioners, depute.quantizers
from depute.cli.main import main
from depute.plugins import conformance

transformers = depute.llm.checkpoints.import_transformers()
model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.LSTM(4, 4)).eval()
depute.export(model, (x,))
depute.export(depute.quantize(model, (x,), quantizer="xnnpack:int8", calibration=[(x,)]))
conformance.check("xnnpack", model[0], [(x,)], quantized=True)
torch.export.save(torch.export.export(model[0], (x,)), "model.pt2")
assert main(["export", "model.pt2", "--quantize", "int8-dynamic", "--accuracy-report"]) == 0

sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 100}
llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_hidden_layers=1))
depute.llm.export(llama, context=16, quantize="8da4w", min_snr_db=0)

for untraceable in (lambda _, x: x + 1 if x.sum() > 0 else x, lambda _, x: x + x[..., :3]):
    try:
        depute.export(Fn(untraceable), (x,))
    except depute.ExportError as error:
        assert "cannot capture" in str(error)
    else:
        raise AssertionError("it was exported")
"""
    assert stderr_of(script, tmp_path) == ""


def test_the_users_warnings_and_settings_are_kept(tmp_path):
    script = """
def settings():
    loggers = map(logging.getLogger, ("torchao", "torch.export", "torch.utils._pytree"))
    return list(warnings.filters), [(logger.level, list(logger.filters)) for logger in loggers]

def noisy(self, x):
    warnings.warn("the model's own warning")
    logging.getLogger("torchao").warning("the model's own log line")
    self.last = x + 1
    return x * 2

# A first export imports libraries, which add warning filters for themselves.
depute.quantize(nn.Linear(4, 4), (x,), quantizer="xnnpack:int8-dynamic")
depute.export(nn.Linear(4, 4), (x,))
before = settings()
model = Fn(noisy)
model.last = torch.zeros(2, 3, 4)
depute.export(model, (x,), check=False)
assert settings() == before and logging.root.manager.disable == 0
"""
    printed = stderr_of(script, tmp_path)
    assert "the model's own warning" in printed and "the model's own log line" in printed
    assert "self.last was assigned during export" in printed


@pytest.mark.parametrize(("version", "is_noted"), [("2.16.3+cpu", False), ("2.17.0", True)])
def test_a_newer_torch_gets_a_note(monkeypatch, version, is_noted):
    monkeypatch.setattr(torch, "__version__", version)
    report = depute.export(torch.nn.ReLU(), (torch.ones(2),), partitioners=[]).report
    assert (f"2.13 to 2.16, and this is {version}" in str(report)) == is_noted
