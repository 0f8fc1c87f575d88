"""Quantizes, exports and runs a model on one backend, in an environment that test_install made."""

import subprocess
import sys

import numpy as np
import torch

import depute

(backend,) = sys.argv[1:]
assert depute.__file__.startswith(sys.prefix), depute.__file__
assert list(depute.plugins.installed()) == [backend] and not depute.plugins.broken()

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU()).eval()
x = torch.randn(4, 64)
quantized = depute.quantize(model, (x,), quantizer=backend, calibration=[x])
program = depute.export(quantized, partitioners=[backend])
assert [partition.backend for partition in program.report.partitions] == [backend]
program.save("model.pte")
np.save("x.npy", x.numpy())

subprocess.run(["depute", "run", "model.pte", "x.npy", "-o", "y.npz"], check=True)
(y,) = np.load("y.npz").values()
# A few steps of int8, over a range of about 2.
np.testing.assert_allclose(y, model(x).detach(), atol=0.04)
if depute.plugins.find(backend).library:
    subprocess.run(["depute-run", "model.pte", "x.npy"], check=True)
