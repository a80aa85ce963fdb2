"""The reader contribution: what happens when files are dropped on napari."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import napari

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.locating import is_container_spec, locate
from napari_volio.datasets.opening import volumes_at
from napari_volio.errors import MetadataError, NotAVolumeError, OptionError, warn
from napari_volio.formats.registry import format_by_suffix, format_of, stands_for_its_folder
from napari_volio.formats.sequences import has_sequence_suffix
from napari_volio.gui.layers.building import MOST_LAYERS, LayerData, build_layers, split_channels
from napari_volio.gui.layers.preparing import prepare_for_display
from napari_volio.storage.locations import Location, is_url, without_credentials

Paths = str | Sequence[str]

# Counting the volumes that are left out means opening them, so the count stops here.
_MOST_VOLUMES_COUNTED = 10_000


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    """Tell napari whether we can open something, without reading its voxels.

    Parameters
    ----------
    path
        A path or URL, or a list of them.

    Returns
    -------
    callable or None
        `read`, or None to leave the files to other plugins.
    """
    paths = _as_list(path)
    if not paths:
        return None
    if _is_sequence(paths) or all(_is_meant_for_us(item) for item in paths):
        return read
    return None


def read(path: Paths) -> list[LayerData]:
    """Open the volumes in some files as lazy layers.

    If they would make more than `MOST_LAYERS` layers, the rest is left out with a warning.

    Parameters
    ----------
    path
        A path or URL, or a list of them. A list of image files is stacked into one volume.

    Returns
    -------
    list of LayerData
        The layers, in the units of the current viewer.

    Raises
    ------
    NotAVolumeError
        If the files hold no volume.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_volio import Array, Roi, export_roi
    >>> raw = Array(np.ones((2, 8, 8), "uint8"), Roi((0, 0, 0), (80, 32, 32)), (40, 4, 4))
    >>> _ = export_roi(raw, None, "fly.zarr", "raw")
    >>> [(data, options, kind)] = read("fly.zarr")
    >>> kind, data.shape, options["name"], options["scale"]
    ('image', (2, 8, 8), 'raw', (40.0, 4.0, 4.0))
    """
    paths = _as_list(path)
    label = without_credentials(paths[0])
    volumes = _as_many_as_fit(_volumes_in(paths), label)
    if not volumes:
        raise NotAVolumeError("No volume was found", label)
    prepared = [prepare_for_display(volume) for volume in volumes]
    return build_layers(prepared, napari.current_viewer())


def _as_list(path: Paths) -> list[str]:
    if isinstance(path, str | os.PathLike):
        return [os.fspath(path)]
    return [os.fspath(item) for item in path]


def _is_sequence(paths: list[str]) -> bool:
    """Tell whether these are several local files that stack into one volume."""
    return len(paths) > 1 and all(has_sequence_suffix(path) and not is_url(path) for path in paths)


def _is_meant_for_us(filename: str) -> bool:
    try:
        location = Location.of(filename)
    except OptionError:  # a kind of URL that another plugin may know
        return False
    if location.is_remote:
        format_ = format_by_suffix(location.file_name)
        return format_ is None or format_.is_read_remotely
    path = location.path
    if stands_for_its_folder(path.name):
        path = path.parent
    if format_by_suffix(path.name):
        return True  # even if the file is damaged, so that we can say what is wrong with it
    try:
        if path.exists():
            return is_container_spec(path) or format_of(path) is not None
        return glob.has_magic(filename) or _is_inside_a_container(path)
    except (OSError, MetadataError):  # we may not read it
        return False


def _is_inside_a_container(path: Path) -> bool:
    return any(format_by_suffix(parent.name) for parent in path.parents)


def _volumes_in(paths: list[str]) -> Iterator[Multiscale]:
    if _is_sequence(paths):
        yield from volumes_at(locate(paths))
        return
    for path in paths:
        yield from volumes_at(locate(path))


def _as_many_as_fit(found: Iterator[Multiscale], label: str) -> list[Multiscale]:
    """Take volumes until they make `MOST_LAYERS` layers, and warn of those that are left."""
    volumes = []
    layer_count = 0
    for volume in found:
        layer_count += len(split_channels(volume))
        if layer_count > MOST_LAYERS:
            left_out = 1 + sum(1 for _ in itertools.islice(found, _MOST_VOLUMES_COUNTED))
            _warn_of_more_volumes(left_out, label)
            break
        volumes.append(volume)
    return volumes


def _warn_of_more_volumes(count: int, label: str) -> None:
    amount = f"Over {_MOST_VOLUMES_COUNTED}" if count > _MOST_VOLUMES_COUNTED else str(count)
    warn(
        f"{amount} more volumes were found than were added",
        label,
        "Choose them in Plugins > Volio > Browse volumes.",
    )
