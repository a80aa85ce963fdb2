"""Describing what a container holds, for people."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from natsort import natsorted

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.conventions.layout_table import contents_of
from napari_volio.conventions.statement import Contents
from napari_volio.datasets.discovery import volumes
from napari_volio.datasets.locating import Location
from napari_volio.datasets.opening import volumes_at
from napari_volio.errors import VolioError
from napari_volio.geometry.units import unit_symbol


@dataclass(frozen=True)
class Entry:
    path: str
    volume: Multiscale | None = None
    has_more: bool = False
    error: str = ""


def entry_at(location: Location) -> Entry:
    node = location.root.get(location.path)
    if node is None or node.is_array:
        return Entry(location.path, next(volumes_at(location)))
    return _entry(location, node.path, contents_of(node)) or Entry(node.path)


def entries_below(location: Location, path: str) -> Iterator[Entry]:
    """One step of the tree. What is neither a volume nor a group is left out."""
    node = location.root.require(path)
    contents = contents_of(node)
    for inner, make in contents.volumes.items():
        if inner != path and (entry := _entry(location, inner, Contents({inner: make}))):
            yield entry
    for name in natsorted(contents.beyond):
        try:
            child = node.get(name)
            if child and (entry := _entry(location, child.path, contents_of(child))):
                yield entry
        except VolioError as error:
            yield Entry(node.join(name), error=str(error))


def _entry(location: Location, path: str, contents: Contents) -> Entry | None:
    errors: list[VolioError] = []
    own = iter([item for item in contents.volumes.items() if item[0] == path])
    volume = next(volumes(location, own, errors.append), None)
    has_more = bool(contents.beyond or contents.volumes.keys() - {path})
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
        "labels": bool(array.traits.is_labels),
    }


def as_text(values: Any, separator: str = ", ") -> str:
    return separator.join(f"{value:.10g}" for value in values)


def size_text(nbytes: int) -> str:
    from rich.filesize import decimal

    return decimal(nbytes)


def summary(volume: Multiscale) -> dict[str, str]:
    array = volume[0]
    units = " ".join(dict.fromkeys(unit_symbol(unit) for unit in array.units if unit))
    return {
        "shape": as_text(array.shape, " × "),
        "axes": ", ".join(array.axis_names),
        "type": f"{array.dtype}{' labels' if array.traits.is_labels else ''}",
        "size": size_text(array.source.nbytes),
        "chunks": as_text(array.source.chunks, " × "),
        "levels": str(len(volume)),
        "voxel size": f"{as_text(array.voxel_size)} {units}".strip(),
        "offset": f"{as_text(array.offset)} {units}".strip(),
        "placed by": array.placement.convention,
    }
