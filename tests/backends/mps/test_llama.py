"""Language models: fused kernels, packed weights and a KV cache that the backend holds."""

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn
from torch.export import Dim

import depute
from depute.plugins import conformance
from depute_mps import MPSPartitioner, MPSQuantizer
from tests.backends.mps.support import blob_of, export, steps
from tests.helpers import llama
from tests.helpers.common import Fn, assert_close, assert_whole


def decode(module, inputs):
    return [module.run(*step)[0] for step in inputs]


def noise(got, want):
    return sum(
        float((torch.as_tensor(a) - b).square().sum()) for a, b in zip(got, want, strict=True)
    )


def test_it_prefills_and_decodes_with_the_cache_in_the_backend():
    model, length = llama.Llama(), Dim("length", max=8)
    prompt = torch.randint(128, (1, 5)), torch.arange(5)
    inputs = [prompt, *llama.decode_steps(16)[5:]]
    program = export(model, *prompt, dynamic_shapes=[{1: length}, {0: length}])
    assert_whole(program)
    counts = steps(program)
    assert [counts[op] for op in ("write_state", "attention", "rope", "rms_norm")] == [4, 2, 4, 5]
    module, want = depute.load(program.buffer), llama.eager_logits(model, inputs)
    assert_close(decode(module, inputs), want)
    module.reset()
    assert_close(decode(module, inputs[-1:]), llama.eager_logits(model, inputs[-1:]))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_it_decodes_with_4_bit_weights(precision):
    model, inputs = llama.Llama(llama.Config(update="index_put")), llama.decode_steps(16)
    quantizer = MPSQuantizer("int4-weights", ops={"embedding": "embedding4"})
    quantized = depute.quantize(model, inputs[0], quantizer=quantizer)
    program = depute.export(quantized, partitioners=[MPSPartitioner(precision=precision)])
    assert_whole(program)
    counts = steps(program)
    assert [counts[op] for op in ("write_state", "quantized_matmul", "dequantize")] == [4, 15, 1]
    assert len(program.buffer) < sum(p.nbytes for p in model.parameters()) / 3.5
    got = decode(depute.load(program.buffer), inputs)
    exact, want = llama.eager_logits(model, inputs), llama.eager_logits(quantized.module(), inputs)
    assert noise(got, exact) <= 2 * noise(want, exact)
    if precision == "fp32":
        assert_close(got, want)


def test_fp16_keeps_one_partition_though_its_angles_need_fp32():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config = hf.LlamaConfig(**sizes, vocab_size=50, num_hidden_layers=1, num_key_value_heads=2)
    model = Fn(
        lambda self, ids, at: self.model(ids, torch.ones_like(ids), at, use_cache=False).logits,
        model=hf.LlamaForCausalLM(config),
    )
    inputs = torch.randint(50, (2, 6)), torch.randint(9000, (2, 6))
    assert_whole(export(model, *inputs, partitioner=MPSPartitioner(precision="fp16")))


def test_it_decodes_in_bf16():
    model = llama.Llama(llama.Config(layers=1)).bfloat16()
    # Several tokens in each step, so that the measure of noise has enough numbers.
    runs = [(torch.randint(128, (1, 4)), torch.arange(4) + start) for start in (0, 4, 8)]
    conformance.check("mps", model, runs)


def test_an_index_out_of_range_is_an_error_that_leaves_the_cache_alone():
    def step(self, i, x):
        self.total.add_(x)
        return self.cache.index_copy_(0, i + 1, self.total[None]) * 1

    model, x = Fn(step, total=torch.zeros(2), cache=torch.zeros(3, 2)), torch.ones(2)
    program = export(model, torch.tensor([0]), x)
    assert steps(program)["write_state"] == 2
    module = depute.load(program.buffer)
    for bad in (2, -2, 2**32):
        with pytest.raises(depute.Error, match=f"index {bad + 1} is out of range .* size 3"):
            module.run(torch.tensor([bad]), x)
    np.testing.assert_array_equal(module.run(torch.tensor([1]), x)[0], [[0, 0], [0, 0], [1, 1]])


def test_the_llama_of_transformers_gets_the_fused_kernels():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config = hf.LlamaConfig(**sizes, vocab_size=50, num_hidden_layers=1, num_key_value_heads=2)
    model = Fn(
        lambda self, ids, at: self.model(ids, torch.ones_like(ids), at, use_cache=False).logits,
        model=hf.LlamaForCausalLM(config),
    )
    program = export(model, torch.randint(50, (2, 6)), torch.randint(2000, (2, 6)))
    assert_whole(program)
    assert [steps(program)[op] for op in ("attention", "rope", "rms_norm", "cos")] == [1, 2, 3, 0]


def test_only_a_true_rotation_is_fused():
    def rotations(self, x, at):
        cos, sin = self.cos[at], self.sin[at]
        low, high = x.chunk(2, -1)
        return (
            cos[:, None] * x + torch.cat([-high, low], -1) * sin[:, None],
            llama.rotate(x, self.cos[:3], self.sin[:3]),
            # Each of these differs in one thing.
            llama.rotate(x.transpose(1, 2), cos, self.sin[at + 1]),
            llama.rotate(x.transpose(1, 2), self.scaled[at], sin),
            llama.rotate(x, self.cos[1:4], self.sin[1:4]),
            x * cos[:, None] + torch.cat([-low, high], -1) * sin[:, None],
            (x + 1) * cos[:, None] + torch.cat([-high, low], -1) * sin[:, None],
        )

    cos, sin = llama.rotary_tables(llama.Config(context=512))
    model = Fn(rotations, cos=cos, sin=sin, scaled=cos * 1.001)
    inputs = torch.randn(2, 4, 3, 16), torch.tensor([510, -3, 0, 77])
    program = export(model, *inputs)
    assert steps(program)["rope"] == 2
    assert_close(depute.load(program.buffer).run(*inputs), model(*inputs))


@pytest.mark.parametrize(
    ("scheme", "packings"),
    [
        ("int8-groups", [[64, 8], [32, 8]]),
        ("int8-weights", [[128, 8], [32, 8]]),
        ("int4-weights", [[32, 4], [32, 4]]),
    ],
)
def test_weights_stay_packed(scheme, packings):
    model, x = nn.Sequential(nn.Linear(256, 21), nn.Linear(21, 5)), torch.randn(2, 3, 256)
    quantized = depute.quantize(model, (x,), quantizer=MPSQuantizer(scheme))
    program = depute.export(quantized, partitioners=["mps"])
    assert_whole(program)
    matmuls = [step for step in blob_of(program.buffer).instructions if "matmul" in step.op]
    assert [list(step.numbers) for step in matmuls] == packings
    assert_close(depute.load(program.buffer).run(x), quantized.module()(x))


def test_torchao_weights_with_zero_points():
    from torchao.quantization import IntxWeightOnlyConfig, MappingType, PerGroup, quantize_

    model, x = nn.Sequential(nn.Linear(128, 16)), torch.randn(3, 128)
    quantize_(model, IntxWeightOnlyConfig(torch.int4, PerGroup(64), MappingType.ASYMMETRIC))
    program = export(model, x)
    assert steps(program)["quantized_matmul"] == 1
    assert_close(depute.load(program.buffer).run(x), model(x))
