"""Measuring and decoding one TIFF, PNG or JPEG image of a tar archive.

Every image is given the same four axes: planes, rows, columns and samples. The samples are the
colours of a pixel. Errors name no file, since the archive adds that.
"""

import io
import math
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from napari_volio.arrays.sources.base import Voxels
from napari_volio.errors import MetadataError, decoding

_TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (*_TIFF_SUFFIXES, ".png", ".jpg", ".jpeg")

_DAMAGED = "The image is damaged"
_PILLOW_FORMATS = ("PNG", "JPEG")
# The number of samples and their type, for each of Pillow's modes that we keep.
_MODES = {"1": (1, "u1"), "L": (1, "u1"), "I;16": (1, "u2"), "I": (1, "i4"), "RGBA": (4, "u1")}
_RGB = (3, "u1")  # any other mode is converted to this


def measure_image(name: str, file: IO[bytes]) -> tuple[list[int], str]:
    """Find the shape and type of an image, without decoding its pixels.

    Parameters
    ----------
    name
        Its suffix says whether the image is a TIFF.
    file
        The image's bytes.

    Returns
    -------
    shape : list of int
        Planes, rows, columns and samples.
    dtype : str
        The name of its type.

    Raises
    ------
    MetadataError
        If it is damaged.
    """
    # These are slow to import, and `import napari_volio` loads this module.
    import tifffile
    from PIL import Image

    if name.lower().endswith(_TIFF_SUFFIXES):
        with decoding(_DAMAGED, raises=MetadataError), tifffile.TiffFile(file, name=name) as tiff:
            series = tiff.series[0]
            shape = series.shape
            axes = series.axes
            dtype = series.dtype.name
        return _four_axes(shape, axes), dtype
    with decoding(_DAMAGED, raises=MetadataError):
        image = Image.open(file, formats=_PILLOW_FORMATS)
    with image:
        samples, dtype = _MODES.get(image.mode, _RGB)
        return [1, image.height, image.width, samples], dtype


def decode_image(name: str, data: bytes) -> Voxels:
    """Decode an image.

    Parameters
    ----------
    name
        Its suffix says whether the image is a TIFF.
    data
        The image's bytes.

    Returns
    -------
    numpy.ndarray
        Of the shape and type that `measure_image` gives.

    Raises
    ------
    MetadataError
        If it is damaged.
    """
    decode = _decode_tiff if name.lower().endswith(_TIFF_SUFFIXES) else _decode_png_or_jpeg
    try:
        pixels, axes = decode(io.BytesIO(data))
    except MemoryError as error:  # a damaged header may claim any size
        raise MetadataError("The image is damaged, or too large for the memory") from error
    shape = _four_axes(pixels.shape, axes)
    if "S" in axes:
        pixels = np.moveaxis(pixels, axes.index("S"), -1)
    return pixels.reshape(shape)


def _decode_tiff(file: IO[bytes]) -> tuple[Voxels, str]:
    import tifffile

    with decoding(_DAMAGED, raises=MetadataError), tifffile.TiffFile(file) as tiff:
        series = tiff.series[0]
        return series.asarray(maxworkers=1), series.axes


def _decode_png_or_jpeg(file: IO[bytes]) -> tuple[Voxels, str]:
    from PIL import Image

    with (
        decoding(_DAMAGED, raises=MetadataError),
        Image.open(file, formats=_PILLOW_FORMATS) as image,
    ):
        pixels = np.asarray(image if image.mode in _MODES else image.convert("RGB"))
    _, dtype = _MODES.get(image.mode, _RGB)
    return pixels.astype(dtype, copy=False), "YXS" if pixels.ndim == 3 else "YX"


def _four_axes(shape: Sequence[Any], axes: str) -> list[int]:
    """Fit a shape to our four axes. `axes` are tifffile's letters, among which S is the samples."""
    has_pixels = all(isinstance(size, int | np.integer) and size > 0 for size in shape)
    least_axes = 3 if "S" in axes else 2
    if not has_pixels or len(shape) != len(axes) or len(shape) < least_axes:
        raise MetadataError(f"The image is damaged or holds no plane (its shape is {shape!r:.80})")
    sizes = [int(size) for size in shape]
    samples = sizes.pop(axes.index("S")) if "S" in axes else 1
    *leading, rows, columns = sizes
    return [math.prod(leading), rows, columns, samples]
