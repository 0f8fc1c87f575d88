"""Export a LLaVA-style vision-language model. Usage: export_model.py FILE

The method `see` stores an image's embeddings in a buffer. `forward` is the decoder, which uses them
in place of the prompt's image tokens. The model is tiny and random, so its output is meaningless.
"""

import sys
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import depute
from depute.llm import Decoder, metadata

CONTEXT = 64


def tiny_llava() -> Any:
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(
            **sizes, num_hidden_layers=2, image_size=32, patch_size=8
        ),
        text_config=transformers.LlamaConfig(
            **sizes, num_hidden_layers=2, vocab_size=100, initializer_range=0.2
        ),
        image_token_index=99,
        image_seq_length=16,
    )
    return transformers.LlavaForConditionalGeneration(config).eval()


class See(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, config = model, model.config
        self.register_buffer(
            "seen", torch.zeros(config.image_seq_length, config.text_config.hidden_size)
        )

    def forward(self, image: Tensor) -> Tensor:
        return self.seen.copy_(self.model.get_image_features(image).pooler_output[0]).clone()


class Decode(nn.Module):
    def __init__(self, see: See) -> None:
        super().__init__()
        self.see, self.decoder = see, Decoder(see.model, CONTEXT)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        model, seen = self.see.model, self.see.seen
        is_image = (tokens == model.config.image_token_index) & (positions < len(seen))
        patches = seen[positions.clamp(max=len(seen) - 1)]
        embedded = torch.where(is_image[..., None], patches, model.get_input_embeddings()(tokens))
        return self.decoder(embedded, positions)


def main(path: str) -> None:
    see = See(tiny_llava()).eval()
    config, count = see.model.config, torch.export.Dim("tokens", max=32)
    side = config.vision_config.image_size
    depute.export(
        {"see": see, "forward": Decode(see).eval()},
        {
            "see": (torch.rand(1, 3, side, side),),
            "forward": (torch.tensor([[99, 99, 5]]), torch.arange(3)),
        },
        dynamic_shapes={"forward": ({1: count}, {0: count})},
        constant_methods={
            **metadata(see.model, None, CONTEXT),
            "get_image_token": config.image_token_index,
        },
    ).save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
