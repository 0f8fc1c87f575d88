"""A weight may serve several layers, and every dim may have the same size.

Vendors' compilers key a packed weight by its name or address, and find an axis by its size.
"""

import pytest
import torch
import torch.nn.functional as F

import depute
from tests.backends.support import COREML, QUALCOMM
from tests.helpers.common import Fn

CASES = {
    "autoencoder": lambda m, x: F.linear(x @ m.matrix, m.matrix),
    "equal weights": lambda m, x: F.linear(x @ m.copy, m.matrix),
    "einsum": lambda m, x: torch.einsum("bchw,cd->bdhw", F.linear(x, m.matrix), m.matrix),
    "convolutions": lambda m, x: F.conv_transpose2d(F.conv2d(x, m.kernel).relu(), m.kernel),
    "depthwise": lambda m, x: F.conv_transpose2d(
        F.conv2d(x, m.depthwise, groups=8), m.depthwise, groups=8
    ),
    "prelu after linear": lambda m, x: F.prelu(F.linear(x, m.matrix), m.vector),
    "bias along dim 1": lambda m, x: m.vector[:, None, None] - F.linear(x, m.matrix),
    "gain along dim 1": lambda m, x: F.linear(x, m.matrix[:6]).relu() * m.vector[:, None, None],
    "transpose of rank 5": lambda m, x: (
        x.reshape(1, 8, 8, 1, 8).permute(0, 4, 1, 2, 3).reshape(x.shape) + m.vector
    ),
    "einsum and matmul": lambda m, x: torch.einsum("bchw,cd->bdhw", x, m.matrix) @ m.matrix[:, :6],
}


@pytest.mark.parametrize(
    "backend", ["arm", COREML, "mediatek", "mps", "openvino", QUALCOMM, "vulkan", "xnnpack"]
)
@pytest.mark.parametrize("name", CASES)
def test_a_case(name, backend):
    torch.manual_seed(0)
    matrix, x = torch.randn(8, 8) / 3, torch.randn(1, 8, 8, 8)
    weights = {"matrix": matrix, "copy": matrix.clone(), "vector": torch.randn(8)}
    weights |= {"kernel": torch.randn(8, 8, 3, 3) / 8, "depthwise": torch.randn(8, 1, 3, 3) / 3}
    model = Fn(CASES[name], **weights)
    program = depute.export(model, (x,), partitioners=[backend], check=False)
    (got,), want = depute.load(program.buffer).run(x), model(x)
    assert (torch.tensor(got) - want).norm() <= 0.005 * want.norm()
