"""The input image and the timing helper, which the export and the torch-free script share."""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from skimage import data

# ImageNet's mean and standard deviation for each channel.
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def cropped() -> Image.Image:
    """Resize the photograph to 256 pixels and crop the central 224, as in the model's training."""
    photograph = ImageOps.fit(Image.fromarray(data.chelsea()), (256, 256), Image.Resampling.BICUBIC)
    return photograph.crop((16, 16, 240, 240))


def load_photograph() -> Any:
    """Return the normalized image as float32 in NCHW."""
    pixels = np.asarray(cropped()) / 255
    return np.ascontiguousarray(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None], np.float32)


def median_ms(run: Callable[[], object]) -> float:
    return 1e3 * statistics.median(timeit.repeat(run, number=1, repeat=25)[5:])
