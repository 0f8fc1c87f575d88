"""The op behind mixtures of experts, against each expert's own matmul."""

import pytest
import torch

import depute
from depute.llm.experts import ExpertLinear
from tests.helpers.common import Fn
from tests.llm import tiny


@pytest.mark.parametrize(("bits", "width"), [(32, 45), (8, 45), (8, 64), (4, 96)])
@pytest.mark.parametrize("inputs_each", [1, 3])
def test_each_format(bits, width, inputs_each):
    weight, tokens = torch.randn(5, 37, width), {0: torch.export.Dim("tokens", max=40)}
    layer = ExpertLinear(weight, None).eval()
    if bits < 32:
        layer.quantize(bits)
    x, experts = torch.randn(23, inputs_each, width), torch.randint(4, (23, 3))
    program = depute.export(layer, (x, experts), dynamic_shapes=[tokens, tokens], check=False)
    module = depute.load(program.buffer)
    got = torch.tensor(module.run(x, experts)[0])
    exact = (weight[experts] @ x[..., None]).squeeze(-1)
    assert (got - exact).norm() < {32: 1e-6, 8: 0.01, 4: 0.1}[bits] * exact.norm()
    assert torch.allclose(got, layer(x, experts), atol=1e-4)
    assert torch.equal(torch.tensor(module.run(x[:1], experts[:1])[0]), got[:1])
    assert program.report.arena_bytes < 2 * 40 * 3 * (37 + width) * 4
    with pytest.raises(depute.Error, match="the index 5 is out of range for 5 experts"):
        module.run(x, torch.full_like(experts, 5))


def test_transformers_own_grouped_matmul():
    model, tokens = tiny.model("mixtral"), torch.randint(258, (1, 9))
    model.set_experts_implementation("grouped_mm")
    plain = Fn(lambda self, x: self.model(x, use_cache=False).logits, model=model)
    (got,) = depute.load(depute.export(plain, (tokens,)).buffer).run(tokens.flip(1))
    assert torch.allclose(torch.tensor(got), plain(tokens.flip(1)), atol=1e-4)
