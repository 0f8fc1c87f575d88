"""Reading the files that users bring: arrays, text and images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from depute.errors import InputError

File = str | os.PathLike[str]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
# Pillow would run Ghostscript for some others.
_IMAGE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


def _unreadable(path: File, error: Exception) -> InputError:
    return InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")


def read_arrays(path: File) -> dict[str, Any]:
    """The arrays of a .npz file by name, or that of a .npy file under "", in native byte order."""
    import numpy as np

    remedy = "Save each input as an array of numbers, with numpy.save or numpy.savez"
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
            if isinstance(loaded, np.ndarray) and file.read(1):
                raise InputError(f"{path} goes on after its first array. {remedy}")
    except InputError:
        raise
    except (OSError, MemoryError) as error:
        raise _unreadable(path, error) from error
    except Exception as error:
        cause = "is not a whole .npy or .npz file of numbers"
        if "Object arrays" in str(error):
            cause = "holds Python objects, which are never unpickled"
        raise InputError(f"{path} {cause}. {remedy}") from error
    if not arrays:
        raise InputError(f"{path} holds no array. {remedy}")
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise InputError(f"{path} is a zip archive, but its {name} is no array. {remedy}")
        if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
            raise InputError(f"{path} holds {name or 'an array'} of dtype {array.dtype}. {remedy}")
    return {name: x.astype(x.dtype.newbyteorder("="), copy=False) for name, x in arrays.items()}


def not_utf8(source: File) -> InputError:
    return InputError(f"{source} is not text in UTF-8, or holds NUL. Save it as plain UTF-8")


def read_text(path: File) -> str:
    """UTF-8, with any line ends, and with or without a byte order mark."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    except OSError as error:
        raise _unreadable(path, error) from error
    if "\0" in text:
        raise not_utf8(path)
    return text


def read_image(path: File, channels: int, heights: range, widths: range) -> Any:
    """As a viewer shows it, on white; scaled and cropped to the nearest sizes in those ranges.

    The result is uint8 in [height, width, channels].
    """
    import numpy as np

    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError as error:
        raise InputError("reading images needs Pillow: pip install pillow") from error
    try:
        with Image.open(path, formats=_IMAGE_FORMATS) as file:
            image: Any = ImageOps.exif_transpose(file)
            # `convert` would clip these to 255 instead of scaling them.
            if image.mode.startswith("I;16") or (image.mode == "I" and file.format != "TIFF"):
                image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            if image.mode in ("I", "F"):
                raise ValueError("its 32-bit pixels have no known range. Give them as a .npy file")
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
    except UnidentifiedImageError:
        raise InputError(f"{path} is no image in {', '.join(_IMAGE_FORMATS)}") from None
    except Exception as error:
        raise _unreadable(path, error) from error
    size = [min(max(n, r[0]), r[-1]) for n, r in zip(image.size, (widths, heights), strict=True)]
    image = ImageOps.fit(image.convert("RGB" if channels == 3 else "L"), (size[0], size[1]))
    return np.atleast_3d(np.array(image))


def normalized(pixels: Any, mean: Sequence[float], std: Sequence[float]) -> Any:
    """`mean` and `std` are for values from 0 to 1. Grey takes the first of each."""
    channels = pixels.shape[-1]
    if 0 in std[:channels]:
        raise InputError(f"images cannot be divided by the deviation {list(std)}")
    return ((pixels / 255 - list(mean[:channels])) / list(std[:channels])).astype("float32")
