"""The methods that an exported language model has, with example inputs for each."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from depute.llm.decoder import Decoder

# Speculative decoding runs this many tokens at once. With more, the CPU kernels would sum in
# another order than for one token, which could change the text.
_CHECKED_TOKENS = 4


class _RecentLogits(nn.Module):
    def __init__(self, buffer: Tensor) -> None:
        super().__init__()
        self.register_buffer("recent_logits", buffer)

    def forward(self) -> Tensor:
        return self.recent_logits.clone()


class _SetLength(nn.Module):
    """The exported method `set_length`, which tells a LongRoPE model the text's length.

    It holds all of `state` so that its buffer keeps the same name as in the other methods. The
    runtime finds buffers by name.
    """

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state

    def forward(self, length: Tensor) -> Tensor:
        return self.state.length(length)


@dataclass
class Methods:
    # The decoder, or what wraps or replaces it.
    decode: nn.Module
    chunk: int
    static: bool
    vocabulary: int
    constants: dict[str, Any]
    # The module and example inputs of each method other than "forward" and "prefill".
    others: dict[str, tuple[nn.Module, tuple[Tensor, ...]]] = field(default_factory=dict)

    def add_helpers(self, decoder: Decoder, speculates: bool) -> None:
        """Add the methods that the runtime needs for state reuse and for speculative decoding."""
        self.constants |= decoder.constants()
        if decoder.state.length:
            self.others["set_length"] = _SetLength(decoder.state).eval(), (torch.tensor([1]),)
        if speculates and not self.static and not decoder.state.is_recurrent:
            buffer = decoder._keep_logits(min(self.chunk, _CHECKED_TOKENS))
            self.others["recent_logits"] = _RecentLogits(buffer).eval(), ()

    def example(self, count: int) -> tuple[Tensor, Tensor]:
        return torch.arange(1, count + 1)[None] * 11 % self.vocabulary, torch.arange(count)

    def any_length(self) -> tuple[tuple[Tensor, Tensor], Any]:
        """Return example inputs, and dynamic shapes that allow from 1 to `chunk` tokens."""
        count = torch.export.Dim("tokens", min=1, max=self.chunk)
        return self.example(min(self.chunk, _CHECKED_TOKENS + 2)), ({1: count}, {0: count})

    def arguments(self) -> dict[str, Any]:
        """Return the arguments for `depute.export`."""
        shapes = None
        if self.static:
            examples = {"forward": self.example(1)}
            examples |= {"prefill": self.example(self.chunk)} if self.chunk > 1 else {}
        else:
            example, shapes = self.any_length()
            examples = {"forward": example}
        methods = {name: (self.decode, x) for name, x in examples.items()} | self.others
        return {
            "model": {name: module for name, (module, _) in methods.items()},
            "args": {name: example for name, (_, example) in methods.items()},
            "dynamic_shapes": shapes and {"forward": shapes},
            "constant_methods": self.constants,
        }
