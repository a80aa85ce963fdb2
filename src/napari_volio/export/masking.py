"""Blanking the voxels outside a polygon."""

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.boxes import Box, shape_of
from napari_volio.arrays.source import Overlay, Source, Voxels
from napari_volio.arrays.threads import Task

_POINTS_AT_ONCE = 2**20


class Masked(Overlay):
    """Keeps the voxels whose centres are in `outline`. `matrix` maps indices into its plane."""

    why_read_only = "a masked region cannot be written"

    def __init__(self, base: Source, outline: NDArray[np.float64], matrix: NDArray[np.float64]):
        super().__init__(base)
        self.outline = outline
        self.matrix = np.pad(matrix, [(0, 0), (base.ndim + 1 - matrix.shape[1], 0)])

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        def fill() -> None:
            np.copyto(out, self.base.read(box, cached=cached), where=self._inside(box))

        out[...] = 0
        return [fill]

    def _inside(self, box: Box) -> NDArray[np.bool_]:
        """Of length 1 along the axes that the outline does not depend on."""
        from skimage.measure import points_in_poly  # slow to import

        matters = self.matrix[:, :-1].any(axis=0)
        shape = np.where(matters, shape_of(box), 1)
        origin = self.matrix @ [*(span.start for span in box), 1]
        inside = np.empty(shape.prod(), bool)
        for start in range(0, inside.size, _POINTS_AT_ONCE):
            flat = np.arange(start, min(start + _POINTS_AT_ONCE, inside.size))
            points = (self.matrix[:, :-1] @ np.unravel_index(flat, shape)).T + origin
            inside[flat] = points_in_poly(points, self.outline)
        return inside.reshape(shape)
