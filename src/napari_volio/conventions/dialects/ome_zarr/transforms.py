"""Combining OME-Zarr's coordinate transformations, which act in the order of their list.

::

    {"type": "scale", "scale": [2, 0.5, 0.5]}
    {"type": "translation", "translation": [10, 0, 0]}      gives the centre of voxel 0

Version 0.6 adds more, of which we read these::

    {"type": "identity"}
    {"type": "sequence", "transformations": [...]}
    {"type": "rotation", "rotation": [[0, -1], [1, 0]]}
    {"type": "affine", "affine": [[0, -1, 5], [1, 0, 0]]}   the last column is a translation

The numbers cover all axes, channels included. They may also be stored in an array that `path`
names, and such a transformation is skipped with a warning.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_volio.conventions.alignment import placed_axes
from napari_volio.conventions.attributes import objects_or_empty, required_value
from napari_volio.errors import MetadataError, decoding, warn
from napari_volio.geometry.placement import Matrix, as_matrix
from napari_volio.storage.locations import Location

_LIST_KINDS = ("scale", "translation")
_MATRIX_KINDS = ("affine", "rotation")


class Chain:
    """Any number of transformations, reduced to a scale, then a translation, then an affine.

    Parameters
    ----------
    location
        The image, for warnings.

    Attributes
    ----------
    scale, translation
        None until one is stated. Each is the file's unchecked list until it has to be combined
        with another, so that a bad one gives only the warning that any statement's list would.

    Examples
    --------
    >>> chain = Chain(Location("embryo.zarr"))
    >>> chain.extend([{"type": "translation", "translation": [1, 2]}])
    >>> chain.extend([{"type": "scale", "scale": [10, 10]}])
    >>> chain.scale, chain.translation
    ([10, 10], [10.0, 20.0])
    """

    def __init__(self, location: Location):
        self._location = location
        self.scale: object = None
        self.translation: object = None
        self._affine: NDArray[np.float64] | None = None

    def extend(self, transformations: Iterable[Mapping[str, Any]]) -> None:
        """Add transformations that act after those so far.

        Parameters
        ----------
        transformations
            As the file has them.

        Raises
        ------
        MetadataError
            If one has no type, or cannot be combined with those before it.
        """
        pending = deque(transformations)
        while pending:
            transformation = pending.popleft()
            kind = str(required_value(transformation, "type"))
            if kind == "sequence" and "transformations" in transformation:
                steps = objects_or_empty(transformation, "transformations")
                pending.extendleft(reversed(steps))
            elif kind in (*_LIST_KINDS, *_MATRIX_KINDS) and kind in transformation:
                with np.errstate(all="ignore"):  # what overflows is reported with the statement
                    self._apply(kind, transformation[kind])
            elif kind != "identity":
                cause = f"The {kind:.80} transformation is not given inline"
                warn(cause, self._location, "It is not used.")

    def placed_affine(self, axes: Sequence[str]) -> Matrix | None:
        """Give what could not be folded into the scale and the translation.

        Parameters
        ----------
        axes
            The axes that the transformations' numbers follow.

        Returns
        -------
        Matrix or None
            A homogeneous matrix over the placed axes. None if there is no affine or rotation.

        Raises
        ------
        MetadataError
            If the matrix has too few rows for the axes.
        """
        if self._affine is None:
            return None
        if len(self._affine) <= len(axes):
            raise MetadataError(f"The affine or rotation does not fit {len(axes)} axes")
        kept = [axes.index(axis) for axis in placed_axes(axes)]
        kept.append(len(axes))  # the column of the translation
        return as_matrix(self._affine[np.ix_(kept, kept)])

    def _apply(self, kind: str, values: object) -> None:
        if self._affine is not None:
            # The affine acts last, so whatever follows it must become part of it.
            matrix = _homogeneous_matrix(kind, values)
            if matrix.shape != self._affine.shape:
                raise MetadataError(f"The {kind} has other axes than the transformation before it")
            self._affine = matrix @ self._affine
        elif kind in _MATRIX_KINDS:
            self._affine = _homogeneous_matrix(kind, values)
        elif kind == "scale":
            self.scale = _combined(np.multiply, self.scale, values)
            if self.translation is not None:
                self.translation = _combined(np.multiply, self.translation, values)
        else:
            self.translation = _combined(np.add, self.translation, values)


def _as_array(values: object) -> NDArray[np.float64]:
    with decoding("A transformation is not made of numbers", raises=MetadataError):
        return np.array(values, float)


def _combined(operation: np.ufunc, earlier: object, later: object) -> object:
    """Add or multiply two lists. A single number applies to all axes."""
    if earlier is None:
        return later
    first = _as_array(earlier)
    second = _as_array(later)
    if first.shape != second.shape and first.size != 1 and second.size != 1:
        raise MetadataError(f"The transformations {earlier!r:.80} and {later!r:.80} do not match")
    return operation(first, second).tolist()


def _homogeneous_matrix(kind: str, values: object) -> NDArray[np.float64]:
    numbers = _as_array(values)
    if kind in _LIST_KINDS and numbers.ndim != 1:
        raise MetadataError(f"The {kind} is {values!r:.80}, not a list of numbers")
    if kind in _MATRIX_KINDS and (numbers.ndim != 2 or numbers.shape[1] > len(numbers) + 1):
        raise MetadataError(f"The {kind} is {values!r:.80}, not a matrix with a row per axis")
    matrix = np.eye(len(numbers) + 1)
    if kind == "scale":
        matrix[:-1, :-1] = np.diag(numbers)
    elif kind == "translation":
        matrix[:-1, -1] = numbers
    else:
        column_count = numbers.shape[1]  # an affine has one more than a rotation
        matrix[:-1, :column_count] = numbers
    return matrix
