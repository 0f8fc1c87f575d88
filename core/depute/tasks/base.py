"""The base class of tasks, such as image classification.

A task exports several methods. Its driver is the C++ code that calls them on raw input at run time.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from depute.errors import ExportError
from depute.llm.checkpoints import fetched, import_transformers
from depute.runtime.pipeline import Pipeline

Tensors = dict[str, Tensor]
# The least and the greatest value of a size, which are equal if it is fixed.
Bounds = tuple[int, int]


class NoTask(ExportError):
    """depute has no task for a model, or the checkpoint lacks what its task needs."""


def companion(kind: Any, source: str, what: str) -> Any:
    """Load a checkpoint's tokenizer or processor."""
    try:
        loaded = fetched(kind, source, f"{what} of")
    except ExportError as error:
        raise NoTask(str(error).rstrip(".")) from error
    # With no files to read, transformers makes a tokenizer that has only its special tokens.
    if what == "tokenizer" and len(loaded) <= len(loaded.all_special_ids) + 1:
        raise NoTask(f"{source} has no tokenizer")
    return loaded


@dataclass(frozen=True)
class Shapes:
    """The sizes that the user asked for. None leaves the choice to the task."""

    batch: Bounds = (1, 1)
    # In tokens, or in seconds for audio.
    length: Bounds | None = None
    image_size: tuple[int, int] | None = None
    # Whether a backend needs every size fixed.
    static: bool = False


@functools.cache
def dim(name: str, bounds: Bounds) -> Any:
    """Return a dynamic size for `torch.export`, or None for a fixed one."""
    return None if bounds[0] == bounds[1] else torch.export.Dim(name, min=bounds[0], max=bounds[1])


def named(function: Callable[..., Tensors], names: Iterable[str], **members: Any) -> nn.Module:
    """Make a module that holds `members`, and passes its inputs to `function` under these names."""
    order = list(names)

    class Named(nn.Module):
        def forward(self, *inputs: Tensor) -> Tensors:
            return function(**dict(zip(order, inputs, strict=True)))

    # The file takes its inputs' names from the signature.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in ("self", *order)])
    Named.forward.__signature__ = signature  # type: ignore[attr-defined]
    module = Named()
    for name, member in members.items():
        setattr(module, name, member)
    return module.eval()


def tensors_only(model: Any, names: Iterable[str]) -> nn.Module:
    """Wrap a transformers model to take these inputs by position, and to return only tensors."""
    fixed = (
        {"use_cache": False} if "use_cache" in inspect.signature(model.forward).parameters else {}
    )

    def forward(**inputs: Tensor) -> Tensors:
        results = model(**inputs, **fixed, return_dict=True)
        return {name: x for name, x in results.items() if isinstance(x, Tensor)}

    return named(forward, names, model=model)


@dataclass
class Method:
    """One exported method. Its inputs are matched by name to the outputs of earlier methods."""

    module: nn.Module
    # The dynamic sizes of each input that has any, by dimension.
    sizes: Mapping[str, Mapping[int, Any]] = field(default_factory=dict)
    # Whether this is the model itself, which is quantized and goes to the user's backends.
    is_model: bool = False
    # The batch size of the example inputs. The driver itself passes one sample at a time.
    batch: int = 1

    @property
    def names(self) -> list[str]:
        return list(inspect.signature(self.module.forward).parameters)


class Task:
    """One kind of model. Subclass it in a module of its own, and list it in registry.py."""

    # The name of transformers' pipeline, and that of the driver in core/runtime/tasks.
    name: ClassVar[str]
    driver: ClassVar[str]
    # "text", "image" or "audio".
    input: ClassVar[str]

    def __init__(self, model: Any, source: str, shapes: Shapes) -> None:
        self.model, self.source, self.shapes = model, source, shapes
        self.tokenizer: Any = None
        self.processor: Any = None

    @classmethod
    def takes(cls, model: Any) -> bool:
        """Whether this is the model's task."""
        raise NotImplementedError

    def methods(self) -> dict[str, Method]:
        """Return the file's methods, in the order in which they run."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """Return the settings that the file stores as JSON for the driver, such as the labels."""
        return {}

    def samples(self) -> list[Any]:
        """Return raw inputs on which to compare with transformers. The first is used to trace."""
        raise NotImplementedError

    def tensors(self, sample: Any) -> Tensors:
        """Return the tensors that the driver computes from a raw input for the first method."""
        raise NotImplementedError

    def answers(self, sample: Any, ours: Pipeline) -> tuple[Any, Any]:
        """Return the file's answer for a raw input, and transformers' answer."""
        return ours(sample), self.reference()(sample)

    def reference(self) -> Any:
        """Return transformers' own pipeline."""
        key = "image_processor" if self.input == "image" else "feature_extractor"
        parts = {"tokenizer": self.tokenizer, key: self.processor}
        return import_transformers().pipeline(self.name, self.model, device="cpu", **parts)

    def labels(self) -> list[str]:
        config = self.model.config
        return [str(config.id2label.get(i, f"LABEL_{i}")) for i in range(config.num_labels)]

    def forward(self, sizes: Mapping[str, Mapping[int, Any]]) -> Method:
        """Return the model as a method whose inputs are the keys of `sizes`.

        `sizes` has each input's dynamic dims. The batch dim that the user asked for is added to
        them.
        """
        least, most = self.shapes.batch
        batched = {name: {0: dim("batch", (least, most)), **own} for name, own in sizes.items()}
        return Method(tensors_only(self.model, sizes), batched, True, max(least, min(most, 2)))

    def refuse(self, shape: str) -> None:
        if getattr(self.shapes, shape) != getattr(Shapes, shape):
            raise ExportError(f"the task {self.name} has no {shape.replace('_', ' ')} to set")


def is_for(model: Any, *suffixes: str) -> bool:
    """Whether the model's class has one of these heads, such as "ForImageClassification"."""
    return any(suffix in type(model).__name__ for suffix in suffixes)


def is_bare(model: Any, main_input: str) -> bool:
    """Whether the model is one encoder with no head."""
    is_single = not model.config.is_encoder_decoder and not hasattr(model, "get_text_features")
    return (
        type(model).__name__.endswith("Model") and model.main_input_name == main_input and is_single
    )


def scores_of(config: Any) -> Callable[..., Tensors]:
    """Return the function that turns a classifier's logits into scores, as transformers does."""
    if config.problem_type == "regression":
        return lambda logits: {"scores": logits.clone()}
    if config.problem_type == "multi_label_classification" or config.num_labels == 1:
        return lambda logits: {"scores": logits.sigmoid()}
    return lambda logits: {"scores": logits.softmax(-1)}
