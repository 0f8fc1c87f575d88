"""Modules of a vision-language model: one stores an image's embeddings, the other reads them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from depute.llm.decoder import Decoder


class _FixedSizes(TorchFunctionMode):
    """Replaces `tolist` results and boolean masks by constants, so that tracing sees fixed sizes.

    The constants are the values from the first run, and later runs assert that they are unchanged.
    Image encoders use these ops to drop padding tiles, but a single image always has the same
    tiles.
    """

    def __init__(self, first_run: list[Any]) -> None:
        super().__init__()
        self._first_run, self._used = first_run, 0

    def _fixed(self, tensor: Tensor) -> Any:
        if self._used == len(self._first_run):
            self._first_run.append(tensor.tolist())
        values, self._used = self._first_run[self._used], self._used + 1
        is_same = (tensor == torch.tensor(values)).all()
        torch.ops.aten._assert_async.msg(is_same, "the model would take this image for padding")
        return values

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is Tensor.tolist:
            return self._fixed(args[0])
        index = args[1] if op is Tensor.__getitem__ else None
        if isinstance(index, Tensor) and index.dtype == torch.bool and index.dim() == 1:
            return args[0][[i for i, is_kept in enumerate(self._fixed(index)) if is_kept]]
        return op(*args, **kwargs or {})


class See(nn.Module):
    """The method `see`: encodes an image into a buffer. `inputs` come from the image processor."""

    def __init__(self, model: Any, inputs: dict[str, Tensor]) -> None:
        super().__init__()
        self.model, self._inputs, self._first_run = model, inputs, list[Any]()
        self.register_buffer("image", torch.zeros_like(self._embeddings(inputs["pixel_values"])))

    def _embeddings(self, pixel_values: Tensor) -> Tensor:
        given = {"pixel_values": pixel_values.view(self._inputs["pixel_values"].shape)}
        with _FixedSizes(self._first_run):
            parts = self.model.get_image_features(**self._inputs | given).pooler_output
        return torch.cat([part.flatten(0, -2) for part in parts])

    def forward(self, pixel_values: Tensor) -> Tensor:
        return self.image.copy_(self._embeddings(pixel_values)).clone()


class SeeingDecoder(nn.Module):
    """The method `forward`. A token id past the vocabulary selects one of the image embeddings."""

    def __init__(self, decoder: Decoder, image: Tensor, vocabulary: int) -> None:
        super().__init__()
        self.decoder, self._vocabulary = decoder, vocabulary
        self.register_buffer("image", image)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        is_image = tokens >= self._vocabulary
        words = self.decoder.model.get_input_embeddings()(tokens.where(~is_image, 0))
        patches = nn.functional.embedding((tokens - self._vocabulary) % len(self.image), self.image)
        return self.decoder(torch.where(is_image[..., None], patches, words), positions)
