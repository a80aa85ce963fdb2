"""Composing OME-Zarr's coordinate transformations."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_volio.errors import warn
from napari_volio.storage.locations import Location


class Chain:
    """A scale, then a translation, then whatever cannot be folded into those. None if unstated."""

    def __init__(self, location: Location):
        self.location = location
        self.scale: list[Any] | None = None
        self.translation: list[Any] | None = None
        self.affine: NDArray[np.float64] | None = None

    def extend(self, transforms: Iterable[dict[str, Any]]) -> None:
        for transform in transforms:
            kind = transform["type"]
            if kind == "sequence":
                self.extend(transform["transformations"])
            elif kind in ("scale", "translation", "affine", "rotation") and kind in transform:
                self._apply(kind, transform[kind])
            elif kind != "identity":
                warn(
                    f"{self.location}: its {kind} transformation is not given inline; not using it"
                )

    def _apply(self, kind: str, values: Any) -> None:
        if self.affine is not None or kind in ("affine", "rotation"):
            matrix = _homogeneous(kind, np.array(values, float))
            self.affine = matrix if self.affine is None else matrix @ self.affine
        elif kind == "scale":
            self.scale = _combined(np.multiply, self.scale, values)
            if self.translation is not None:
                self.translation = _combined(np.multiply, self.translation, values)
        else:
            self.translation = _combined(np.add, self.translation, values)


def _combined(operation: Any, before: list[Any] | None, values: Any) -> Any:
    return values if before is None else operation(np.array(before, float), values).tolist()


def _homogeneous(kind: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
    matrix = np.eye(len(values) + 1)
    if kind == "scale":
        matrix[:-1, :-1] = np.diag(values)
    elif kind == "translation":
        matrix[:-1, -1] = values
    else:
        matrix[:-1, : values.shape[1]] = values
    return matrix
