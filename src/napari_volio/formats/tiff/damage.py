"""Noticing that a TIFF is cut short. tifffile only logs that, and goes on with what is left."""

import math
import struct
from pathlib import Path

import tifffile

from napari_volio.errors import CorruptDataError, warn

# Without one of these, the voxels or their size in the world would be read wrongly: the image's
# size and type, description, strips, resolution, tiles, levels, and ImageJ's metadata.
_ESSENTIAL_TAGS = {256, 257, 258, 259, 270, 273, 279, 282, 283, 324, 325, 330, 339, 347, 50839}
_PADDING = 16


def refuse_if_damaged(tiff: tifffile.TiffFile, path: Path) -> None:
    """Raise `CorruptDataError` if the file lacks planes, levels or tags that it announces."""
    has, announced = _planes(tiff)
    shortfall = f"it has {has} of the {announced} planes that it announces"
    if has < announced and _is_cut(tiff):
        cause: str | None = shortfall
    else:
        cause = _lost_tag(tiff) or _lost_pages(tiff) or _lost_level(tiff)
    if cause:
        raise CorruptDataError(f"{path} is truncated or damaged: {cause}")
    if has < announced:  # some planes were saved anew, with the description of the whole stack
        warn(f"{path} is whole, but {shortfall}")


def _number_at(tiff: tifffile.TiffFile, offset: int, layout: str) -> int | None:
    tiff.filehandle.seek(offset)
    data = tiff.filehandle.read(struct.calcsize(layout))
    return struct.unpack(layout, data)[0] if len(data) == struct.calcsize(layout) else None


def _lost_tag(tiff: tifffile.TiffFile) -> str | None:
    page, form = tiff.pages.first, tiff.tiff
    first = page.offset + form.tagnosize
    count = _number_at(tiff, page.offset, form.tagnoformat) or 0
    tiff.filehandle.seek(first)
    entries = tiff.filehandle.read(count * form.tagsize)
    for start in range(0, len(entries) - 1, form.tagsize):
        (code,) = struct.unpack_from(f"{tiff.byteorder}H", entries, start)
        if code in _ESSENTIAL_TAGS and code not in page.tags:
            return f"its tag {tifffile.TIFF.TAGS[int(code)]} cannot be read"
    return None


def _planes(tiff: tifffile.TiffFile) -> tuple[int, int]:
    """How many planes tifffile has found, and how many the description announces."""
    series, page = tiff.series[0], tiff.pages.first
    plane = page.imagelength * page.imagewidth
    found = announced = sum(item.size for item in tiff.series) // plane
    if tiff.is_imagej and series.kind != "ome":
        stated = tiff.imagej_metadata or {}
        counts = [stated.get(key, 1) for key in ("frames", "slices", "channels")]
        announced = math.prod(count for count in counts if isinstance(count, int))
        if announced == 1 and isinstance(stated.get("images"), int):
            announced = stated["images"]
    elif page.shaped_description and series.kind == "generic":
        stated = tifffile.tifffile.shaped_description_metadata(page.shaped_description)
        announced = math.prod(stated.get("shape", ())) // plane
    return found, announced


def _is_cut(tiff: tifffile.TiffFile) -> bool:
    """A stack may have a directory for its first plane only, and the other planes after that."""
    page = tiff.pages.first
    end = page.dataoffsets[-1] + page.databytecounts[-1]
    has_bare_planes = len(tiff.pages) == 1 and page.offset < end < tiff.filehandle.size - _PADDING
    return has_bare_planes or not _chain_is_whole(tiff)


def _lost_pages(tiff: tifffile.TiffFile) -> str | None:
    series = tiff.series[0]
    if series.kind == "imagej" and series.dataoffset and series.size > series.keyframe.size:
        return None  # ImageJ puts its other directories last, and needs none of them itself
    if _chain_is_whole(tiff):
        return None
    return f"the list of its pages breaks off after page {len(tiff.pages)}"


def _chain_is_whole(tiff: tifffile.TiffFile) -> bool:
    """Each page ends with the offset of the next, and the last with 0."""
    if tiff.is_ndpi or tiff.is_scanimage or tiff.is_lsm:  # their offsets overflow by design
        return True
    pointer = tiff.pages.next_page_offset
    return pointer is None or _number_at(tiff, pointer, tiff.tiff.offsetformat) == 0


def _lost_level(tiff: tifffile.TiffFile) -> str | None:
    for series in tiff.series:
        last = series.pages[len(series.pages) - 1] if not series.is_truncated else None
        for page in filter(None, (series.keyframe, last)):
            size = page.parent.filehandle.size
            if any(not 0 < offset < size for offset in page.subifds or ()):
                return "a level of its pyramid is missing"
    return None
