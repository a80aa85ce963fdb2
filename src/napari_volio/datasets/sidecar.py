"""daisy's JSON file beside a KLB series, which overrides `resolution`, `offset` and `shape`."""

from dataclasses import replace

from napari_volio.arrays.boxes import whole
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.views import rearranged, window
from napari_volio.errors import MetadataError, PathNotFoundError, parsing
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.storage.locations import PathLike, absolute
from napari_volio.storage.stores.base import read_json


def with_sidecar(volume: Multiscale, attr_filename: PathLike) -> Multiscale:
    array = volume[0]
    places = [absolute(attr_filename)]
    if array.origin and array.origin.locations:  # daisy looks beside the data
        places.insert(0, array.origin.locations[0].parent / attr_filename)
    path = next((place for place in places if place.is_file()), None)
    if path is None:
        raise PathNotFoundError(f"{places[-1]} does not exist")
    stated = read_json(path)
    with parsing(str(path), "the attributes"):
        lists = {k: Coordinate(stated[k]) for k in ("resolution", "offset", "shape") if k in stated}
        placement, source, channels = array.placement, array.source, array.n_channel_dims
        if "t" not in placement.axes and any(
            len(v) == len(placement.axes) + 1 for v in lists.values()
        ):
            source = rearranged(source, [*range(channels), None, *range(channels, source.ndim)])
            placement = placement.with_axes(("t", *placement.axes))
        for key, values in lists.items():
            if len(values) != len(placement.axes) or (key != "offset" and min(values) <= 0):
                raise MetadataError(
                    f"{path}: the {key} {values} does not fit the axes {placement.axes}"
                )
        if "shape" in lists:
            if max(lists["shape"] - source.shape[channels:]) > 0:
                raise MetadataError(f"{path}: {array.label} is smaller than {lists['shape']}")
            source = window(source, whole((*source.shape[:channels], *lists["shape"])))
        if {"resolution", "offset"} & lists.keys():
            size = lists.get("resolution", placement.voxel_size)
            cornered = Placement.at_corner(lists.get("offset", placement.offset), size)
            units = cornered.units if "resolution" in lists else placement.units
            placement = replace(cornered, axes=placement.axes, units=units, convention="daisy")
    return Multiscale([array.replace(source, placement)])
