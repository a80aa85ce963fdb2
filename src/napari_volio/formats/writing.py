"""What a format is asked to create."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from napari_volio.arrays.boxes import Shape
from napari_volio.formats.codecs import Codec


@dataclass(frozen=True)
class ArraySpec:
    """In stored axis order."""

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape
    shards: Shape | None
    codec: Codec | None
    axis_names: tuple[str, ...]


class Writer(Protocol):
    """A format's module. Both functions make a new node; parents are the caller's concern."""

    FORMAT: str

    def write_group(self, container: Path, name: str, attrs: dict[str, Any]) -> None: ...

    def write_array(
        self, container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]
    ) -> None: ...
