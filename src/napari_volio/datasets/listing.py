"""Describing what a container holds, for the browser's tree and for the `volio` command."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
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
    """One row of a container's tree.

    Attributes
    ----------
    path
        Its path from the container's root.
    volume
        The volume of that path, if there is one and it opens.
    has_more
        Whether there may be entries below it.
    error
        Why it does not open. It is empty if nothing is wrong.
    """

    path: str
    volume: Multiscale | None = None
    has_more: bool = False
    error: str = ""


def entry_at(place: ContainerPath) -> Entry:
    """Describe the top of a tree.

    Parameters
    ----------
    place
        What the user named.

    Returns
    -------
    Entry
        The row for that very path.

    Raises
    ------
    VolioError
        If the path leads to nothing, or to an array that does not open.
    """
    node = place.root.get(place.path)
    if node is None or node.is_array:
        return Entry(place.path, next(volumes_at(place)))
    return _entry_for(place, node.path, contents_of(node)) or Entry(node.path)


def entries_below(place: ContainerPath, path: str) -> Iterator[Entry]:
    """Describe the next step of a tree, without searching any deeper.

    Parameters
    ----------
    place
        The container.
    path
        That of an entry which `has_more`.

    Yields
    ------
    Entry
        First the volumes that the group's own metadata describes, then its other children. What is
        neither a volume nor a group is left out. A broken child has an `error`.

    Raises
    ------
    VolioError
        If the group itself is broken or gone.
    """
    node = place.root.require(path)
    contents = contents_of(node)
    for volume_path, open_volume in contents.volumes.items():
        if volume_path == path:
            continue
        entry = _entry_for(place, volume_path, Contents({volume_path: open_volume}))
        if entry is not None:
            yield entry
    for name in natsorted(contents.unsearched_children):
        try:
            child = node.get(name)
            entry = None if child is None else _entry_for(place, child.path, contents_of(child))
        except VolioError as error:
            entry = Entry(node.join(name), error=str(error))
        if entry is not None:
            yield entry


def _entry_for(place: ContainerPath, path: str, contents: Contents) -> Entry | None:
    """Make the row for `path`, unless there is nothing to show at or below it."""
    errors: list[VolioError] = []
    volume = None
    if path in contents.volumes:
        candidate = (path, contents.volumes[path])
        volume = next(open_candidates(place, [candidate], errors.append), None)
    has_other_volumes = any(volume_path != path for volume_path in contents.volumes)
    has_more = has_other_volumes or bool(contents.unsearched_children)
    if errors:
        return Entry(path, has_more=has_more, error=str(errors[0]))
    if volume is None and not has_more:
        return None
    return Entry(path, volume, has_more)


def describe(volume: Multiscale) -> dict[str, Any]:
    """Gather the facts about a volume, for other programs to read.

    Parameters
    ----------
    volume
        Any volume. No voxels are read.

    Returns
    -------
    dict
        Values that JSON can hold. All but "levels" describe the finest level.
    """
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


def summary(volume: Multiscale) -> dict[str, str]:
    """Put the main facts about a volume into words, for people to read.

    Parameters
    ----------
    volume
        Any volume. No voxels are read.

    Returns
    -------
    dict
        A short text under each heading, in the order in which to show them.
    """
    array = volume[0]
    symbols = [unit_symbol(unit) for unit in array.units if unit]
    units = " ".join(dict.fromkeys(symbols))  # each symbol once, in order
    return {
        "shape": format_numbers(array.shape, " × "),
        "axes": ", ".join(array.axis_names),
        "type": f"{array.dtype} labels" if array.info.is_labels else str(array.dtype),
        "size": format_size(array.source.nbytes),
        "chunks": format_numbers(array.source.chunks, " × "),
        "levels": str(len(volume)),
        "voxel size": f"{format_numbers(array.voxel_size)} {units}".strip(),
        "offset": f"{format_numbers(array.offset)} {units}".strip(),
        "placed by": array.placement.convention,
    }


def format_numbers(values: Iterable[float], separator: str = ", ") -> str:
    """Write numbers in a row, without their float error.

    Parameters
    ----------
    values
        The numbers.
    separator
        What goes between them.

    Returns
    -------
    str
        Each number with up to ten digits.
    """
    return separator.join(f"{value:.10g}" for value in values)


def format_size(nbytes: int) -> str:
    """Write an amount of data in decimal units.

    Parameters
    ----------
    nbytes
        The number of bytes.

    Returns
    -------
    str
        Such as "5.2 MB".
    """
    from rich.filesize import decimal

    return decimal(nbytes)
