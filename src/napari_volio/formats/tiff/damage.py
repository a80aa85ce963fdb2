"""Noticing that a TIFF is cut short. tifffile only logs that, and goes on with what is left."""

import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tifffile

from napari_volio.errors import CorruptDataError, MetadataError, warn
from napari_volio.formats.tiff.series import checked_sizes, decoding_directories, whole_numbers
from napari_volio.storage.documents import checked

# Without one of these, the voxels or their size in the world would be read wrongly.
_ESSENTIAL_TAGS = {
    256: "ImageWidth",
    257: "ImageLength",
    258: "BitsPerSample",
    259: "Compression",
    270: "ImageDescription",
    273: "StripOffsets",
    279: "StripByteCounts",
    282: "XResolution",
    283: "YResolution",
    324: "TileOffsets",
    325: "TileByteCounts",
    330: "SubIFDs",  # the levels of a pyramid
    339: "SampleFormat",
    347: "JPEGTables",
    50839: "IJMetadata",  # ImageJ's
}
_MOST_PADDING_BYTES = 16  # that a writer may put after the last plane


def refuse_if_damaged(tiff: tifffile.TiffFile, path: Path) -> None:
    """Make sure that a file has all the planes, levels and tags that it announces.

    A file that is whole, and merely announces more planes than it has, gives only a warning.

    Parameters
    ----------
    tiff
        The open file.
    path
        Its path.

    Raises
    ------
    CorruptDataError
        If something has been lost.
    MetadataError
        If its directories or descriptions cannot be read.
    """
    found, announced = _count_planes(tiff)
    shortfall = f"it has {found} of the {announced} planes that it announces"
    loss: str | None
    if found < announced and _is_cut(tiff):
        loss = shortfall
    else:
        loss = _lost_tag(tiff) or _lost_pages(tiff) or _lost_level(tiff)
    if loss:
        raise CorruptDataError(f"The TIFF is truncated or damaged ({loss})", path)
    if found < announced:  # some planes were saved anew, with the description of the whole stack
        warn(f"The TIFF is whole, but {shortfall}", path)


def _count_planes(tiff: tifffile.TiffFile) -> tuple[int, int]:
    """Count the planes that tifffile has found, and those that the description announces."""
    with decoding_directories():
        page = tiff.pages.first
        plane_shape = (page.imagelength, page.imagewidth)
        sizes = [series.size for series in tiff.series]
        kinds = [series.kind for series in tiff.series]
        is_imagej = tiff.is_imagej
        shaped_description = page.shaped_description  # tifffile's own, with the array's shape
    plane_size = math.prod(checked_sizes(plane_shape))
    if not kinds or not plane_size:
        raise MetadataError("The TIFF's first page has no pixels")
    found = sum(checked_sizes(sizes)) // plane_size
    if is_imagej and kinds[0] != "ome":
        with decoding_directories():
            description = tiff.imagej_metadata or {}
        return found, _planes_announced_by_imagej(description)
    if shaped_description and kinds[0] == "generic":  # the pages do not fit that description
        return found, _voxels_announced_by_tifffile(shaped_description) // plane_size
    return found, found


def _planes_announced_by_imagej(description: Mapping[str, Any]) -> int:
    counts = [description.get(key, 1) for key in ("frames", "slices", "channels")]
    planes: int = math.prod(count for count in counts if isinstance(count, int))
    images = description.get("images")
    if planes == 1 and isinstance(images, int):
        return images
    return planes


def _voxels_announced_by_tifffile(description: str) -> int:
    with decoding_directories():
        shape = list(tifffile.tifffile.shaped_description_metadata(description).get("shape", ()))
    for length in shape:
        checked(length, float, "A length in the TIFF's description")
    voxels: int = math.prod(shape)
    return voxels


def _is_cut(tiff: tifffile.TiffFile) -> bool:
    """Tell whether a file that lacks planes has lost them, or never had them."""
    with decoding_directories():
        page = tiff.pages.first
        page_count = len(tiff.pages)
    offsets = whole_numbers(page.dataoffsets)
    bytecounts = whole_numbers(page.databytecounts)
    if page_count == 1 and offsets and bytecounts:
        # A stack may have a directory for its first plane only, and the other planes after that.
        # It has been cut if it ends within that plane, or goes on well beyond it.
        end_of_plane = offsets[-1] + bytecounts[-1]
        bytes_after = tiff.filehandle.size - end_of_plane
        if bytes_after < 0 or (page.offset < end_of_plane and bytes_after > _MOST_PADDING_BYTES):
            return True
    return not _chain_is_whole(tiff)


def _chain_is_whole(tiff: tifffile.TiffFile) -> bool:
    """Each directory ends with the offset of the next, and the last one with 0."""
    with decoding_directories():
        if tiff.is_ndpi or tiff.is_scanimage or tiff.is_lsm:  # their offsets overflow by design
            return True
        last_pointer = tiff.pages.next_page_offset
    return last_pointer is None or _number_at(tiff, last_pointer, tiff.tiff.offsetformat) == 0


def _lost_tag(tiff: tifffile.TiffFile) -> str | None:
    """Look for a tag that the first directory lists, but that tifffile has had to skip."""
    page = tiff.pages.first
    variant = tiff.tiff  # the sizes of the fields, which differ in BigTIFF
    # A directory is a count, and then that many entries. Each entry begins with its tag's code.
    count = _number_at(tiff, page.offset, variant.tagnoformat) or 0
    entries = _bytes_at(tiff, page.offset + variant.tagnosize, count * variant.tagsize)
    for start in range(0, len(entries) - 1, variant.tagsize):
        (code,) = struct.unpack_from(f"{tiff.byteorder}H", entries, start)
        if code in _ESSENTIAL_TAGS and code not in page.tags:
            return f"its tag {_ESSENTIAL_TAGS[code]} cannot be read"
    return None


def _lost_pages(tiff: tifffile.TiffFile) -> str | None:
    with decoding_directories():
        series = tiff.series[0]
        is_imagej_stack = (
            series.kind == "imagej" and series.dataoffset and series.size > series.keyframe.size
        )
    if is_imagej_stack:
        return None  # ImageJ puts its other directories last, and needs none of them itself
    if _chain_is_whole(tiff):
        return None
    with decoding_directories():
        page_count = len(tiff.pages)
    return f"the list of its pages breaks off after page {page_count}"


def _lost_level(tiff: tifffile.TiffFile) -> str | None:
    """Look at the first and last page of each series for a level that lies outside the file."""
    for series in tiff.series:
        with decoding_directories():
            last = None if series.is_truncated else series[len(series) - 1]
            pages = [page for page in (series.keyframe, last) if page is not None]
            levels = [(tuple(page.subifds or ()), page.parent.filehandle.size) for page in pages]
        for offsets, file_size in levels:
            for offset in offsets:
                if not 0 < checked(offset, float, "The offset of a level") < file_size:
                    return "a level of its pyramid is missing"
    return None


def _bytes_at(tiff: tifffile.TiffFile, offset: int, size: int) -> bytes:
    with decoding_directories():
        tiff.filehandle.seek(offset)
        return tiff.filehandle.read(size)


def _number_at(tiff: tifffile.TiffFile, offset: int, struct_format: str) -> int | None:
    """Read one number. Return None if the file ends before it."""
    size = struct.calcsize(struct_format)
    data = _bytes_at(tiff, offset, size)
    if len(data) < size:
        return None
    number: int = struct.unpack(struct_format, data)[0]
    return number
