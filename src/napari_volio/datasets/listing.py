"""Describing what a container holds, for people."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from natsort import natsorted

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.conventions.contents import contents_of
from napari_volio.conventions.statement import Contents
from napari_volio.datasets.discovery import open_candidates
from napari_volio.datasets.locating import ContainerPath
from napari_volio.datasets.opening import volumes_at
from napari_volio.errors import VolioError
from napari_volio.geometry.units import unit_symbol


@dataclass(frozen=True)
class Entry:
    path: str
    volume: Multiscale | None = None
    has_more: bool = False
    error: str = ""


def entry_at(place: ContainerPath) -> Entry:
    node = place.root.get(place.path)
    if node is None or node.is_array:
        return Entry(place.path, next(volumes_at(place)))
    return _entry(place, node.path, contents_of(node)) or Entry(node.path)


def entries_below(place: ContainerPath, path: str) -> Iterator[Entry]:
    """One step of the tree. What is neither a volume nor a group is left out."""
    node = place.root.require(path)
    contents = contents_of(node)
    for inner, make in contents.volumes.items():
        if inner != path and (entry := _entry(place, inner, Contents({inner: make}))):
            yield entry
    for name in natsorted(contents.unsearched_children):
        try:
            child = node.get(name)
            if child and (entry := _entry(place, child.path, contents_of(child))):
                yield entry
        except VolioError as error:
            yield Entry(node.join(name), error=str(error))


def _entry(place: ContainerPath, path: str, contents: Contents) -> Entry | None:
    errors: list[VolioError] = []
    own = iter([item for item in contents.volumes.items() if item[0] == path])
    volume = next(open_candidates(place, own, errors.append), None)
    has_more = bool(contents.unsearched_children or contents.volumes.keys() - {path})
    if volume or has_more or errors:
        return Entry(path, volume, has_more, "".join(map(str, errors)))
    return None


def describe(volume: Multiscale) -> dict[str, Any]:
    array = volume[0]
    return {
        "name": array.origin.ds_name if array.origin else None,
        "shape": array.shape,
        "axes": array.axis_names,
        "dtype": array.dtype.name,
        "bytes": array.source.nbytes,
        "chunks": array.source.chunks,
        "levels": [level.shape for level in volume],
        "voxel_size": array.voxel_size,
        "offset": array.offset,
        "translation": array.translation,
        "units": array.units,
        "affine": array.placement.affine,
        "convention": array.placement.convention,
        "labels": bool(array.info.is_labels),
    }


def format_numbers(values: Any, separator: str = ", ") -> str:
    return separator.join(f"{value:.10g}" for value in values)


def format_size(nbytes: int) -> str:
    from rich.filesize import decimal

    return decimal(nbytes)


def summary(volume: Multiscale) -> dict[str, str]:
    array = volume[0]
    units = " ".join(dict.fromkeys(unit_symbol(unit) for unit in array.units if unit))
    return {
        "shape": format_numbers(array.shape, " × "),
        "axes": ", ".join(array.axis_names),
        "type": f"{array.dtype}{' labels' if array.info.is_labels else ''}",
        "size": format_size(array.source.nbytes),
        "chunks": format_numbers(array.source.chunks, " × "),
        "levels": str(len(volume)),
        "voxel size": f"{format_numbers(array.voxel_size)} {units}".strip(),
        "offset": f"{format_numbers(array.offset)} {units}".strip(),
        "placed by": array.placement.convention,
    }
