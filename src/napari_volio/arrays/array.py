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
    """Voxels with a position, which are indexed in world units as in daisy.

    `open_ds` and `prepare_ds` return one for a dataset in a file. It reads only what is asked for,
    holds no file open, and pickles by path, so it can be handed to other processes. The constructor
    makes one of data that you already have.

    Channel axes come first, then the physical axes that a Roi spans.

    - `array[roi]` is a lazy view. The Roi must be on the voxel grid and inside the array, or else
      this raises `RoiError`. `array.snap(roi)` grows a Roi to the grid.
    - `array[coordinate]` is the value there, or one value for each channel.
    - `array[roi] = values` writes at once. Several writers may share a chunk. It raises `RoiError`
      if the values have another shape, `OptionError` if one is beyond an integer type's range, and
      `ReadOnlyError` if the array cannot be written. Nothing is written then.

    Parameters
    ----------
    data
        Anything that slices like a numpy array, such as a zarr, h5py or dask array. It is not
        copied. Its leading axes beyond those of `roi` are channels.
    roi
        The region that the array covers. If it comes from another Array, this one lies over that
        one, and has its units.
    voxel_size
        The size of a voxel along each axis of `roi`.
    data_offset
        Where `data` begins, if `roi` covers only a part of it. By default, where `roi` begins.
    chunk_shape
        In voxels. By default it is that of `data`.
    check_write_chunk_align
        Whether a write that covers only a part of a chunk raises `RoiError`.

    Attributes
    ----------
    data
        The voxels, indexed by voxel like a numpy array. A view shares it with the array that it was
        cut from.
    data_roi
        The region that all of `data` covers.
    n_channel_dims
        The number of channel axes.
    channel_axes
        Their names.
    placement
        The position, voxel size, physical axes and units, as one value.
    info
        What is known apart from voxels and position, such as whether the values are labels.
    origin
        The file, dataset and level that it was opened from. None if it was not opened from a file.

    Raises
    ------
    RoiError
        If `data` does not cover `roi`, or `roi` is off its voxel grid.

    Examples
    --------
    >>> import numpy as np
    >>> data = np.arange(12).reshape(3, 4)
    >>> array = Array(data, Roi((100, 0), (30, 20)), voxel_size=(10, 5))
    >>> corner = Roi((110, 10), (20, 10))
    >>> array[corner].to_ndarray().tolist()
    [[6, 7], [10, 11]]
    >>> array[corner] = 0
    >>> int(array[115, 12]), int(array[115, 7])
    (0, 5)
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
        voxel_size = Coordinate(voxel_size)
        if voxel_size.dims != region.dims:
            raise RoiError(f"The voxel size {voxel_size} does not fit a Roi of {region.dims} axes")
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
        """Make an Array of all of `data`, from a placement instead of a Roi.

        Parameters
        ----------
        data
            As for the constructor.
        placement, info, origin
            The attributes of these names, such as another Array has.
        channel_names
            The names of the channel axes.

        Returns
        -------
        Array

        Raises
        ------
        RoiError
            If `data` has fewer axes than `placement`.
        """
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
        self.placement = placement
        self.info = info
        self.origin = origin
        self.n_channel_dims = len(data.shape) - len(placement.axes)
        if self.n_channel_dims < 0:
            raise RoiError(f"Data of shape {data.shape} cannot span {len(placement.axes)} axes")
        self.channel_axes = tuple(channel_names or channel_axes(self.n_channel_dims))
        self.check_write_chunk_align = False
        self._chunk_shape = None
        self._box = whole_box(data.shape)  # the part of `data` that this array shows
        self.data_roi = self.roi

    def _narrow(self, box: Box) -> None:
        self.placement = self.placement.at(self.roi_of(box).begin)
        self._box = shifted(box, start_of(self._box))

    @property
    def roi(self) -> Roi:
        """The region that the array covers. An array that is made for it lies over this one."""
        return Roi(self.offset, self.voxel_size * self.shape[self.n_channel_dims :], self._frame)

    @property
    def _frame(self) -> RoiFrame:
        return RoiFrame(self.placement, Coordinate([1] * len(self.offset)))

    @property
    def offset(self) -> Coordinate:
        """Where `roi` begins, as daisy reads it. It need not be a multiple of the voxel size."""
        return self.placement.offset

    @property
    def voxel_size(self) -> Coordinate:
        """The size of a voxel along each physical axis, in `units`."""
        return self.placement.voxel_size

    @property
    def translation(self) -> Coordinate:
        """The centre of voxel 0, which is a napari layer's `translate`."""
        return self.placement.translation

    @property
    def axis_names(self) -> tuple[str, ...]:
        """The name of each axis, channel axes included."""
        return (*self.channel_axes, *self.placement.axes)

    @property
    def units(self) -> tuple[Unit, ...]:
        """The unit of each physical axis, such as "nanometer", or None where there is none."""
        return self.placement.units

    @property
    def shape(self) -> Shape:
        """The number of voxels along each axis, channel axes included."""
        return shape_of(self._box)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of a voxel, in this machine's byte order."""
        return self.source.dtype

    @property
    def chunk_shape(self) -> Coordinate | None:
        """The shape of a chunk in voxels, channel axes included. None for data in memory."""
        if self._chunk_shape:
            return self._chunk_shape
        if getattr(self.data, "chunks", None) is None:
            return None
        return Coordinate(self.source.chunks)

    @property
    def label(self) -> str:
        """What messages call this array: its file and dataset, without a URL's credentials."""
        return str(self.origin.location) if self.origin else "an array in memory"

    @property
    def source(self) -> Source:
        """The lazy voxels within `roi`, without their position."""
        whole = self.data if isinstance(self.data, Source) else ExternalArray(self.data)
        return window(whole, self._box)

    def __getitem__(self, key: RoiLike | Sequence[float]) -> Any:
        if isinstance(key, RoiLike):
            return self.crop(self.box_of(key))
        if not isinstance(key, tuple | list) or any(isinstance(at, slice) for at in key):
            raise RoiError(
                f"An Array is indexed with a Roi or a Coordinate, not {key!r}",
                advice="Its .data takes voxel indices.",
            )
        if not self.roi.contains(key):
            raise RoiError(
                f"The point {tuple(key)} is outside the volume",
                self.label,
                f"It covers {self.roi}.",
            )
        from_offset = Coordinate(key) - self.offset
        per_axis = zip(from_offset, self.voxel_size, self._tolerances(), strict=True)
        index = [count_voxels(at, size, "floor", tolerance) for at, size, tolerance in per_axis]
        return self.source[(..., *index)]

    def __setitem__(self, roi: RoiLike, value: Any) -> None:
        box = self.box_of(roi)
        if self.check_write_chunk_align:
            self._check_chunk_alignment(box)
        self.source.write(box, value)

    def _check_chunk_alignment(self, box: Box) -> None:
        in_data = shifted(box, start_of(self._box))
        chunk_shape = self.chunk_shape or ()
        # A chunk shape that the user gave may leave out the channel axes, so go from the end.
        for axis in range(-min(len(chunk_shape), len(in_data)), 0):
            span, chunk = in_data[axis], chunk_shape[axis]
            ends_whole = span.stop % chunk == 0 or span.stop == self.data.shape[axis]
            if span.start % chunk or not ends_whole:
                raise RoiError(
                    f"The region {self.roi_of(box)} is not aligned to chunks of {chunk_shape}",
                    self.label,
                )

    def to_ndarray(self, roi: RoiLike | None = None, fill_value: Any = None) -> Voxels:
        """Read voxels into memory. They come from storage, and never from the cache.

        Parameters
        ----------
        roi
            The region to read, which must be on the voxel grid. By default, the whole array.
        fill_value
            If this is given, `roi` may reach outside the array, and has this value there.

        Returns
        -------
        ndarray
            A new array, with all channels.

        Raises
        ------
        RoiError
            If `roi` is off the grid, or reaches outside and there is no `fill_value`.
        CorruptDataError
            If a chunk is damaged.
        ConflictError
            If the dataset's layout or position has changed since it was opened.

        Examples
        --------
        >>> import numpy as np
        >>> array = Array(np.ones((1, 2), "uint8"), Roi((0, 0), (4, 8)), (4, 4))
        >>> array.to_ndarray(Roi((0, -4), (4, 16)), fill_value=9).tolist()
        [[9, 1, 1, 9]]
        """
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
        """Make a dask array that reads through the chunk cache.

        Returns
        -------
        dask.array.Array
            It is indexed by voxel, and is fast to slice, which suits a napari layer. Assigning to
            it changes no file.

        Examples
        --------
        >>> import numpy as np
        >>> array = Array(np.ones((3, 4), "uint8"), Roi((0, 0), (3, 4)), (1, 1))
        >>> int(array.to_dask()[1:].sum().compute())
        8
        """
        from napari_volio.arrays.dask_view import DaskView  # dask is slow to import

        return DaskView.of(self.source)

    def intersect(self, roi: RoiLike) -> Array:
        """Make a lazy view of as much of a region as the array covers.

        Parameters
        ----------
        roi
            It may reach outside the array.

        Returns
        -------
        Array
            It is empty if the two do not overlap.

        Raises
        ------
        RoiError
            If the overlap is off the voxel grid.

        Examples
        --------
        >>> import numpy as np
        >>> array = Array(np.ones((3, 4)), Roi((0, 0), (3, 4)), (1, 1))
        >>> array.intersect(Roi((2, 1), (100, 100))).shape
        (1, 3)
        """
        if self.roi.intersects(roi):
            return self.crop(self.box_of(self.roi.intersect(roi)))
        channel_counts = self.shape[: self.n_channel_dims]
        no_voxels = (0,) * len(self.offset)
        return self.crop(whole_box(channel_counts + no_voxels))

    def snap(self, roi: RoiLike, mode: str = "grow") -> Roi:
        """Align a region to this array's voxel grid, which need not pass through 0.

        Parameters
        ----------
        roi
            Along an unbounded axis, it takes the array's extent.
        mode
            "grow", "shrink" or "closest".

        Returns
        -------
        Roi
            It knows this array's frame and units. It may still reach outside the array.

        Raises
        ------
        RoiError
            If the region has another number of axes, or the mode is unknown.

        Examples
        --------
        >>> import numpy as np
        >>> array = Array(np.ones((8, 8)), Roi((1, 1), (32, 32)), (4, 4))
        >>> array.snap(Roi((2, 6), (5, 2))) == Roi((1, 5), (8, 4))
        True
        """
        return self._bounded(roi).snap_to_grid(self.voxel_size, mode, self.offset)

    def _bounded(self, roi: RoiLike) -> Roi:
        """Give a region this array's frame, and its extent along any unbounded axis."""
        region = as_roi(roi)
        own = self.roi
        if region.dims != own.dims:
            axes = ", ".join(self.placement.axes)
            raise RoiError(
                f"The region {region} has {region.dims} axes, but the volume spans {axes}",
                self.label,
            )
        return Roi(_filled(region.begin, own.begin), _filled(region.shape, own.shape), own.frame)

    def roi_of(self, box: Box) -> Roi:
        """Convert voxel indices to world units.

        Parameters
        ----------
        box
            A slice for each axis, each with a start and a stop. Channel axes may be left out.

        Returns
        -------
        Roi
            The region that those voxels cover.
        """
        spans = box[len(box) - len(self.offset) :]
        begin = self.voxel_size * start_of(spans) + self.offset
        return Roi(begin, self.voxel_size * shape_of(spans), self._frame)

    def box_of(self, roi: RoiLike, *, outside: bool = False) -> Box:
        """Convert world units to voxel indices.

        Parameters
        ----------
        roi
            A region on the voxel grid.
        outside
            Whether it may reach outside the array. Indices may then be negative.

        Returns
        -------
        tuple of slice
            One for each axis, counted from the array's first voxel. All channels are included.

        Raises
        ------
        RoiError
            If the region is off the grid, or reaches outside when it may not.
        """
        region = self._bounded(roi)
        local = region - self.offset
        tolerances = self._tolerances()
        for corner in (local.begin, local.end):
            if not all(map(is_on_grid, corner, self.voxel_size, tolerances)):
                raise RoiError(
                    f"The region {region} is off the voxel grid",
                    self.label,
                    f"Its voxel size is {self.voxel_size} and its offset {self.offset}. "
                    "array.snap(roi) aligns a region.",
                )
        spans = list(whole_box(self.shape[: self.n_channel_dims]))
        for begin, end, size in zip(local.begin, local.end, self.voxel_size, strict=True):
            start = count_voxels(begin, size, "nearest")
            stop = count_voxels(max(begin, end), size, "nearest")
            spans.append(slice(start, stop))
        per_axis = zip(spans, self.shape, strict=True)
        is_inside = all(span.start >= 0 and span.stop <= length for span, length in per_axis)
        if not (is_inside or outside):
            raise RoiError(
                f"The region {region} reaches outside the volume",
                self.label,
                f"It covers {self.roi}.",
            )
        return tuple(spans)

    def _tolerances(self) -> list[float]:
        """Find how far off the grid still counts as on it. Float error grows far from 0."""
        farthest = abs(self.offset) + self.roi.shape
        return list(map(tolerance_at, farthest, self.voxel_size))

    def crop(self, box: Box) -> Array:
        """Make a lazy view by voxel indices.

        Parameters
        ----------
        box
            A slice for each axis, channel axes included, as `box_of` gives them.

        Returns
        -------
        Array
            Its voxels keep their place in the world.
        """
        view = copy.copy(self)
        view._narrow(box)
        return view

    def replace(self, source: Source | None = None, placement: Placement | None = None) -> Array:
        """Make an Array like this one, with other voxels or at another place.

        Parameters
        ----------
        source, placement
            What to have in place of the attribute of that name. None keeps it.

        Returns
        -------
        Array
            This one is left as it is.
        """
        source = source or self.source
        placement = placement or self.placement
        channel_names = self.channel_axes[: source.ndim - len(placement.axes)]
        return Array.placed(source, placement, channel_names, self.info, self.origin)

    def materialize(self) -> None:
        """Read the array, and replace `data` by that copy. Later writes change only the copy."""
        self._set_up(self.to_ndarray(), self.placement, self.channel_axes, self.info, self.origin)

    def close(self) -> None:
        """Free the array's cached chunks. Leaving a `with` block does this too.

        It is never required, since no file is held open and every write is already stored. The
        array stays usable.
        """
        self.source.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Voxels:
        return np.asarray(self.to_ndarray(), dtype)

    def __repr__(self) -> str:
        return f"<Array {self.label}: {self.shape} {self.dtype}, {self.roi} at {self.voxel_size}>"


def _filled(values: Coordinate, defaults: Coordinate) -> list[float]:
    pairs = zip(values, defaults, strict=True)
    return [default if value is None else value for value, default in pairs]
