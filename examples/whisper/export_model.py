"""Export Whisper as two methods that share state. Usage: export_model.py FILE [REPO]

`listen` encodes 30 seconds of audio, and stores the cross-attention keys and values in buffers.
`forward` is the decoder, with which depute.llm generates the transcript.
"""

import json
import sys
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import depute
from depute.llm import Decoder, metadata


class CachedProjection(nn.Module):
    """Replaces a cross-attention key or value projection with the result that `listen` stored."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.register_buffer("result", torch.zeros_like(like))

    def forward(self, _: Tensor) -> Tensor:
        return self.result


class Listen(nn.Module):
    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__()
        self.encoder, self.hop = model.model.encoder, extractor.hop_length
        self.register_buffer("window", torch.hann_window(extractor.n_fft))
        self.register_buffer("filters", torch.tensor(extractor.mel_filters).float().T)
        self.projections, self.kept = nn.ModuleList(), nn.ModuleList()

    def forward(self, sound: Tensor) -> Tensor:
        spectrum = torch.stft(
            sound, len(self.window), self.hop, window=self.window, return_complex=True
        )
        loudness = (self.filters @ spectrum[:, :-1].abs().square()).clamp(min=1e-10).log10()
        features = (torch.maximum(loudness, loudness.max() - 8) + 4) / 4
        encoded = self.encoder(features[None])[0]
        for projection, kept in zip(self.projections, self.kept, strict=True):
            kept.result.copy_(projection(encoded))
        return features


class Decode(nn.Module):
    def __init__(self, model: Any, listen: Listen, suppressed: list[int]) -> None:
        super().__init__()
        config = model.config
        self.register_buffer("blank", torch.zeros(1, config.max_source_positions, config.d_model))
        self.decoder = Decoder(model, config.max_target_positions, encoder_outputs=(self.blank,))
        for layer in self.decoder.model.model.decoder.layers:
            for name in ("k_proj", "v_proj"):
                listen.projections.append(getattr(layer.encoder_attn, name))
                listen.kept.append(CachedProjection(self.blank))
                setattr(layer.encoder_attn, name, listen.kept[-1])
        self.register_buffer("penalty", torch.zeros(config.vocab_size))
        self.penalty[suppressed] = -1e4

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.decoder(tokens, positions, encoder_outputs=(self.blank,)) + self.penalty


def main(path: str, repo: str = "openai/whisper-tiny") -> None:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(repo).eval()
    processor = transformers.WhisperProcessor.from_pretrained(repo)
    tokenizer, extractor = processor.tokenizer, processor.feature_extractor
    listen = Listen(model, extractor).eval()
    decode = Decode(model, listen, model.generation_config.suppress_tokens).eval()
    tokenizer.set_prefix_tokens(language="en", task="transcribe")
    count = torch.export.Dim("tokens", max=8)
    depute.export(
        {"listen": listen, "forward": decode},
        {
            "listen": (torch.randn(extractor.n_samples) / 10,),
            "forward": (torch.tensor([tokenizer.prefix_tokens]), torch.arange(4)),
        },
        dynamic_shapes={"forward": ({1: count}, {0: count})},
        constant_methods={
            **metadata(model, tokenizer, model.config.max_target_positions),
            "get_prompt": json.dumps(tokenizer.prefix_tokens),
        },
    ).save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
