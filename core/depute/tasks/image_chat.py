"""Exports a language model that answers questions about an image."""

import json
import logging
import os
from typing import Any

import torch

from depute.compiler.locking import exclusive
from depute.errors import ExportError
from depute.llm import generation, text
from depute.llm.checkpoints import import_transformers, quietly
from depute.llm.decoder import Decoder
from depute.llm.exporter import LanguageExport
from depute.llm.loss import logits_snr_db
from depute.llm.methods import Methods
from depute.program import Program, view_of
from depute.report import MeasuredNote
from depute.tasks.base import NoTask, Shapes, companion, named
from depute.tasks.images import ImageTask
from depute.tasks.registry import load_checkpoint
from depute.tasks.seeing import See, SeeingDecoder
from depute.verify.failure import failure

_log = logging.getLogger("depute")

# The settings with which processors cut an image into tiles.
_TILING = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
_QUESTION = "What is in this picture?"
# The lowest SNR that an unquantized model's logits may have. They need not match exactly, because
# versions of Pillow round some pixels differently.
_FLOAT_FLOOR_DB = 30
_REMEDY = "Export the language model alone with depute.llm.export, and report this"


def is_image_chat(config: Any) -> bool:
    names = import_transformers().MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return type(config) in names and not config.is_encoder_decoder


class _Images(ImageTask):
    """Prepares one image of a fixed size. It is not exported as a task of its own."""

    name = "image-text-to-text"

    def load_processor(self) -> Any:
        processor = super().load_processor()
        tiling = [name for name in _TILING if getattr(processor, name, False)]
        if tiling and not self.shapes.image_size:
            raise ExportError(
                f"{type(processor).__name__} cuts an image into tiles, which depute cannot. To "
                "show the model the whole image as one tile, give a tile's side as --image-size"
            )
        return type(processor)(**processor.to_dict() | dict.fromkeys(tiling, False))


class _ImageChatExport(LanguageExport):
    def __init__(self, source: str, image_size: tuple[int, int] | None, **settings: Any) -> None:
        model = load_checkpoint(source)
        with quietly():
            self._processor = companion(import_transformers().AutoProcessor, source, "processor")
            if not getattr(self._processor, "chat_template", None):
                raise NoTask(f"{source} has no chat template")
            self._images = _Images(model, source, Shapes(image_size=image_size))
        self._processor.image_processor = self._images.processor
        tokenizer = self._processor.tokenizer
        tokenizer.chat_template = self._processor.chat_template
        super().__init__(model, tokenizer, **settings)

    def _inputs(self, image: Any) -> Any:
        parts = [{"type": "image", "image": image}, {"type": "text", "text": _QUESTION}]
        return self._processor.apply_chat_template(
            [{"role": "user", "content": parts}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )

    def _image_in_text(self, image: Any) -> dict[str, str]:
        """Find the chat template's image marker, and the text that the processor expands it to."""
        processor, tokenizer = self._processor, self.tokenizer
        parts = [{"type": "image"}, {"type": "text", "text": _QUESTION}]
        written = processor.apply_chat_template([{"role": "user", "content": parts}])
        markers = (getattr(processor, name, None) for name in ("image_token", "boi_token"))
        marker = next((x for x in markers if isinstance(x, str) and x in written), None)
        if marker is None:
            raise ExportError(f"the model's chat template has no token for an image. {_REMEDY}")
        (ids,) = processor(text=[marker], images=[[image]], add_special_tokens=False)["input_ids"]
        start = tokenizer.bos_token or ""
        adds_start = self._inputs(image)["input_ids"][0, 0] == tokenizer.bos_token_id
        return {
            "image_marker": marker,
            "image_text": tokenizer.decode(ids),
            "prefix": start if adds_start and not written.startswith(start) else "",
        }

    def methods(self, model: Any) -> tuple[Decoder, Methods]:
        decoder, methods = super().methods(model)
        image, constants = self._images.samples()[0], methods.constants
        with quietly():
            tensors = self._images.processor([image], return_tensors="pt")
            see = See(model, {k: v for k, v in tensors.items() if torch.is_tensor(v)}).eval()
            preprocess = named(self._images.normalize, ["pixels"])
            pixels = self._images.pixels_of(tensors["pixel_values"].flatten(0, -4))
            chat = json.loads(constants[text.CHAT]) | self._image_in_text(image)
        methods.decode = SeeingDecoder(decoder, see.image, decoder.vocabulary).eval()
        methods.others["preprocess"] = preprocess, (pixels,)
        methods.others["see"] = see, (preprocess(pixels)["pixel_values"],)
        task = {
            "version": 1,
            "task": _Images.name,
            "driver": "language-model",
            "input": "text",
            "image": self._images.geometry,
            "image_token_id": model.config.image_token_id,
            "image_token_count": len(see.image),
            "outputs": {"preprocess": ["pixel_values"], "see": ["image"]},
        }
        constants |= {text.CHAT: json.dumps(chat), "get_task": json.dumps(task)}
        return decoder, methods

    def program(self) -> Program:
        program = super().program()
        if self.check and not program.report.unchecked:
            _log.info("comparing the task with transformers")
            self._compare(program, self._images.samples()[1])
        return program

    def _compare(self, program: Program, image: Any) -> None:
        """Compare the prompt's token ids and the first logits with transformers', for one image."""
        with quietly():
            inputs = self._inputs(image)
            want = self.float_model()(**inputs, use_cache=False).logits[:, -1]
        seen: list[Any] = []
        model = generation.load(view_of(program), verify=False)
        settings = {"max_tokens": 1, "adjust_logits": lambda *arrays: seen.extend(arrays)}
        str(model.generate(_QUESTION, image=image, **settings))  # type: ignore[arg-type]
        snr_db = logits_snr_db(torch.tensor(seen[1])[None], want)
        floor_db = self.floor_db if program.report.loss else _FLOAT_FLOOR_DB
        ids = [x if x < len(seen[1]) else self.source.config.image_token_id for x in seen[0]]
        is_same = ids == inputs["input_ids"][0].tolist()
        if is_same and snr_db < floor_db and program.report.loss:
            raise failure(
                "loss",
                "task",
                f"For an image and a question, the logits are at {snr_db:.1f} dB from "
                f"transformers', under the floor of {floor_db:g} dB. Choose a scheme with more "
                "bits, such as int8-dynamic, or lower min_snr_db (--min-snr)",
            )
        if not is_same or snr_db < floor_db:
            raise failure(
                "capture",
                "task",
                f"The file does not answer about an image as transformers does: its prompt is "
                f"{'the same' if is_same else 'another'}, and its logits are at {snr_db:.1f} dB. "
                f"The model may treat an image's tokens specially. {_REMEDY}",
            )
        program.report.notes.append(
            MeasuredNote(
                f"For an image and a question, the logits are at {snr_db:.1f} dB from transformers'"
            )
        )


@exclusive
def export_image_chat(
    model: Any, *, image_size: int | tuple[int, int] | None = None, **settings: Any
) -> Program:
    """Export a model that takes an image and text, as a Program for `depute.llm.load`.

    `model` is a Hugging Face name or a folder. `image_size` is the side, or the height and width,
    to which an image is stretched. `settings` are those of `depute.llm.export`.
    """
    size = (image_size, image_size) if isinstance(image_size, int) else image_size
    return _ImageChatExport(os.fspath(model), size, **settings).program()
