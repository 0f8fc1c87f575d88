"""What both halves of the example share. It needs no torch."""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from skimage import data

# ImageNet's, by channel.
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def cropped() -> Image.Image:
    """The middle 224 pixels after scaling to 256, as the model was trained."""
    photograph = ImageOps.fit(Image.fromarray(data.chelsea()), (256, 256), Image.Resampling.BICUBIC)
    return photograph.crop((16, 16, 240, 240))


def load_photograph() -> Any:
    """Normalized, as float32 in NCHW."""
    pixels = np.asarray(cropped()) / 255
    return np.ascontiguousarray(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None], np.float32)


def median_ms(run: Callable[[], object]) -> float:
    return 1e3 * statistics.median(timeit.repeat(run, number=1, repeat=25)[5:])
