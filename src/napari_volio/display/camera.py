"""Which voxels of a layer a camera sees."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_ROUNDING_ERROR = 1e-6


@dataclass(frozen=True)
class Camera:
    """A camera in world coordinates, with one number for each displayed axis.

    Attributes
    ----------
    centre
        The point in the middle of the screen.
    half_size
        Half the height and half the width of the screen, at the depth of `centre`.
    forward, up
        In 3D, unit vectors into the screen and toward its top.
    field_of_view
        In 3D, the angle in degrees between the top and the bottom. 0 is no perspective.
    """

    centre: Floats
    half_size: Floats
    forward: Sequence[float] = (1, 0, 0)
    up: Sequence[float] = (0, -1, 0)
    field_of_view: float = 0

    def bounds_2d(self, to_world: Floats) -> Floats:
        """Find the box around the screen, in a layer's voxels.

        Parameters
        ----------
        to_world
            The layer's homogeneous matrix, for its two displayed axes.

        Returns
        -------
        ndarray
            The lowest and the highest coordinates, as two rows. They may be outside the layer.
        """
        signs = np.array(list(itertools.product((-1, 1), repeat=2)))
        corners = in_voxels(self.centre + signs * self.half_size, to_world)
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def bounds_3d(self, to_world: Floats, shape: Floats) -> Floats | None:
        """Find the box around all of a layer that is in view, at any depth.

        Parameters
        ----------
        to_world, shape
            The layer's homogeneous matrix and its shape, for its three displayed axes.

        Returns
        -------
        ndarray or None
            As for `bounds_2d`, but inside the layer. None if nothing of it is in view.

        Examples
        --------
        >>> camera = Camera(np.array([5, 50, 50]), np.array([10, 20]))
        >>> camera.bounds_3d(np.eye(4), np.array([10, 100, 100])).round(1).tolist()
        [[-0.5, 40.0, 30.0], [9.5, 60.0, 70.0]]
        """
        # What is visible lies within ten planes: four at the screen's edges, and the layer's six.
        # Each is `normal @ voxel <= limit`, and the corners are where three of them meet.
        world_normals, world_limits = self._edge_planes()
        normals = np.vstack([world_normals @ to_world[:3, :3], np.eye(3), -np.eye(3)])
        limits = np.hstack([world_limits - world_normals @ to_world[:3, 3], shape - 0.5, [0.5] * 3])
        lengths = np.linalg.norm(normals, axis=1)
        normals /= lengths[:, None]
        limits /= lengths

        triples = np.array(list(itertools.combinations(range(len(normals)), 3)))
        triples = triples[np.abs(np.linalg.det(normals[triples])) > _ROUNDING_ERROR]
        corners = np.linalg.solve(normals[triples], limits[triples][..., None])[..., 0]
        slack = _ROUNDING_ERROR * shape.max()
        corners = corners[(corners @ normals.T <= limits + slack).all(axis=1)]
        if not len(corners):
            return None
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def _edge_planes(self) -> tuple[Floats, Floats]:
        # With perspective, the screen widens with depth.
        slopes = math.tan(math.radians(self.field_of_view) / 2) * self.half_size / self.half_size[0]
        forward = np.array(self.forward)
        directions = (np.array(self.up), np.cross(forward, self.up))
        normals = []
        limits = []
        for direction, half_size, slope in zip(directions, self.half_size, slopes, strict=True):
            for side in (direction, -direction):
                normal = side - slope * forward
                normals.append(normal)
                limits.append(normal @ self.centre + half_size)
        return np.array(normals), np.array(limits)


def in_voxels(points: Floats, to_world: Floats) -> Floats:
    """Convert world coordinates to a layer's.

    Parameters
    ----------
    points
        One point, or a row for each.
    to_world
        The layer's homogeneous matrix.

    Returns
    -------
    ndarray
        In voxels, from the centre of the first.
    """
    return np.asarray((points - to_world[:-1, -1]) @ np.linalg.pinv(to_world[:-1, :-1]).T)
