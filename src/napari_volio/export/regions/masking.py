"""Blanking the voxels that lie outside a polygon."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.boxes import Box, shape_of, start_of
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.wrappers import Overlay
from napari_volio.arrays.threads import Task

# This bounds the memory that the coordinates of voxels take while they are tested.
_POINTS_AT_ONCE = 2**20


class Masked(Overlay):
    """A source that reads as 0 wherever a voxel's centre is outside a polygon.

    Parameters
    ----------
    base
        The voxels.
    outline
        The polygon, with one row of two coordinates for each vertex.
    matrix
        The two rows of a homogeneous matrix that give those coordinates for a voxel's indices. It
        has a column for each physical axis, and a last one for the translation.
    """

    why_read_only = "A masked region cannot be written"

    def __init__(self, base: Source, outline: NDArray[np.float64], matrix: NDArray[np.float64]):
        super().__init__(base)
        self.outline = outline
        # Channel axes come first. They get columns of zeros, since all channels share the mask.
        channel_dims = base.ndim + 1 - matrix.shape[1]
        self.matrix = np.pad(matrix, [(0, 0), (channel_dims, 0)])

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        def copy_inside() -> None:
            np.copyto(out, self.base.read(box, cached=cached), where=self._inside(box))

        out[...] = 0
        return [copy_inside]

    def _inside(self, box: Box) -> NDArray[np.bool_]:
        """Tell which voxels of a box are inside the polygon.

        The mask has length 1 along each axis that the answer does not depend on, such as z for a
        polygon in y and x. So usually only one plane is tested, and numpy broadcasts it over the
        others.
        """
        from skimage.measure import points_in_poly  # slow to import

        linear_part = self.matrix[:, :-1]
        moves_in_plane = linear_part.any(axis=0)
        mask_shape = np.where(moves_in_plane, shape_of(box), 1)
        first_point = self.matrix @ [*start_of(box), 1]

        inside = np.empty(mask_shape.prod(), bool)
        for start in range(0, inside.size, _POINTS_AT_ONCE):
            flat_indices = np.arange(start, min(start + _POINTS_AT_ONCE, inside.size))
            indices = np.unravel_index(flat_indices, mask_shape)
            points = (linear_part @ indices).T + first_point
            inside[flat_indices] = points_in_poly(points, self.outline)
        return inside.reshape(mask_shape)
