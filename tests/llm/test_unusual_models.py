"""A model with an unusual part gives transformers' answers, or is refused with the cause."""

import pytest
import torch
from torch import nn

import depute
from depute import llm
from depute.llm import attention, bits, experts, quantization
from depute.quantizers import SCHEMES
from tests.llm import tiny

PROMPT = list(range(5, 100, 5))
DYNAMIC = {"rope_type": "dynamic", "rope_theta": 50.0, "factor": 2.0}


@pytest.mark.parametrize(
    "family", ["mpt", "rope_per_layer", pytest.param("gemma4", marks=pytest.mark.slow)]
)
def test_the_file_gives_the_same_tokens(family):
    model = tiny.model(family)
    expected = tiny.greedy(model, PROMPT, 20)
    file = llm.export(model, chunk=7, check=False).buffer
    assert tiny.generated(llm.load(file), PROMPT, 20) == expected and len(set(expected)) > 3


@pytest.mark.parametrize(
    ("family", "more"),
    [("llama4", {}), ("qwen3_5", {"partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]})],
)
def test_a_dynamic_rope_that_is_complex_or_multimodal(family, more):
    model = tiny.model(family, rope_parameters=DYNAMIC | more)
    logits = llm.Decoder(model, 32)(torch.tensor([PROMPT]), torch.arange(len(PROMPT)))
    torch.testing.assert_close(logits, tiny.scores(model, PROMPT), atol=1e-4, rtol=1e-4)


def test_two_longrope_lengths_are_refused():
    first = tiny.model("rope_per_layer").config.rope_parameters["full_attention"]
    second = first | {"original_max_position_embeddings": 40}
    rope = {"full_attention": first, "sliding_attention": second}
    model = tiny.model("rope_per_layer", rope_parameters=rope)
    llm.Decoder(model, 40)
    with pytest.raises(depute.ExportError, match="context of at most 40"):
        llm.Decoder(model, 41)


@pytest.mark.parametrize("family", ["gemma4", "afmoe"])
def test_a_window_is_a_ring_and_shared_keys_are_stored_once(family):
    decoder = llm.Decoder(tiny.model(family), 64, chunk=5, static=False)
    assert [buffer.rows for buffer in decoder.state.kv] == [10, 10, 64, 64]


def test_a_float_mask_is_added_to_the_scores():
    inputs, sees = torch.randn(3, 1, 2, 4, 8), torch.ones(4, 4).tril() > 0
    results = (
        attention.attend(nn.Module(), *inputs, mask, softcap=2.0)[0]
        for mask in (sees, sees.float().log())
    )
    torch.testing.assert_close(*results)


def test_experts_that_get_every_token_are_quantized():
    model = tiny.model("llama4", num_hidden_layers=1, initializer_range=0.05)
    program = llm.export(model, context=16, chunk=4, quantize="8da4w")
    assert len(program.buffer) < 0.35 * 4 * model.num_parameters()
    assert program.report.loss[0].snr_db > 15 and "weights stay in" not in str(program.report)


def test_weights_that_stay_in_floating_point_are_noted():
    model = tiny.model("llama4")
    layers = dict.fromkeys(quantization.layers_to_quantize(model), 8)
    assert not [layer for layer in layers if "Router" in type(layer).__name__]
    quantization.quantize_layers(model, SCHEMES["int8-weights"], torch.tensor([PROMPT]), layers)
    [note] = quantization.float_weights_note(model)
    assert note.endswith("experts.gate_up_proj")


def test_a_second_embedding_is_quantized():
    model = tiny.model("gemma4")
    layers = quantization.layers_to_quantize(model)
    widths = bits.choose(model, layers, (4, 8), torch.tensor([PROMPT]), 9, 0, False)
    quantization.quantize_layers(model, SCHEMES["int8-weights"], torch.tensor([PROMPT]), widths)
    assert quantization.is_quantized_layer(model.model.embed_tokens_per_layer)


def test_a_router_of_several_layers_is_not_quantized():
    experts.use_expert_linears(model := tiny.model("zaya"))
    router = model.model.layers[0].mlp.gate
    assert not set(router.modules()) & set(quantization.layers_to_quantize(model))


def test_bits_are_chosen_for_a_linear_layer_with_a_forward_of_its_own():
    model = tiny.model("deepseek_v4")
    layers = quantization.layers_to_quantize(model)
    assert 8 in bits.choose(model, layers, (4, 8), torch.tensor([PROMPT]), 99, 0, False).values()


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("deepseek_v4", {}, "compressed attention"),
        ("zamba2", {}, "In transformers too"),
        ("dbrx", {}, r"(?s)loop over the chosen experts.*modeling_dbrx\.py"),
        ("llama2", {"num_key_value_heads": 3}, "fails in transformers itself"),
    ],
)
def test_a_refusal_names_the_cause(family, changes, cause):
    with pytest.raises(depute.ExportError, match=cause):
        llm.export(tiny.model(family, **changes), context=32, chunk=7)


def test_a_size_that_follows_the_position_needs_dynamic_shapes():
    with pytest.raises(depute.ExportError, match="dynamic shapes may work"):
        llm.export(tiny.model("mpt"), context=32, chunk=7, static=True)
