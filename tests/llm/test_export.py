"""Each family and each way to export it gives transformers' own answers."""

import copy

import numpy as np
import pytest
import torch
import transformers as hf

import depute
from depute import llm, plugins
from depute.llm import attention
from tests.helpers.common import slow_but
from tests.llm import tiny

PROMPT = list(range(5, 100, 5))


def scores(program, tokens=PROMPT):
    """After a run of several tokens, and then one at a time."""
    module, split = depute.load(program.buffer), len(tokens) - 4
    several = "prefill" if "prefill" in module.methods else "forward"
    size = module.meta(several).inputs[0].shape[1]
    spans = [(at, at + size, several) for at in range(0, split - size + 1, size)]
    spans += [(at, at + 1, "forward") for at in range(len(spans) * size, len(tokens))]
    for start, end, method in spans:
        [result] = module.run(np.array([tokens[start:end]]), np.arange(start, end), method=method)
    return torch.from_numpy(result)


def snr_db(actual, expected):
    return float(20 * (expected.norm() / (actual - expected).norm()).log10())


def generated(program, prompt=PROMPT, count=20):
    stream = llm.load(program.buffer).generate(prompt, max_tokens=count, ignore_stop=True)
    str(stream)
    return stream.tokens


QUICK = ("llama3", "qwen2_moe", "lfm2", "longrope")
UNUSUAL = list(tiny.FAMILIES)[list(tiny.FAMILIES).index("mixtral") :]


@pytest.mark.parametrize(
    "family", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in tiny.FAMILIES]
)
def test_each_family(family):
    """The prompt is longer than a chunk and any window, and the text passes LongRoPE's end."""
    model = tiny.model(family)
    expected = tiny.greedy(model, PROMPT, 20)
    program = llm.export(model, chunk=7, check=family not in QUICK[1:])
    assert generated(program) == expected and len(set(expected)) > 3
    assert snr_db(scores(program), tiny.scores(model, PROMPT)) > 80
    assert tiny.greedy(model, PROMPT, 20) == expected, "the model was changed"


@pytest.mark.parametrize("family", slow_but(len(UNUSUAL), UNUSUAL))
def test_each_unusual_family_in_4_bits(family):
    model = tiny.model(family, initializer_range=0.05, intermediate_size=256)
    program = llm.export(model, chunk=7, quantize="8da4w", min_snr_db=5)
    assert "Kept in floating point" not in str(program.report)
    assert snr_db(scores(program), tiny.scores(model, PROMPT)) > 5
    floats = llm.export(model, chunk=7, check=False)
    assert len(floats.buffer) - len(program.buffer) > 0.65 * 4 * model.num_parameters()


def test_a_size_gives_the_sensitive_layers_more_bits():
    model = tiny.model(
        "qwen2_moe", hidden_size=256, moe_intermediate_size=128, initializer_range=0.05
    )
    small = llm.export(model, chunk=7, quantize="8da4w", min_snr_db=0, check=False)
    # This leaves too little room to give every linear layer 8 bits.
    size = 1.15 * len(small.buffer) / 2**20
    large = llm.export(model, chunk=7, quantize="8da4w", min_snr_db=0, size=size)
    assert 0.8 * size < len(large.buffer) / 2**20 <= size and "5 in" in str(large.report)
    worse, better = (snr_db(scores(x), tiny.scores(model, PROMPT)) for x in (small, large))
    assert better > worse + 2


def test_static_methods_share_the_weights_and_the_cache():
    model = tiny.model(hidden_size=256, intermediate_size=512)
    program = llm.export(model, context=30, chunk=8, static=True)
    assert len(program.buffer) < 1.1 * 4 * model.num_parameters()
    # A padded prefill; whole ones; and a tail where the padding would pass the context's end.
    for length in (4, 17, 28):
        prompt = list(range(9, 9 + length))
        assert generated(program, prompt, 2) == tiny.greedy(model, prompt, 2)


def test_a_backend_in_a_nested_list_gets_static_methods():
    program = llm.export(
        tiny.model(num_hidden_layers=1), context=8, chunk=4, partitioners=[["cadence"]], check=False
    )
    assert "prefill" in depute.load(program.buffer).methods


def test_more_layers_take_no_more_working_memory():
    def besides_the_cache(layers):
        model = tiny.model(num_hidden_layers=layers)
        cache = layers * 2 * 2 * 128 * 16 * 4
        return llm.export(model, check=False).report.arena_bytes - cache

    assert 0 < besides_the_cache(4) <= besides_the_cache(2)


@pytest.mark.parametrize("static", [False, True])
def test_an_int8_cache(static):
    model = tiny.model()
    program = llm.export(model, chunk=7, int8_cache=True, static=static)
    assert 25 < snr_db(scores(program), tiny.scores(model, PROMPT)) < 60


@pytest.mark.parametrize(
    ("family", "scheme", "least_db"),
    [
        pytest.param("gemma3", "int8-dynamic", 20, marks=pytest.mark.slow),
        ("gpt2", "int8-weights", 25),
        ("llama3", "8da4w", 6),
    ],
)
def test_quantized_weights_with_a_tied_embedding_stored_once(family, scheme, least_db):
    model = tiny.model(family, vocab_size=20_000, tie_word_embeddings=True)
    program = llm.export(model, chunk=7, quantize=scheme)
    assert snr_db(scores(program), tiny.scores(model, PROMPT)) > least_db
    assert len(program.buffer) < 1.4 * model.num_parameters()
    assert not [f for f in program.report.fallbacks if "linear" in f.op or "mm" in f.op]


def test_rounding_on_text_beats_rounding_to_the_nearest():
    from depute.llm import gptq

    inputs, weight = torch.randn(2000, 12) @ torch.randn(12, 96), torch.randn(40, 96)
    seen = gptq.InputStatistics(inputs)
    scales = gptq.group_scales(weight, 32, 7, seen.variances)
    steps = scales.repeat_interleave(32, 1)
    nearest = (weight / steps).round().clamp(-8, 7)
    rounded = gptq.round_weights(weight, scales, 7, seen)
    ours, plain = (snr_db(inputs @ (q * steps).T, inputs @ weight.T) for q in (rounded, nearest))
    assert ours > plain + 6 and rounded.min() == -8 and rounded.max() == 7


def test_a_checkpoint_from_torchao_with_an_adapter(tmp_path):
    import peft
    from torchao.quantization import Int8WeightOnlyConfig

    base = tiny.model("llama2")
    base.save_pretrained(tmp_path / "float")
    settings = peft.LoraConfig(r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(copy.deepcopy(base), settings).eval()
    tuned.save_pretrained(tmp_path / "adapter")
    before, expected = tiny.scores(base, PROMPT), tiny.scores(tuned, PROMPT)
    assert snr_db(before, expected) < 10
    assert snr_db(scores(llm.export(base, chunk=7, adapter=tmp_path / "adapter")), expected) > 80
    assert torch.equal(tiny.scores(base, PROMPT), before)

    how = hf.TorchAoConfig(Int8WeightOnlyConfig(version=2))
    quantized = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "float", quantization_config=how)
    quantized.save_pretrained(tmp_path / "int8")
    tiny.tokenizer().save_pretrained(tmp_path / "int8")
    program = llm.export(tmp_path / "int8", chunk=7, adapter=tmp_path / "adapter")
    assert 25 < snr_db(scores(program), expected) < 60
    assert len(program.buffer) < 0.7 * 4 * base.num_parameters()
    with pytest.raises(depute.ExportError, match="already quantized"):
        llm.export(tmp_path / "int8", quantize="int8-dynamic")


def test_a_checkpoint_whose_weights_are_rotated():
    from scipy.linalg import hadamard

    model = tiny.model()
    expected = tiny.scores(model, PROMPT)
    for layer in model.model.layers:
        layer.mlp.down_proj.weight.data @= torch.tensor(hadamard(128) / 128**0.5).float()
    assert snr_db(tiny.scores(model, PROMPT), expected) < 10
    assert snr_db(scores(llm.export(model, chunk=7, hadamard=["down_proj"])), expected) > 80


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"context": 129}, "the context is 129, but this model's is from 2 to 128"),
        ({"size": 1}, "a size needs a scheme of 4-bit weights"),
        ({"quantize": "8da4w", "size": 0.01}, "the size is 0.01 MiB, but in 4 bits"),
        ({"quantize": "int3"}, 'no scheme "int3".*8da4w'),
        ({"hadamard": ["up"]}, 'no linear layer is named "up"'),
        ({"quantize": "8da4w", "calibration": "Hi", "tokenizer": tiny.tokenizer()}, "has 2 tokens"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(depute.ExportError, match=message):
        llm.export(tiny.model(), **settings)


def test_a_model_that_slices_its_own_mask_by_the_number_of_keys():
    sizes = {
        "vocab_size": 258,
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 4,
        "window_size": 6,
    }
    config = hf.GPTNeoConfig(
        **sizes, attention_types=[[["global", "local"], 1]], initializer_range=0.2
    )
    model = hf.AutoModelForCausalLM.from_config(config).eval()
    program = llm.export(model, context=64, chunk=7)
    assert generated(program) == tiny.greedy(model, PROMPT, 20)
    module, text = depute.load(program.buffer), list(range(3, 67))
    for end in range(1, 65):
        logits = module(torch.tensor([text[end - 1 : end]]), torch.tensor([end - 1]))
        assert snr_db(torch.tensor(logits), tiny.scores(model, text[:end])) > 80


def test_sparse_attention_is_refused_for_a_context_past_its_top_k():
    sizes = {"vocab_size": 258, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "index_n_heads": 2}
    config = hf.DeepseekV32Config(**sizes, **heads, index_topk=40, initializer_range=0.2)
    model = hf.AutoModelForCausalLM.from_config(config).eval()
    llm.Decoder(model, 40, chunk=8)
    with pytest.raises(depute.ExportError, match="its answers would change"):
        llm.Decoder(model, 80, chunk=8)


def test_a_model_with_state_of_its_own_is_refused():
    config = hf.RwkvConfig(vocab_size=99, hidden_size=32, num_hidden_layers=2)
    with pytest.raises(depute.ExportError, match="would change.*keeps state outside"):
        llm.export(hf.AutoModelForCausalLM.from_config(config))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "scheme", "least_db"),
    [
        ("vulkan", None, 55),
        ("mps", None, 55),
        ("coreml", None, 30),
        ("qualcomm", None, 45),
        ("arm", "int8", 15),
        ("cadence", "int8", 15),
        ("mediatek", "16a8w", 20),
        ("openvino", None, 80),
    ],
)
def test_other_backends(backend, scheme, least_db):
    if backend not in plugins.installed() or (plugins.find(backend).unavailable or str)():
        pytest.skip(f"{backend} does not exist for this platform")
    model = tiny.model()
    program = llm.export(model, context=32, chunk=7, partitioners=[backend], quantize=scheme)
    assert program.report.delegated_fraction > 0.5
    assert ("prefill" in depute.load(program.buffer).methods) != plugins.find(
        backend
    ).dynamic_shapes
    assert snr_db(scores(program), tiny.scores(model, PROMPT)) > least_db


def test_the_report_has_the_three_checks_and_the_perplexity():
    model = tiny.model()
    report = depute.llm.export(model, context=32, quantize="int8-weights").report
    assert [found.reference for found in report.capture] == ["the model", *["the decoder"] * 2]
    [loss] = report.loss
    assert report.lowering and not report.unchecked and loss.snr_db > 25
    assert loss.perplexity == pytest.approx(loss.float_perplexity, rel=0.05)
    assert loss.perplexity != loss.float_perplexity


def test_under_the_floor_the_worst_layers_stay_in_floating_point():
    model, text = tiny.model(), [5, 80, 31, 7, 200]
    program = depute.llm.export(model, context=32, quantize="8da4w", min_snr_db=20)
    assert "Kept in floating point" in str(program.report) and program.report.loss[0].snr_db > 20
    [scores] = depute.load(program.buffer).run(torch.tensor([text]), torch.arange(5))
    assert snr_db(torch.tensor(scores), tiny.scores(model, text)) > 18


def test_the_trial_of_the_cache_is_longer_than_a_window(monkeypatch):
    monkeypatch.setattr("transformers.masking_utils.sdpa_mask", lambda **_: None)
    monkeypatch.setattr(attention, "_make_mask", lambda **_: None)
    with pytest.raises(depute.ExportError, match="cannot run with its state"):
        depute.llm.export(tiny.model("phi3", sliding_window=20), context=32, chunk=4)
