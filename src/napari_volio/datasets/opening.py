"""`open_ds`, `open_multiscale` and `list_datasets`, and opening a volume a second time."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from napari_volio.arrays.array import Array
from napari_volio.arrays.info import Origin
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.views import ReadOnly
from napari_volio.datasets.daisy_files import with_sidecar
from napari_volio.datasets.discovery import (
    crop_to_spec,
    find_candidates,
    has_a_plane,
    named_volume,
    open_candidates,
    volume_now,
)
from napari_volio.datasets.level_writes import LevelsFollow
from napari_volio.datasets.locating import ContainerPath, Filename, locate
from napari_volio.errors import (
    DatasetNotFoundError,
    NotAVolumeError,
    OptionError,
    ReadOnlyError,
    VolioError,
    warn,
)
from napari_volio.storage.locations import Location, PathLike, join_keys
from napari_volio.storage.staging import set_aside_copy

_MOST_NAMES_IN_A_MESSAGE = 20


def open_ds(
    filename: Filename,
    ds_name: str | int | None = None,
    mode: str = "r",
    attr_filename: PathLike | None = None,
) -> Array:
    """Open one volume as an Array. No voxels are read until they are asked for.

    Parameters
    ----------
    filename
        A path, a URL, a glob or a list of files. It may reach into a container, as
        "fly.zarr/volumes/raw" does. A `.json` file with the keys `container` (relative to that
        file), `offset` and `size` gives a cropped view of that container.
    ds_name
        The volume's path in the container, or the index of a TIFF series. It may be left out where
        there is only one volume. The group of a pyramid gives level 0. One of its levels, such as
        "raw/s1", gives that level with its own geometry.
    mode
        "r" only reads. "r+" and "a" both allow writes too, to local Zarr, N5, HDF5 and
        uncompressed TIFF. No mode creates or erases anything: see `prepare_ds` for that.
    attr_filename
        daisy's JSON file for a KLB series, which is looked for beside the data first. Its
        `resolution`, `offset` and `shape` each take precedence over the header. They are in C
        order with time first. `offset` is a corner in world units; `shape` is in voxels, and may
        only crop.

    Returns
    -------
    Array
        The volume at its position in the world. It holds no file open.

    Raises
    ------
    PathNotFoundError
        If there is no such file or URL.
    DatasetNotFoundError
        If there is no such volume, or several and no `ds_name`. It lists those that exist.
    FormatError
        If the file is in no format that is read, or the dataset holds no numbers.
    MetadataError
        If its headers or attributes are malformed.
    ReadOnlyError
        If `mode` allows writes, but the volume cannot be written.
    OptionError
        If `mode` is none of the three.

    Notes
    -----
    If a pyramid is opened by its own name, a write reaches all its stored and built levels: as
    means, or as the commonest id if the volume is recognised as labels. Such writes to one volume
    take turns. A level that is opened by its own name, such as "raw/s0", is written alone.

    Examples
    --------
    >>> from napari_volio import Roi, open_ds, prepare_ds
    >>> _ = prepare_ds("fly.zarr", "raw", Roi((0, 0, 0), (400, 64, 64)), (40, 4, 4), "uint8")
    >>> raw = open_ds("fly.zarr", "raw")
    >>> raw.shape, raw.voxel_size
    ((10, 16, 16), (40, 4, 4))

    Write to a region, and read it back. The Roi is in world units:

    >>> region = Roi((40, 0, 0), (40, 8, 12))
    >>> open_ds("fly.zarr/raw", mode="r+")[region] = 5
    >>> raw.to_ndarray(region).tolist()
    [[[5, 5, 5], [5, 5, 5]]]
    """
    return open_multiscale(filename, ds_name, mode, attr_filename)[0]


def open_multiscale(
    filename: Filename,
    ds_name: str | int | None = None,
    mode: str = "r",
    attr_filename: PathLike | None = None,
) -> Multiscale:
    """Open all stored levels of a volume. No voxels are read until they are asked for.

    Parameters
    ----------
    filename
        A path, a URL, a glob or a list of files, as for `open_ds`.
    ds_name
        The volume's path in the container, or the index of a TIFF series. It may be left out where
        there is only one volume. The path of one level, such as "raw/s1", gives just that level.
    mode
        "r" only reads. "r+" and "a" both allow writes too, as for `open_ds`. A write to level 0 of
        a pyramid then reaches all its levels.
    attr_filename
        daisy's JSON file for a KLB series, as for `open_ds`. With it, only level 0 is opened.

    Returns
    -------
    Multiscale
        An Array for each level, the finest first. A plain volume has one level.

    Raises
    ------
    VolioError
        The same errors as `open_ds`.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_volio import Array, Roi, export_roi, open_multiscale
    >>> image = Array(np.ones((1024, 1024), "uint8"), Roi((0, 0), (4096, 4096)), (4, 4))
    >>> _ = export_roi(image, None, "slide.zarr", "raw")
    >>> for level in open_multiscale("slide.zarr", "raw"):
    ...     print(level.shape, level.voxel_size)
    (1024, 1024) (4, 4)
    (512, 512) (8, 8)
    """
    if mode not in ("r", "r+", "a"):
        raise OptionError(
            f"The mode is 'r', 'r+' or 'a', not {mode!r}",
            Location.of(filename) if isinstance(filename, str | os.PathLike) else None,
            "Use prepare_ds to make a dataset.",
        )
    place = locate(filename).inside(ds_name)

    # A container spec's crop comes later, since levels follow a write in the whole volume.
    uncropped = replace(place, crop=None)
    volume = named_volume(uncropped)
    if volume is None:
        volume = _only_volume(uncropped)
        is_single_level = False
    else:
        is_single_level = _names_one_level(place, volume)

    if mode == "r":
        volume = as_read_only(volume)
    else:
        _require_writable(volume)
        if not is_single_level:
            volume = _with_levels_following(volume, place)

    volume = crop_to_spec(volume, place)
    if attr_filename is not None:
        volume = with_sidecar(volume, attr_filename)
    return volume


def list_datasets(filename: Filename) -> list[str]:
    """List the volumes in a file or container.

    A pyramid counts as one volume. Tables, text and arrays of fewer than two axes are left out. A
    broken volume is skipped with a warning, unless there is no other.

    Parameters
    ----------
    filename
        A path, a URL, a glob or a list of files, as for `open_ds`. If it reaches into a container,
        only the volumes at or below that point are listed.

    Returns
    -------
    list of str
        In natural order, the `ds_name` with which `open_ds(filename, ds_name)` opens each volume.
        It is empty for a volume that `filename` names itself.

    Raises
    ------
    PathNotFoundError
        If there is no such file or URL.
    FormatError
        If the file is in no format that is read.
    LimitError
        If the container has too many entries to search.

    Examples
    --------
    >>> from napari_volio import Roi, list_datasets, prepare_ds
    >>> for name in ("volumes/raw", "volumes/labels"):
    ...     _ = prepare_ds("fly.h5", name, Roi((0, 0), (8, 8)), (1, 1), "uint8")
    >>> list_datasets("fly.h5")
    ['volumes/labels', 'volumes/raw']
    >>> list_datasets("fly.h5/volumes")
    ['labels', 'raw']
    """
    place = locate(filename)
    named_already = place.name_of(place.path)
    names = []
    for volume in volumes_at(place):
        origin = volume[0].origin
        if origin is not None:
            names.append(origin.ds_name.removeprefix(named_already).lstrip("/"))
    return names


def volumes_at(place: ContainerPath) -> Iterator[Multiscale]:
    """Open every volume at or below a path. Broken ones give a warning at the end.

    Parameters
    ----------
    place
        The container and the path.

    Yields
    ------
    Multiscale
        Each volume, not guarded against writes.

    Raises
    ------
    DatasetNotFoundError
        If there is nothing at that path.
    NotAVolumeError
        If the path is that of an array which holds no plane.
    VolioError
        That of the first broken volume, if no other opens.
    """
    node = place.root.get(place.path)
    if node is not None and not node.is_array:
        yield from _volumes_in_group(place, node)
        return
    volume = named_volume(place) or _only_volume(place)
    if not has_a_plane(volume):
        raise NotAVolumeError(f"There is no plane in the shape {volume[0].shape}", volume[0].label)
    yield volume


def stored_volume(origin: Origin, with_crop: bool = False) -> Multiscale:
    """Open afresh the whole volume that an array came from.

    Parameters
    ----------
    origin
        That of the array.
    with_crop
        Whether to apply the crop of the container spec that the array was opened through.

    Returns
    -------
    Multiscale
        All stored levels, not guarded against writes. Each level is written alone.

    Raises
    ------
    DatasetNotFoundError
        If the name leads to other files than it did, or to nothing.
    """
    place = locate(origin.location)
    if not with_crop:
        place = replace(place, crop=None)
    volume = named_volume(place)
    if volume is None or (origin.level < len(volume) and volume[origin.level].origin != origin):
        raise DatasetNotFoundError(
            "The name no longer leads to the same files", origin.location, "Open it again."
        )
    return volume


def reopen_volume(volume: Multiscale) -> Multiscale:
    """Open whatever is stored under the name that a volume was opened by, even if it is another.

    Parameters
    ----------
    volume
        As it was opened. One that came from no file is returned as it is.

    Returns
    -------
    Multiscale
        All levels, or only the one if `volume` is a coarser level.

    Raises
    ------
    DatasetNotFoundError
        If the volume or that level is gone.
    """
    origin = volume[0].origin
    if origin is None:
        return volume
    current = named_volume(locate(origin.location))
    if current is None or origin.level >= len(current):
        raise DatasetNotFoundError("The volume is no longer there", origin.location)
    if origin.level == 0:
        return current
    return Multiscale([current[origin.level]])


def as_read_only(volume: Multiscale) -> Multiscale:
    """Guard a volume against writes.

    Parameters
    ----------
    volume
        Any volume.

    Returns
    -------
    Multiscale
        A view of it, whose levels raise `ReadOnlyError` for a write.
    """
    reason = "The volume is open for reading, and needs mode='r+' to be written"
    return Multiscale(level.replace(ReadOnly(level.source, reason)) for level in volume)


def _names_one_level(place: ContainerPath, volume: Multiscale) -> bool:
    """Tell whether `place` names a level. Its origin is then another name: that of the pyramid."""
    origin = volume[0].origin
    return origin is not None and origin.ds_name != place.name_of(place.path)


def _require_writable(volume: Multiscale) -> None:
    reason = volume[0].source.why_read_only
    if reason:
        raise ReadOnlyError(reason, volume[0].label)


def _with_levels_following(volume: Multiscale, place: ContainerPath) -> Multiscale:
    """Make writes to level 0 of a local volume reach its other levels."""
    origin = volume[0].origin
    if origin is None or origin.home is None:
        return volume
    reopen = partial(volume_now, place.filename, join_keys(place.prefix, origin.ds_name))
    finest = volume[0].replace(LevelsFollow(volume, origin.home, reopen))
    return Multiscale([finest, *volume.levels[1:]])


def _volumes_in_group(place: ContainerPath, group: Node) -> Iterator[Multiscale]:
    errors: list[VolioError] = []
    has_opened_any = False
    try:
        candidates = find_candidates(group, errors.append)
        for volume in open_candidates(place, candidates, errors.append):
            has_opened_any = True
            yield volume
        if errors and not has_opened_any:
            raise errors.pop(0)
    finally:  # also if the caller stops early
        for error in errors:
            warn(error.cause, error.location, f"It is skipped. {error.advice}".strip())


def _only_volume(place: ContainerPath) -> Multiscale:
    """Open the one volume below a path that is no volume itself, or say why there is none."""
    node = place.root.get(place.path)
    if node is None:
        raise _no_such_volume(place)
    volumes = _first_few(volumes_at(place))
    if len(volumes) == 1:
        return volumes[0]
    if volumes:
        raise DatasetNotFoundError(
            "There are several volumes", node.location, f"Name one of: {_names_of(volumes)}"
        )
    if not place.path:
        raise NotAVolumeError("The container holds no volume", node.location)
    raise _no_such_volume(place)


def _no_such_volume(place: ContainerPath) -> DatasetNotFoundError:
    """Make the error for a name that leads to no volume, with what would help to find it."""
    root = place.root
    name = place.path
    folder = root.location.path
    old_data = set_aside_copy(folder / name, folder) if folder.is_dir() else None
    if old_data is not None:
        return DatasetNotFoundError(
            "The dataset is being replaced, or that was cut short",
            root.location / name,
            f"Its old data is safe in {old_data}. If nothing is running, move that folder back.",
        )
    others = _first_few(open_candidates(place, find_candidates(root, _ignore), _ignore))
    if root.is_array:
        advice = "The file is a single volume, so leave the name out."
    else:
        advice = f"It has: {_names_of(others) or 'none'}"
    return DatasetNotFoundError(f"There is no volume {name!r}", root.location, advice)


def _ignore(_error: VolioError) -> None:
    pass


def _first_few(volumes: Iterator[Multiscale]) -> list[Multiscale]:
    """Take as many volumes as a message names, and one more to tell whether that is all."""
    return list(itertools.islice(volumes, _MOST_NAMES_IN_A_MESSAGE + 1))


def _names_of(volumes: list[Multiscale]) -> str:
    names = [volume[0].origin.ds_name or "/" for volume in volumes if volume[0].origin]
    if len(names) > _MOST_NAMES_IN_A_MESSAGE:
        names[_MOST_NAMES_IN_A_MESSAGE:] = ["..."]
    return ", ".join(names)
