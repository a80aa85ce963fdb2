"""An OME-Zarr plate, shown as one large image.

::

    "plate": {
        "rows": [{"name": "A"}, {"name": "B"}],
        "columns": [{"name": "1"}, {"name": "2"}],
        "wells": [{"path": "B/1", "rowIndex": 1, "columnIndex": 0}, ...]
    }

Early versions have no indices, so there a well's path tells where it is. Each well lists its fields
of view, which are ordinary images, and may have labels.

Rows and columns without any well are left out, and a well's fields lie side by side in a grid that
is nearly square. The first field of the first well stands for all: it gives the shape, the levels
and the names of the labels. The others are opened only when they are read.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Index
from napari_volio.arrays.info import Origin
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import Mosaic
from napari_volio.conventions.attributes import objects_or_empty, required_value
from napari_volio.conventions.dialects.ome_zarr.images import fields_of_view, image, metadata
from napari_volio.conventions.statement import Contents
from napari_volio.errors import MetadataError
from napari_volio.geometry.placement import Placement
from napari_volio.storage.documents import list_of, required


def contents(node: Node) -> Contents | None:
    """Find the image of a plate, and one more for each kind of label in its fields.

    Parameters
    ----------
    node
        Any node.

    Returns
    -------
    Contents or None
        None unless it is a group with `plate`.

    Raises
    ------
    MetadataError
        If the list of wells is malformed, or no well has an image.
    """
    if node.is_array:
        return None
    plate = metadata(node).get("plate")
    if not plate or not isinstance(plate, dict):  # a user's own attribute may have that name
        return None
    well_paths = _without_empty_rows_and_columns(_well_paths(plate))
    first_well = _first_stored_well(node, well_paths.values())
    fields = fields_of_view(first_well)
    if not fields:
        raise MetadataError("The first well of the plate has no image", first_well.location)

    volumes = {}
    for path_in_field in ["", *_label_paths(first_well, fields[0])]:
        mosaic = _PlateMosaic(node, well_paths, len(fields), path_in_field)
        volumes[node.join(path_in_field)] = partial(mosaic.volume, first_well, fields[0])
    return Contents(volumes)


def _well_paths(plate: Mapping[str, Any]) -> dict[tuple[float, float], str]:
    """Give the path of each well, by its row and column on the plate."""
    row_names = _names(plate, "rows")
    column_names = _names(plate, "columns")
    paths: dict[tuple[float, float], str] = {}
    for well in list_of(plate, "wells", dict):
        path = required(well, "path", str)
        row, column = well.get("rowIndex"), well.get("columnIndex")
        if not isinstance(row, int | float) or not isinstance(column, int | float):
            row_name, _, column_name = path.partition("/")
            if row_name not in row_names or column_name not in column_names:
                raise MetadataError(f"The well {well['path']!r:.80} is in no row and column")
            row, column = row_names.index(row_name), column_names.index(column_name)
        paths[row, column] = path
    return paths


def _names(plate: Mapping[str, Any], key: str) -> list[str]:
    return [str(required_value(entry, "name")) for entry in objects_or_empty(plate, key)]


def _without_empty_rows_and_columns(
    paths: Mapping[tuple[float, float], str],
) -> dict[tuple[int, int], str]:
    rows = sorted({row for row, _ in paths})
    columns = sorted({column for _, column in paths})
    return {(rows.index(row), columns.index(column)): path for (row, column), path in paths.items()}


def _first_stored_well(plate: Node, paths: Iterable[str]) -> Node:
    for path in paths:
        well = plate.get(path)
        if well is not None:
            return well
    raise MetadataError("The plate has no well")


def _label_paths(well: Node, field: str) -> list[str]:
    group = well.get(f"{field}/labels")
    names = None if group is None else metadata(group).get("labels")
    if not isinstance(names, list):
        return []
    return [f"labels/{name}" for name in names]


@dataclass(frozen=True)
class _PlateMosaic:
    """One image of each field of view, laid out as the plate is.

    Attributes
    ----------
    plate
        The plate's group.
    well_paths
        By the row and column at which the well is shown.
    field_count
        How many fields of view a well has.
    path_in_field
        Leads from a field to its labels. Empty for the field's own image.
    """

    plate: Node
    well_paths: dict[tuple[int, int], str]
    field_count: int
    path_in_field: str

    @property
    def _fields_across(self) -> int:
        return math.ceil(math.sqrt(self.field_count))

    @property
    def _fields_down(self) -> int:
        return math.ceil(self.field_count / self._fields_across)

    def volume(self, first_well: Node, first_field: str) -> Multiscale:
        sample = image(first_well.require(f"{first_field}/{self.path_in_field}"))
        finest = sample[0]
        if len(finest.shape) < 2:
            raise MetadataError("The fields of view have no y and x")
        row_count = max(row for row, _ in self.well_paths) + 1
        column_count = max(column for _, column in self.well_paths) + 1
        grid = (1,) * (len(finest.shape) - 2)
        grid += (row_count * self._fields_down, column_count * self._fields_across)

        origin = Origin(self.plate.location, disk_paths=self.plate.disk_paths)
        arrays = []
        for number, level in enumerate(sample):
            mosaic = Mosaic(level.source, grid, partial(self._open_field, number))
            placement = _placement_of_level(level, finest)
            arrays.append(Array.placed(mosaic, placement, level.channel_axes, level.info, origin))
        return Multiscale(arrays)

    def _open_field(self, level: int, index: Index) -> Source | None:
        """Open one cell of the mosaic. None, for a field that was not imaged, leaves it blank."""
        group = self._group_at(*index[-2:])
        if group is None:
            return None
        if self.path_in_field and "multiscales" not in metadata(group):
            return None  # a field without these labels
        field = image(group)
        if level >= len(field):
            raise MetadataError("The image has fewer levels than the plate's first", group.location)
        if len(field[level].shape) != len(index):
            raise MetadataError("The image has other axes than the plate's first", group.location)
        return field[level].source

    def _group_at(self, cell_row: int, cell_column: int) -> Node | None:
        well_row, field_row = divmod(cell_row, self._fields_down)
        well_column, field_column = divmod(cell_column, self._fields_across)
        path = self.well_paths.get((well_row, well_column))
        well = None if path is None else self.plate.get(path)
        if well is None:
            return None
        fields = fields_of_view(well)
        number = field_row * self._fields_across + field_column
        if number >= len(fields):
            return None
        return well.get(f"{fields[number]}/{self.path_in_field}")


def _placement_of_level(level: Array, finest: Array) -> Placement:
    """Stretch a level in y and x, so that a field covers exactly what it does at the finest.

    The shape of a coarser level is rounded, and that error would add up from well to well.
    """
    shape = level.shape[level.n_channel_dims :]
    if 0 in shape:
        raise MetadataError(f"A field of view has the shape {level.shape}, and so no voxels")
    pixel_size = (finest.roi.shape / shape)[-2:]
    if 0 in pixel_size:  # Coordinate rounds a vanishingly small quotient to 0
        raise MetadataError("The voxel size of a level is too small to calculate with")
    placement = finest.placement.at(finest.offset, (*level.voxel_size[:-2], *pixel_size))
    return replace(placement, convention="OME-Zarr plate")
