"""Calling torch.export on the user's model."""

import os
import traceback
from typing import Any
from unittest import mock

import torch
import torch.utils._pytree as pytree
from torch.export import ExportedProgram
from torch.fx.proxy import TracerBase

from depute.compiler.decompositions.recurrent import whole_sequences
from depute.errors import ExportError


def trace(model: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> ExportedProgram:
    # Given one tensor twice, torch.export would read both inputs from one of them in every run.
    if repeats_a_tensor((args, kwargs)):
        seen: dict[int, torch.Tensor] = {}
        args, kwargs = pytree.tree_map_only(
            torch.Tensor,
            lambda x: x.clone() if id(x) in seen else seen.setdefault(id(x), x),
            (args, kwargs),
        )
    try:
        with (
            whole_sequences(),
            mock.patch.object(TracerBase, "_filter_traceback_frames", _user_frames),
        ):
            return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise ExportError(
            f"torch.export cannot capture {type(model).__name__}: {type(error).__name__}: {error}"
            f"{_raised_at(error)}"
        ) from error


def repeats_a_tensor(inputs: Any) -> bool:
    tensors = [id(x) for x in pytree.tree_leaves(inputs) if isinstance(x, torch.Tensor)]
    return len(set(tensors)) < len(tensors)


def _is_users(frame: traceback.FrameSummary) -> bool:
    return not frame.filename.startswith((*torch.__path__, os.path.dirname(__file__), "<"))


def _user_frames(tracer: Any, stack: traceback.StackSummary) -> traceback.StackSummary:
    """PyTorch keeps only the frames named `forward`, which loses the line in a helper function."""
    start = next((i for i, frame in enumerate(stack) if frame.filename == __file__), 0)
    kept = [frame for frame in stack[start:] if frame.name == "forward" or _is_users(frame)]
    return traceback.StackSummary.from_list(kept)


def _raised_at(error: Exception) -> str:
    frames = list(filter(_is_users, traceback.extract_tb(error.__traceback__)))
    return f"\n  at {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
