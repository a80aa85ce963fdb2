"""An OME-Zarr plate as one image: the rows and columns that hold wells, fields side by side."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Index
from napari_volio.arrays.info import Origin
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import Mosaic
from napari_volio.conventions.dialects.ome_zarr.images import image, metadata
from napari_volio.conventions.statement import Contents
from napari_volio.errors import parsing


def contents(node: Node) -> Contents | None:
    stated = metadata(node).get("plate")
    if not stated:
        return None
    rows, columns = ([str(item["name"]) for item in stated[key]] for key in ("rows", "columns"))
    wells = {}
    for well in stated["wells"]:
        row, _, column = well["path"].partition("/")
        at = well.get("rowIndex"), well.get("columnIndex")
        wells[(rows.index(row), columns.index(column)) if None in at else at] = well["path"]
    used = [sorted(set(indices)) for indices in zip(*wells, strict=True)]
    grid = {(used[0].index(r), used[1].index(c)): path for (r, c), path in wells.items()}
    first = next(filter(None, map(node.get, grid.values())))
    fields = _fields(first)
    labels = first.get(f"{fields[0]}/labels")
    names = metadata(labels).get("labels", ()) if labels else ()
    plates = [
        _Plate(node, grid, len(fields), inner) for inner in ("", *(f"labels/{n}" for n in names))
    ]
    return Contents({node.join(p.inner): partial(p.levels, first, fields[0]) for p in plates})


def _fields(well: Node) -> list[str]:
    return [str(entry["path"]) for entry in metadata(well)["well"]["images"]]


@dataclass(frozen=True)
class _Plate:
    root: Node
    wells: dict[tuple[int, int], str]
    fields: int
    inner: str  # the path from a field to the image that is shown

    @property
    def _in_well(self) -> tuple[int, int]:
        across = math.ceil(math.sqrt(self.fields))
        return math.ceil(self.fields / across), across

    def levels(self, well: Node, field: str) -> Multiscale:
        sample = image(well.require(f"{field}/{self.inner}"))
        counts = [max(indices) + 1 for indices in zip(*self.wells, strict=True)]
        grid = (
            *[1] * (len(sample[0].shape) - 2),
            *map(math.prod, zip(counts, self._in_well, strict=True)),
        )
        origin = Origin(self.root.location, 0, self.root.disk_paths)
        arrays = []
        for depth, level in enumerate(sample):
            # Rounded level sizes would otherwise add up from well to well.
            size = (
                *level.voxel_size[:-2],
                *(sample.roi.shape / level.shape[-sample.roi.dims :])[-2:],
            )
            placement = replace(
                sample[0].placement.at(sample[0].offset, size), convention="OME-Zarr plate"
            )
            mosaic = Mosaic(level.source, grid, partial(self._open, depth))
            arrays.append(Array.placed(mosaic, placement, level.channel_axes, level.info, origin))
        return Multiscale(arrays)

    def _open(self, depth: int, index: Index) -> Source | None:
        (row, down), (column, across) = map(divmod, index[-2:], self._in_well)
        well = self.root.get(self.wells[row, column]) if (row, column) in self.wells else None
        if well is None:
            return None
        with parsing(well.location, "the well"):
            fields = _fields(well)[down * self._in_well[1] + across :]
            group = well.get(f"{fields[0]}/{self.inner}") if fields else None
            if group is None or (self.inner and "multiscales" not in metadata(group)):
                return None
            return image(group).level(depth).source
