"""Tiny models of text and speech."""

import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

VOCABULARY = 120
ENCODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 80,
}
SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


class Named(nn.Module):
    """Passes positional inputs by name, and keeps no cache."""

    def __init__(self, model, *names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)), use_cache=False).logits


def tokens(length=21):
    return torch.randint(3, VOCABULARY, (2, length))


def padded_tokens():
    return tokens(), (torch.arange(21) < torch.tensor([[21], [13]])).long()


def bert():
    return hf.BertModel(hf.BertConfig(**ENCODER)), padded_tokens()


def mobilebert():
    config = hf.MobileBertConfig(
        **ENCODER, embedding_size=16, intra_bottleneck_size=16, num_feedforward_networks=2
    )
    return hf.MobileBertModel(config), padded_tokens()


def wav2letter():
    shapes = (1, 24, 250, 160, 45), (24, 24, 48, 2, 23), *[(24, 24, 7, 1, 3)] * 3
    shapes += (24, 64, 32, 1, 16), (64, 64, 1), (64, 29, 1)
    layers = [part for shape in shapes for part in (nn.Conv1d(*shape), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers, nn.LogSoftmax(1)), (torch.randn(2, 1, 4000),)


def wav2vec2():
    config = hf.Wav2Vec2Config(
        **ENCODER,
        conv_dim=(16, 16, 16),
        conv_stride=(5, 2, 2),
        conv_kernel=(10, 3, 2),
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=4,
    )
    return hf.Wav2Vec2ForCTC(config), (torch.randn(2, 800),)


def emformer():
    """Each segment attends to itself, the one before, its look-ahead and a bank of memories."""
    width, heads, segments, segment, ahead = 32, 4, 4, 6, 2

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.after = nn.LayerNorm(width), nn.LayerNorm(width)
            self.attention = nn.MultiheadAttention(width, heads)
            self.feed = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 64), nn.GELU(), nn.Linear(64, width)
            )

        def forward(self, x, memory, hidden):
            normal = self.before(x)
            summary = summarize(normal[segments * ahead :])
            keys = torch.cat([normal, memory])
            y, _ = self.attention(torch.cat([normal, summary]), keys, keys, attn_mask=hidden)
            x = x + y[:-segments]
            return self.after(x + self.feed(x)), y[-segments:].clamp(-10, 10)

    def summarize(frames):
        return F.avg_pool1d(frames.permute(1, 2, 0), segment, ceil_mode=True).permute(2, 0, 1)

    class Emformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(Layer() for _ in range(2))

        def forward(self, x, lengths):
            x, index = x.transpose(0, 1), torch.arange(segments)
            utterance = x[:-ahead]
            future = [x[(i + 1) * segment :][:ahead] for i in range(segments)]
            owner = torch.cat([index.repeat_interleave(n) for n in (ahead, segment, 1)])
            age, (a, b) = owner[:, None] - owner, (segments * ahead, -segments)
            seen = [age[:, :a] == 0, (age[:, a:b] == 0) | (age[:, a:b] == 1), age[:, b:] > 0]
            x, memory = torch.cat([*future, utterance]), summarize(utterance)
            for layer in self.layers:
                x, memory = layer(x, memory, ~torch.cat(seen, 1))
            spoken = torch.arange(segments * segment) < lengths[:, None]
            return x[a:].transpose(0, 1) * spoken[..., None]

    return Emformer(), (torch.randn(2, segments * segment + ahead, width), torch.tensor([24, 17]))


def lstm():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.tag = nn.Embedding(VOCABULARY, 20), nn.Linear(48, 7)
            self.lstm = nn.LSTM(20, 24, 2, batch_first=True, bidirectional=True)

        def forward(self, ids):
            y, state = self.lstm(self.embed(ids))
            return self.tag(y), *state

    return Tagger(), (tokens(5),)


def whisper():
    sizes = {"layers": 2, "attention_heads": 3, "ffn_dim": 80}
    config = hf.WhisperConfig(
        **{f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in sizes.items()},
        **SPECIAL_TOKENS,
        vocab_size=VOCABULARY,
        decoder_start_token_id=1,
        d_model=48,
        num_mel_bins=16,
        max_source_positions=110,
    )
    model = Named(hf.WhisperForConditionalGeneration(config), "input_features", "decoder_input_ids")
    return model, (torch.randn(2, 16, 220), tokens(9))


def t5():
    config = hf.T5Config(
        vocab_size=VOCABULARY,
        d_model=48,
        d_kv=8,
        d_ff=80,
        num_layers=2,
        num_heads=4,
        feed_forward_proj="gated-gelu",
    )
    names = "input_ids", "attention_mask", "decoder_input_ids"
    return Named(hf.T5ForConditionalGeneration(config), *names), (*padded_tokens(), tokens(9))


def gpt2():
    config = hf.GPT2Config(**SPECIAL_TOKENS, vocab_size=VOCABULARY, n_embd=48, n_layer=2, n_head=4)
    # Attention spelled out in small ops, which is also the form that ExecuTorch can export.
    config._attn_implementation = "eager"
    return Named(hf.GPT2LMHeadModel(config), "input_ids"), (tokens(),)


def llama():
    config = hf.LlamaConfig(**ENCODER, num_key_value_heads=2)
    return Named(hf.LlamaForCausalLM(config), "input_ids", "attention_mask"), padded_tokens()


MODELS = bert, mobilebert, wav2letter, wav2vec2, emformer, lstm, whisper, t5, gpt2, llama
