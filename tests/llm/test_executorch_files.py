"""Language models that ExecuTorch exported with its own cache and attention ops."""

import numpy as np
import pytest
import torch

import depute
from tests.helpers.common import slow_but
from tests.llm import tiny

PROMPT, CONTEXT = list(range(5, 60, 5)), 32


def executorchs_llama(cache):
    from executorch.examples.models.llama.llama_transformer import construct_transformer
    from executorch.examples.models.llama.model_args import ModelArgs
    from executorch.examples.models.llama.source_transformation import custom_kv_cache, sdpa

    sizes = {"dim": 64, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "vocab_size": 99}
    lengths = {"max_seq_len": CONTEXT, "max_context_len": CONTEXT, "max_batch_size": 1}
    args = ModelArgs(
        **sizes, **lengths, hidden_dim=96, use_kv_cache=True, enable_dynamic_shape=True
    )
    model = construct_transformer(args).eval()
    model = custom_kv_cache.replace_kv_cache_with_custom_kv_cache(model)
    model = sdpa.replace_sdpa_with_custom_op(model, use_attention_mask=cache == "ring")
    if cache == "int8":
        model = custom_kv_cache.replace_kv_cache_with_quantized_kv_cache(model)
        model = sdpa.replace_sdpa_with_quantized_sdpa(model)
    if cache == "ring":
        model = custom_kv_cache.replace_kv_cache_with_ring_kv_cache(model, [6, 6])
    return model.requires_grad_(False)


@torch.no_grad()
def file_of(model, chunk):
    from executorch.exir import EdgeCompileConfig, to_edge

    example = torch.tensor([[1, 2, 3]]), {"input_pos": torch.tensor([0])}
    shapes = {1: torch.export.Dim("tokens", max=chunk)}, {"input_pos": None}
    program = torch.export.export(model, example, dynamic_shapes=shapes, strict=True)
    constants = {"get_max_context_len": CONTEXT, "get_eos_ids": [97, 98]}
    config = EdgeCompileConfig(_check_ir_validity=False)
    return (
        to_edge(program, constant_methods=constants, compile_config=config).to_executorch().buffer
    )


@pytest.mark.parametrize("cache", slow_but(3, ["float", "int8", "ring"]))
def test_a_llama(cache):
    import executorch.kernels.quantized  # noqa: F401

    model, chunk = executorchs_llama(cache), 6
    file, text, at = file_of(model, chunk), list(PROMPT), 0
    module = depute.load(file)
    while len(text) < 24:
        tokens = torch.tensor([text[at : at + chunk]])
        want = model(tokens, {"input_pos": torch.tensor([at])})
        (got,) = module.run(tokens, np.array([at]))
        assert (
            abs(got - want.numpy()).max() < (2e-2 if cache == "int8" else 1e-4) * want.abs().max()
        )
        at += tokens.shape[1]
        text += [int(got.argmax())] * (at == len(text))
    ours = depute.llm.load(file)
    tiny.generated(ours, PROMPT[::-1], 5)
    assert tiny.generated(ours, PROMPT, 13) == text[len(PROMPT) :]
