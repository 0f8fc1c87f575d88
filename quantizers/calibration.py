"""Calibration data: from an iterable, an .npz file or a folder of images."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from depute import _reading
from depute._torch import pytree
from depute.errors import ExportError, InputError


@dataclass(frozen=True)
class ImageFolder:
    """The images under a folder, scaled and cropped to the input's size, then normalized.

    `mean` and `std` are for values from 0 to 1. By default they are ImageNet's.
    """

    path: str | os.PathLike[str]
    mean: Sequence[float] = _reading.IMAGENET_MEAN
    std: Sequence[float] = _reading.IMAGENET_STD


class Inputs:
    """The structure and dtypes of a model's inputs, which each calibration sample must match."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], names: Sequence[str]):
        self.example, spec = pytree.tree_flatten((tuple(args), dict(kwargs)))
        self.names, self.spec = names, spec

    def flatten(self, sample: Any, index: int) -> list[Any]:
        """Check and flatten a sample: a tuple of inputs, a dict of them, or a lone input."""
        takes_dict = (
            self.spec.child(0).num_children == 1 and not self.spec.child(0).child(0).is_leaf()
        )
        if isinstance(sample, Mapping) and not takes_dict:
            if missing := [name for name in self.names if name not in sample]:
                raise ExportError(f"calibration sample {index} has no {missing[0]!r}")
            sample = [sample[name] for name in self.names]
        given = pytree.tree_leaves(sample)
        if len(given) != len(self.example):
            raise ExportError(
                f"calibration sample {index} has {len(given)} inputs, but the model takes "
                f"{len(self.example)}. Give a tuple of inputs for each sample, with no labels"
            )
        flat = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in given]
        for i, (name, x, like) in enumerate(zip(self.names, flat, self.example, strict=True)):
            if not torch.is_tensor(like):
                continue
            what = f"{name} in calibration sample {index}"
            if not torch.is_tensor(x) or x.is_floating_point() != like.is_floating_point():
                kind = getattr(x, "dtype", type(x).__name__)
                raise ExportError(f"{what} is {kind}, but the model takes {like.dtype}")
            if x.isnan().any():
                raise ExportError(f"{what} holds NaN. Remove or repair that sample")
            flat[i] = x.detach().to(like.dtype)
        return flat

    def samples(self, source: Any) -> Iterator[list[Any]]:
        """Each sample's flat inputs, with a progress bar on a terminal."""
        if isinstance(source, (str, os.PathLike)):
            source = ImageFolder(source) if Path(source).is_dir() else self._arrays(Path(source))
        if isinstance(source, ImageFolder):
            source = _Images(source, self.example)
        if not isinstance(source, Iterable) or isinstance(source, (torch.Tensor, np.ndarray)):
            raise ExportError(
                f"calibration is a {type(source).__name__}. Give an iterable of input tuples, such "
                "as [(x,)], an .npz file, or a folder of images"
            )
        total, done = len(source) if isinstance(source, Sized) else 0, 0
        for done, sample in enumerate(source, 1):
            yield self.flatten(sample, done - 1)
            show_progress("calibrating", done, total)
        if not done:
            raise ExportError("the calibration data is empty. Give some typical inputs")
        if not total:
            show_progress("calibrating", done, done)

    def _arrays(self, path: Path) -> list[Any]:
        """Read an .npz file with an array for each input, whose first dim holds the samples."""
        try:
            arrays = _reading.read_arrays(path)
        except InputError as error:
            raise ExportError(f"cannot read calibration data from {path}: {error}") from error
        names = [n for n, x in zip(self.names, self.example, strict=True) if torch.is_tensor(x)]
        if not arrays.keys() >= set(names):
            if len(arrays) != len(names):
                raise ExportError(f"{path} holds {list(arrays)}, but the model takes {names}")
            _reading.check_order(str(path), arrays, names)
            arrays = dict(zip(names, arrays.values(), strict=True))
        example = dict(zip(self.names, self.example, strict=True))
        columns = {}
        for name in names:
            array, like = arrays[name], example[name]
            if array.ndim == like.dim() > 0 and len(array) >= len(like) > 0:
                count = len(array) // len(like)
                array = array[: count * len(like)].reshape(count, len(like), *array.shape[1:])
            elif array.ndim != like.dim() + 1 and array.size:
                raise ExportError(
                    f"{name} in {path} has the sizes {list(array.shape)}, which are not those of "
                    f"samples of {list(like.shape)}, stacked or joined along the first dim"
                )
            columns[name] = array
        counts = {name: len(column) for name, column in columns.items()}
        if len(set(counts.values())) > 1:
            raise ExportError(f"the arrays in {path} differ in their numbers of samples: {counts}")
        return [
            [np.asarray(columns[name][i]) if name in columns else x for name, x in example.items()]
            for i in range(min(counts.values(), default=0))
        ]


def _visible_files(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Skip hidden files and folders, which hold thumbnails, trash and macOS's "._name.jpg"."""

    def refuse(error: OSError) -> None:
        raise ExportError(f"cannot list {error.filename}: {error.strerror}") from error

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


class _Images:
    def __init__(self, folder: ImageFolder, example: Sequence[Any]) -> None:
        shapes = [list(getattr(x, "shape", ())) for x in example]
        if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] not in (1, 3):
            raise ExportError(
                f"images calibrate a model with one input of [batch, 1 or 3, height, width], but "
                f"this one takes {shapes}. Give an .npz file or an iterable"
            )
        self.folder, self.shape = folder, shapes[0]
        self.files: list[Path] = []
        others: list[Path] = []
        try:
            for path in sorted(_visible_files(folder.path)):
                (self.files if _reading.is_image(path) else others).append(path)
        except InputError as error:
            raise ExportError(str(error)) from error
        if not self.files:
            raise ExportError(
                f"there is no image under {folder.path}, apart from hidden files and folders. "
                "Give a folder of images in a format that Pillow reads"
            )
        if others:
            warnings.warn(
                f"calibration skips {len(others)} of the files under {folder.path}, such as "
                f"{others[0].name}, because Pillow does not read them as images",
                stacklevel=2,
            )

    def __len__(self) -> int:
        return -(-len(self.files) // self.shape[0])

    def __iter__(self) -> Iterator[torch.Tensor]:
        batch = self.shape[0]
        for start in range(0, len(self.files), batch):
            chosen = (self.files[i % len(self.files)] for i in range(start, start + batch))
            yield torch.stack([self._read(path) for path in chosen])

    def _read(self, path: Path) -> torch.Tensor:
        _, channels, *sizes = self.shape
        try:
            pixels = _reading.read_image(path, channels, *(range(n, n + 1) for n in sizes))
            pixels = _reading.normalized(pixels, self.folder.mean, self.folder.std)
        except InputError as error:
            raise ExportError(str(error)) from error
        return torch.from_numpy(pixels).permute(2, 0, 1).contiguous()


def show_progress(what: str, done: int, total: int) -> None:
    """Draw a progress bar if stderr is a terminal. `total` is 0 if it is not known."""
    if sys.stderr.isatty():
        bar = f"[{'#' * (30 * done // total):<30}] {done}/{total}" if total else done
        print(f"\r{what} {bar}", end="\n" if done == total else "", file=sys.stderr, flush=True)
