"""What one convention says about one array."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.geometry.placement import Matrix

LEVEL_NAME = re.compile(r"s(\d+)")


@dataclass(frozen=True)
class Statement:
    """Lists are in C order and still unchecked. None is what the convention leaves unsaid.

    A list has one entry a name in `over`, or else one a trailing axis.
    """

    convention: str
    axes: Sequence[str] | None = None
    axis_order: Sequence[str] | None = None
    voxel_size: Any = None
    corner: Any = None
    centre: Any = None
    units: Any = None
    factors: Any = None  # where `voxel_size` is that of a finer level
    counts_from_corner: bool = False  # what lies at 0 if no position is stated
    affine: Matrix | None = None
    info: Mapping[str, Any] = field(default_factory=dict)


class Contents(NamedTuple):
    """The volumes that a node describes, by path, and the children still to be searched."""

    volumes: Mapping[str, Callable[[], Multiscale]]
    unsearched_children: Sequence[str] = ()


def c_order(values: Any, x_first: bool) -> Any:
    return values[::-1] if x_first and isinstance(values, list | tuple) else values


def inherited(node: Node, key: str) -> Any:
    return next((item.attrs[key] for item in node.lineage() if key in item.attrs), None)


def document(value: Any) -> Any:
    """An attribute that HDF5 holds as JSON text."""
    return json.loads(value) if isinstance(value, str) else value
