"""The two JSON files with which daisy users describe data that is stored elsewhere.

A *container spec* names a container, and perhaps a region of it. A *sidecar* gives the geometry of
a KLB series. People write both by hand, so each value is checked.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import whole_box
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.views import rearranged, window
from napari_volio.errors import MetadataError, PathNotFoundError, decoding, reading_from
from napari_volio.geometry.coordinate import Coordinate, read_coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.roi import Roi
from napari_volio.storage.documents import read_json, required
from napari_volio.storage.locations import Location, PathLike, absolute, is_url


class ContainerSpec(NamedTuple):
    """What a container spec says.

    Attributes
    ----------
    container
        The container that it names, or something in one.
    crop
        The region to cut out of each volume, or None for all of it.
    """

    container: Location
    crop: Roi | None


def read_container_spec(path: Path) -> ContainerSpec:
    """Read a file such as `{"container": "../fly.zarr", "offset": [0, 0], "size": [64, 64]}`.

    Parameters
    ----------
    path
        The file. A relative path in it starts from its folder.

    Returns
    -------
    ContainerSpec
        Its values. Whether the container exists is not checked.

    Raises
    ------
    MetadataError
        If the file is not a JSON object, or a value is unusable.
    """
    document = read_json(path)
    with reading_from(path, "the container spec"):
        return ContainerSpec(_container_of(document, path.parent), _crop_of(document))


def _container_of(document: dict[str, Any], folder: Path) -> Location:
    name = required(document, "container", str)
    if "\0" in name:
        raise MetadataError("The value of 'container' has a null character")
    if not is_url(name):
        return Location.of(folder / name)
    with decoding("The value of 'container' is a malformed URL", raises=MetadataError):
        urlsplit(name)
    return Location.of(name)


def _crop_of(document: dict[str, Any]) -> Roi | None:
    if "offset" not in document and "size" not in document:
        return None
    size = read_coordinate(document, "size", is_size=True, allow_null=True)
    if "offset" in document and document["offset"] is None:
        return Roi(None, size)  # it begins wherever the volume does
    offset = read_coordinate(document, "offset", allow_null=True)
    if offset.dims != size.dims:
        raise MetadataError(f"The offset {offset} and the size {size} differ in length")
    return Roi(offset, size)


def with_sidecar(volume: Multiscale, attr_filename: PathLike) -> Multiscale:
    """Apply the `resolution`, `offset` and `shape` of a sidecar to a volume.

    Each is optional, and takes precedence over what the volume's own file says.

    Parameters
    ----------
    volume
        As it was opened.
    attr_filename
        The sidecar. A relative name is looked for beside the data, then in the working folder.

    Returns
    -------
    Multiscale
        The finest level alone, since a sidecar says nothing about the others.

    Raises
    ------
    PathNotFoundError
        If there is no such file.
    MetadataError
        If a value is unusable, or does not fit the volume.
    """
    array = volume[0]
    path = _find_sidecar(array, attr_filename)
    document = read_json(path)
    with reading_from(path, "the attribute file"):
        stated = _stated_lists(document)
        if _implies_time_axis(stated, array):
            array = _with_time_axis(array)
        _require_value_for_each_axis(stated, array)
        if "shape" in stated:
            array = _cropped(array, stated["shape"])
    if "resolution" in stated or "offset" in stated:
        array = array.replace(placement=_stated_placement(stated, array.placement))
    return Multiscale([array])


def _find_sidecar(array: Array, attr_filename: PathLike) -> Path:
    if array.origin and array.origin.disk_paths:
        beside_data = array.origin.disk_paths[0].parent / attr_filename  # where daisy looks
        if beside_data.is_file():
            return beside_data
    path = absolute(attr_filename)
    if not path.is_file():
        raise PathNotFoundError("The attribute file does not exist", path)
    return path


def _stated_lists(document: dict[str, Any]) -> dict[str, Coordinate]:
    stated: dict[str, Coordinate] = {}
    for key in ("resolution", "offset", "shape"):
        if key in document:
            stated[key] = read_coordinate(document, key, is_size=key != "offset")
    return stated


def _implies_time_axis(stated: dict[str, Coordinate], array: Array) -> bool:
    """Tell whether the sidecar describes a time series, of which `array` is a single point."""
    axes = array.placement.axes
    return "t" not in axes and any(values.dims == len(axes) + 1 for values in stated.values())


def _with_time_axis(array: Array) -> Array:
    order: list[int | None] = list(range(len(array.shape)))
    order.insert(array.n_channel_dims, None)  # None stands for a new axis of length 1
    placement = array.placement.with_axes(("t", *array.placement.axes))
    return array.replace(rearranged(array.source, order), placement)


def _require_value_for_each_axis(stated: dict[str, Coordinate], array: Array) -> None:
    axes = array.placement.axes
    for key, values in stated.items():
        if values.dims != len(axes):
            raise MetadataError(f"The {key} {values} does not fit the axes {', '.join(axes)}")


def _cropped(array: Array, shape: Coordinate) -> Array:
    """Keep the first `shape` voxels along the physical axes."""
    channel_shape = array.shape[: array.n_channel_dims]
    stored_shape = array.shape[array.n_channel_dims :]
    if not all(isinstance(count, int) for count in shape):
        raise MetadataError(f"The shape {shape} is not in whole voxels")
    if any(count > stored for count, stored in zip(shape, stored_shape, strict=True)):
        raise MetadataError(f"The volume, of {stored_shape}, is smaller than the shape {shape}")
    return array.replace(window(array.source, whole_box((*channel_shape, *shape))))


def _stated_placement(stated: dict[str, Coordinate], old: Placement) -> Placement:
    """Place the volume as daisy does, where the offset is a corner."""
    offset = stated.get("offset", old.offset)
    voxel_size = stated.get("resolution", old.voxel_size)
    new = Placement.at_corner(offset, voxel_size)
    # The header's units are those of its own voxel size, and a sidecar names none.
    units = new.units if "resolution" in stated else old.units
    return replace(new, axes=old.axes, units=units, convention="daisy", unit_is_implied=True)
