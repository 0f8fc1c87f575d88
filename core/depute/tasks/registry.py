"""Loads a Hugging Face checkpoint, checking that its weights fit its class, and finds its task."""

import re
from typing import Any

import torch

from depute.errors import ExportError
from depute.llm.checkpoints import fetched, import_transformers, quietly
from depute.tasks import encoder_decoder, images, sentence_embedding, speech, texts
from depute.tasks.base import NoTask, Task

TASKS: tuple[type[Task], ...] = (
    encoder_decoder.TextToText,
    images.ImageClassification,
    images.ImageEmbedding,
    images.ObjectDetection,
    images.SemanticSegmentation,
    sentence_embedding.SentenceEmbedding,
    speech.Ctc,
    speech.Whisper,
    texts.TextClassification,
    texts.TokenClassification,
)
# Weights that checkpoints keep from training, and that no answer depends on.
_LEFTOVERS = re.compile(
    r"position_ids|num_batches_tracked|masked_spec_embed|mask_token|seq_relationship"
)


def _class_of(config: Any) -> Any:
    transformers = import_transformers()
    name = (config.architectures or [""])[0]
    if not name and config.model_type == "timm_wrapper" and config.num_labels:
        return transformers.AutoModelForImageClassification
    return getattr(transformers, name, None) or transformers.AutoModel


def load_checkpoint(source: str, config: Any = None) -> Any:
    """Load a checkpoint as the class that it was saved from. Missing or unused weights fail."""
    config = config or fetched(import_transformers().AutoConfig, source, "model")
    settings = {"config": config, "dtype": torch.float32, "output_loading_info": True}
    with quietly():
        model, found = fetched(_class_of(config), source, "model", **settings)
    missing, unused = (
        {key for key in found[f"{kind}_keys"] if not _LEFTOVERS.search(key)}
        for kind in ("missing", "unexpected")
    )
    # A model with a head may not use the pooler, and a bare encoder's checkpoint may lack it.
    unused = {key for key in unused if "pooler." not in key}
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler, missing = None, set()
    kind = type(model).__name__
    for keys, problem in (
        (missing, "lacks {} weights of {}, which would be random"),
        (unused, "has {} weights that {} does not use"),
    ):
        if keys:
            raise ExportError(
                f"{source} {problem.format(len(keys), kind)}, such as {min(keys)}. Name its own "
                'class in the "architectures" of its config.json, or export it from a function'
            )
    return model.eval()


def task_of(model: Any) -> type[Task]:
    for task in TASKS:
        if task.takes(model):
            return task
    raise NoTask(f"depute has no task for {type(model).__name__}")
