"""Readers for the input files that users supply: NumPy arrays, text, images and audio."""

import contextlib
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from depute.errors import ExportError, InputError

File = str | os.PathLike[str]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The image formats that are never opened. Pillow would run Ghostscript for EPS and IPTC, and it
# recognizes but cannot decode the others.
_UNREAD_FORMATS = {"EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"}
# A file with the signature of one of these formats is an image, even if the rest is damaged. The
# signatures of other formats are so short that a text file could start with one.
_DISTINCTIVE_FORMATS = ("GIF", "JPEG", "PNG", "TIFF", "WEBP")
_BITS_PER_SAMPLE, _PHOTOMETRIC_INTERPRETATION, _WHITE_IS_ZERO = 258, 262, 0  # TIFF constants


def _unreadable(path: File, error: Exception) -> InputError:
    return InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")


def read_arrays(path: File) -> dict[str, Any]:
    """Read a .npz file's arrays by name, in native byte order. A .npy file's array is named ""."""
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


def check_order(source: str, given: Iterable[str], inputs: Sequence[str]) -> None:
    """Raise if an array is named after an input, but is not at that input's position."""
    for position, name in enumerate(given):
        if name in inputs and inputs.index(name) != position:
            raise ExportError(
                f'{source} has "{name}" at position {position}, and other names that the model '
                f"lacks. Name every array after one of its inputs, which are {list(inputs)}"
            )


def not_utf8(source: File) -> InputError:
    return InputError(f"{source} is not text in UTF-8, or holds NUL. Save it as plain UTF-8")


def read_text(path: File) -> str:
    """Read UTF-8 text with any line endings, with or without a byte order mark."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    except OSError as error:
        raise _unreadable(path, error) from error
    if "\0" in text:
        raise not_utf8(path)
    return text


def holds_arrays(path: File) -> bool:
    """Whether the file has a .npy or .npz signature. Pipes are not read, and give False."""
    return _first_bytes(path).startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"))


def _first_bytes(path: File) -> bytes:
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            return file.read(16)
    except OSError as error:
        raise _unreadable(path, error) from error


def pillow() -> Any:
    try:
        from PIL import Image
    except ImportError as error:
        raise InputError("reading images needs Pillow: pip install pillow") from error
    return Image


def _format_named_by(path: File) -> str | None:
    """The readable image format that the file's extension stands for, if there is one."""
    named = pillow().registered_extensions().get(Path(path).suffix.lower())
    return named if named in pillow().OPEN and named not in _UNREAD_FORMATS else None


def _open_image(path: File) -> Any:
    """Open an image. A format with no signature, such as TGA, needs a matching file extension."""
    named = _format_named_by(path)
    formats = [
        name
        for name, (_, has_signature) in pillow().OPEN.items()
        if name == named or (has_signature and name not in _UNREAD_FORMATS)
    ]
    return pillow().open(path, formats=formats)


def is_image(path: File) -> bool:
    """Whether the file's extension or contents mark it as an image.

    A damaged image counts too, so that it is reported as an error and not silently skipped.
    """
    if _format_named_by(path):
        return True
    start, known = _first_bytes(path), pillow().OPEN
    if any(known[name][1](start) for name in _DISTINCTIVE_FORMATS if name in known):
        return True
    if not start:
        return False
    try:
        _open_image(path).close()
    except pillow().DecompressionBombError:
        return True
    except Exception:
        return False
    return True


def _eight_bit_grey(image: Any, tiff_tags: Mapping[int, Any]) -> Any:
    """Scale a 12-bit or 16-bit greyscale image to 8 bits. Pillow's `convert` would clip at 255.

    Pillow inverts a WhiteIsZero TIFF of up to 8 bits when decoding, but not one of more bits.
    """
    import numpy as np

    grey = np.asarray(image) / (2 ** tiff_tags.get(_BITS_PER_SAMPLE, (16,))[0] - 1)
    if tiff_tags.get(_PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:
        grey = 1 - grey
    return pillow().fromarray(np.rint(255 * grey).astype(np.uint8))


def upright(source: Any) -> Any:
    """Given a path or a Pillow image, return the image rotated per EXIF, on a white background."""
    library = pillow()
    from PIL import ImageOps

    is_file = isinstance(source, (str, os.PathLike))
    try:
        with _open_image(source) if is_file else contextlib.nullcontext(source) as file:
            image: Any = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16") or (
                image.mode == "I" and file.format in ("PNG", "PPM")
            ):
                image = _eight_bit_grey(image, getattr(file, "tag_v2", {}))
            if image.mode in ("I", "F"):
                raise ValueError("its 32-bit pixels have no known range. Give them as a .npy file")
            white = library.new("RGBA", image.size, "white")
            return library.alpha_composite(white, image.convert("RGBA"))
    except library.UnidentifiedImageError:
        raise InputError(
            f"{source} is no image in a format that Pillow reads, or it is damaged. Convert it to "
            "PNG, or remove it"
        ) from None
    except Exception as error:
        raise _unreadable(source, error) from error


def read_image(path: File, channels: int, heights: range, widths: range) -> Any:
    """Decode an image to uint8 [height, width, channels], upright and on a white background.

    The image is scaled and cropped to the nearest size within `heights` and `widths`.
    """
    import numpy as np

    image = upright(path)
    from PIL import ImageOps

    size = [min(max(n, r[0]), r[-1]) for n, r in zip(image.size, (widths, heights), strict=True)]
    image = ImageOps.fit(image.convert("RGB" if channels == 3 else "L"), (size[0], size[1]))
    return np.atleast_3d(np.array(image))


def is_audio(path: File) -> bool:
    return Path(path).suffix.lower() in (".wav", ".flac", ".ogg", ".mp3")


def read_audio(source: File | bytes) -> tuple[Any, int]:
    """Decode a sound file, or its bytes, to float32 [frames, channels], and return its rate too."""
    try:
        import soundfile
    except ImportError as error:
        raise InputError("reading audio needs soundfile: pip install soundfile") from error
    name = "the data" if isinstance(source, bytes) else source
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except OSError as error:
        raise _unreadable(name, error) from error
    except (soundfile.SoundFileError, TypeError):
        raise InputError(
            f"{name} is not audio in WAV, FLAC, Ogg or MP3, or it is damaged"
        ) from None
    return samples, rate


def normalized(pixels: Any, mean: Sequence[float], std: Sequence[float]) -> Any:
    """Scale uint8 pixels to [0, 1] and normalize them. Greyscale uses `mean[0]` and `std[0]`."""
    channels = pixels.shape[-1]
    if 0 in std[:channels]:
        raise InputError(f"images cannot be divided by the deviation {list(std)}")
    return ((pixels / 255 - list(mean[:channels])) / list(std[:channels])).astype("float32")
