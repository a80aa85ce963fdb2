"""Voxels with a position, addressed in world units."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from napari_volio.arrays.boxes import (
    Box,
    Shape,
    box_at,
    overlap,
    relative_to,
    shape_of,
    shifted,
    start_of,
    whole_box,
)
from napari_volio.arrays.info import Origin, VolumeInfo
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.external import ExternalArray
from napari_volio.arrays.sources.views import window
from napari_volio.errors import RoiError
from napari_volio.geometry.axes import channel_axes
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement, RoiFrame
from napari_volio.geometry.roi import Roi, RoiLike, as_roi
from napari_volio.geometry.rounding import count_voxels, is_on_grid, tolerance_at
from napari_volio.geometry.units import Unit

if TYPE_CHECKING:
    import dask.array


class Array:
    """`data` with channel axes first, then the physical axes that `roi` spans.

    The arguments are daisy's: `data` is anything that slices like a numpy array, and begins at
    `data_offset`, by default where `roi` does.
    """

    def __init__(
        self,
        data: Any,
        roi: RoiLike,
        voxel_size: Iterable[float],
        data_offset: Iterable[float] | None = None,
        chunk_shape: Iterable[int] | None = None,
        check_write_chunk_align: bool = False,
    ):
        region = as_roi(roi)
        begin = region.begin if data_offset is None else data_offset
        placement = Roi(begin, [0] * region.dims, region.frame).placement(voxel_size)
        self._set_up(data, placement, None, VolumeInfo(), None)
        self._narrow(self.box_of(region))
        self._chunk_shape = None if chunk_shape is None else Coordinate(chunk_shape)
        self.check_write_chunk_align = check_write_chunk_align

    @classmethod
    def placed(
        cls,
        data: Any,
        placement: Placement,
        channel_names: Sequence[str] | None = None,
        info: VolumeInfo | None = None,
        origin: Origin | None = None,
    ) -> Self:
        """All of `data`, at `placement`. `channel_names` names the channel axes."""
        array = cls.__new__(cls)
        array._set_up(data, placement, channel_names, info or VolumeInfo(), origin)
        return array

    def _set_up(
        self,
        data: Any,
        placement: Placement,
        channel_names: Sequence[str] | None,
        info: VolumeInfo,
        origin: Origin | None,
    ) -> None:
        self.data = data
        self.placement, self.info, self.origin = placement, info, origin
        self.n_channel_dims = len(data.shape) - len(placement.axes)
        if self.n_channel_dims < 0:
            raise RoiError(f"data of shape {data.shape} cannot span {len(placement.axes)} axes")
        self.channel_axes = tuple(channel_names or channel_axes(self.n_channel_dims))
        self.check_write_chunk_align = False
        self._chunk_shape = None
        self._box = whole_box(data.shape)
        self.data_roi = self.roi

    def _narrow(self, box: Box) -> None:
        self.placement = self.placement.at(self.roi_of(box).begin)
        self._box = shifted(box, start_of(self._box))

    def replace(self, source: Source | None = None, placement: Placement | None = None) -> Array:
        """An Array like this one, with other voxels or at another place."""
        source, placement = source or self.source, placement or self.placement
        channels = self.channel_axes[: source.ndim - len(placement.axes)]
        return Array.placed(source, placement, channels, self.info, self.origin)

    @property
    def source(self) -> Source:
        """The voxels within `roi`."""
        return window(
            self.data if isinstance(self.data, Source) else ExternalArray(self.data), self._box
        )

    @property
    def shape(self) -> Shape:
        return shape_of(self._box)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def chunk_shape(self) -> Coordinate | None:
        """In voxels, channel axes included. None for data in memory."""
        chunked = getattr(self.data, "chunks", None) is not None
        return self._chunk_shape or (Coordinate(self.source.chunks) if chunked else None)

    @property
    def roi(self) -> Roi:
        return Roi(self.offset, self.voxel_size * self.shape[self.n_channel_dims :], self._frame)

    @property
    def _frame(self) -> RoiFrame:
        return RoiFrame(self.placement, Coordinate([1] * len(self.offset)))

    @property
    def offset(self) -> Coordinate:
        return self.placement.offset

    @property
    def voxel_size(self) -> Coordinate:
        return self.placement.voxel_size

    @property
    def translation(self) -> Coordinate:
        """The centre of voxel 0: a napari layer's `translate`."""
        return self.placement.translation

    @property
    def axis_names(self) -> tuple[str, ...]:
        """One name an array axis."""
        return (*self.channel_axes, *self.placement.axes)

    @property
    def units(self) -> tuple[Unit, ...]:
        """One unit a physical axis; None where there is none."""
        return self.placement.units

    @property
    def label(self) -> str:
        return str(self.origin.location) if self.origin else "the array"

    def _bounded(self, roi: RoiLike) -> Roi:
        """`roi`, with our own extent on its unbounded axes."""
        region, own = as_roi(roi), self.roi
        if region.dims != own.dims:
            axes = ", ".join(self.placement.axes)
            raise RoiError(f"{region} has {region.dims} axes, but {self.label} spans {axes}")
        return Roi(
            (o if r is None else r for r, o in zip(region.begin, own.begin, strict=True)),
            (o if r is None else r for r, o in zip(region.shape, own.shape, strict=True)),
            own.frame,
        )

    def snap(self, roi: RoiLike, mode: str = "grow") -> Roi:
        """`roi` on this array's voxel grid, which need not pass through 0."""
        return self._bounded(roi).snap_to_grid(self.voxel_size, mode, self.offset)

    def roi_of(self, box: Box) -> Roi:
        """The Roi of a box of voxels. Channel axes may be left out."""
        spans = box[len(box) - len(self.offset) :]
        begin = self.voxel_size * start_of(spans) + self.offset
        return Roi(begin, self.voxel_size * shape_of(spans), self._frame)

    def box_of(self, roi: RoiLike, *, outside: bool = False) -> Box:
        """The voxels of `roi`, all channels. It must lie on the grid and, unless `outside`, in."""
        region = self._bounded(roi)
        local = region - self.offset
        tolerances = self._tolerances()
        corners = (local.begin, local.end)
        if not all(all(map(is_on_grid, corner, self.voxel_size, tolerances)) for corner in corners):
            raise RoiError(
                f"{region} is off the voxel grid of {self.label} (voxel size {self.voxel_size}, "
                f"offset {self.offset}); array.snap(roi) aligns it"
            )
        spans = (
            slice(
                count_voxels(begin, size, "nearest"), count_voxels(max(begin, end), size, "nearest")
            )
            for begin, end, size in zip(local.begin, local.end, self.voxel_size, strict=True)
        )
        box = (*whole_box(self.shape[: self.n_channel_dims]), *spans)
        inside = all(s.start >= 0 and s.stop <= n for s, n in zip(box, self.shape, strict=True))
        if not (inside or outside):
            raise RoiError(f"{region} reaches outside {self.label}, which covers {self.roi}")
        return box

    def _tolerances(self) -> list[float]:
        return list(map(tolerance_at, abs(self.offset) + self.roi.shape, self.voxel_size))

    def crop(self, box: Box) -> Array:
        view = copy.copy(self)
        view._narrow(box)
        return view

    def __getitem__(self, key: RoiLike | Sequence[float]) -> Any:
        """A lazy view for a Roi; the value, or one a channel, at a coordinate."""
        if isinstance(key, RoiLike):
            return self.crop(self.box_of(key))
        if not isinstance(key, tuple | list):
            raise RoiError(f"index an Array with a Roi or a Coordinate, not {key!r}; see .data")
        if not self.roi.contains(key):
            raise RoiError(f"{tuple(key)} is outside {self.label}, which covers {self.roi}")
        columns = zip(
            Coordinate(key) - self.offset, self.voxel_size, self._tolerances(), strict=True
        )
        index = [count_voxels(at, size, "floor", tolerance) for at, size, tolerance in columns]
        return self.source[(..., *index)]

    def __setitem__(self, roi: RoiLike, value: Any) -> None:
        box = self.box_of(roi)
        if self.check_write_chunk_align:
            self._check_alignment(box)
        self.source.write(box, value)

    def _check_alignment(self, box: Box) -> None:
        stored = shifted(box, start_of(self._box))
        columns = (stored, self.data.shape, self.chunk_shape or ())
        for span, size, chunk in zip(*(column[::-1] for column in columns), strict=False):
            if span.start % chunk or (span.stop % chunk and span.stop != size):
                raise RoiError(f"{self.roi_of(box)} is not aligned to chunks of {self.chunk_shape}")

    def to_ndarray(self, roi: RoiLike | None = None, fill_value: Any = None) -> Voxels:
        """Read from storage, not the cache. With `fill_value`, `roi` may reach outside."""
        if roi is None:
            return self.source.read()
        if fill_value is None:
            return self.source.read(self.box_of(roi))
        box = self.box_of(roi, outside=True)
        out = np.full(shape_of(box), fill_value, self.dtype)
        if inside := overlap(box, whole_box(self.shape)):
            out[relative_to(inside, start_of(box))] = self.source.read(inside)
        return out

    def to_dask(self) -> dask.array.Array:
        """A dask array that reads through the chunk cache."""
        from napari_volio.arrays.dask_view import DaskView  # dask is slow to import

        return DaskView.of(self.source)

    def intersect(self, roi: RoiLike) -> Array:
        if self.roi.intersects(roi):
            return self.crop(self.box_of(self.roi.intersect(roi)))
        channels = self.shape[: self.n_channel_dims]
        return self.crop(box_at([0] * len(self.shape), (*channels, *[0] * len(self.offset))))

    def materialize(self) -> None:
        """Replace `data` by a copy in memory."""
        self._set_up(self.to_ndarray(), self.placement, self.channel_axes, self.info, self.origin)

    def close(self) -> None:
        """Free cached chunks. No file is held open, and every write is already stored."""
        self.source.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Voxels:
        return np.asarray(self.to_ndarray(), dtype)

    def __repr__(self) -> str:
        return f"<Array {self.label}: {self.shape} {self.dtype}, {self.roi} at {self.voxel_size}>"
