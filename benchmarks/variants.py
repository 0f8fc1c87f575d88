"""The workloads at other batches and sizes, and with dynamic shapes."""

from typing import Any

import torch

from benchmarks.app_workloads import APP_WORKLOADS
from benchmarks.workloads import WORKLOADS

# For each variant: its workload, its inputs' shape, and the upper bound of each dynamic dim.
VARIANTS: dict[str, tuple[str, tuple[int, ...], dict[int, int]]] = {
    "mobilenet_v2_batch8": ("mobilenet_v2", (8, 3, 224, 224), {}),
    "resnet50_batch8": ("resnet50", (8, 3, 224, 224), {}),
    "minilm_batch8": ("minilm", (8, 128), {}),
    "mobilenet_v2_side128": ("mobilenet_v2", (1, 3, 128, 128), {}),
    "resnet18_side400": ("resnet18", (1, 3, 400, 400), {}),
    "minilm_length16": ("minilm", (1, 16), {}),
    "minilm_length500": ("minilm", (1, 500), {}),
    "resnet18_dynamic": ("resnet18", (3, 3, 224, 224), {0: 8}),
    "minilm_dynamic": ("minilm", (1, 90), {1: 512}),
}


def build(name: str) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...], Any]:
    if name not in VARIANTS:
        return (*(WORKLOADS | APP_WORKLOADS)[name](), None)
    workload, shape, bounds = VARIANTS[name]
    model, examples = WORKLOADS[workload]()
    picks = [torch.randint(x.numel(), shape) for x in examples]
    inputs = tuple(x.flatten()[pick] for x, pick in zip(examples, picks, strict=True))
    dims = {axis: torch.export.Dim(f"dim{axis}", min=2, max=most) for axis, most in bounds.items()}
    return model, inputs, ((dims,) * len(inputs),) if dims else None
