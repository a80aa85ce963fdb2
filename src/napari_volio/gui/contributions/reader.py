"""The reader contribution: what happens on a drop."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import napari

from napari_volio.arrays.levels import as_labels, holds_ids
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.built_levels import with_built_levels
from napari_volio.datasets.locating import is_container_spec, locate
from napari_volio.datasets.opening import as_read_only, volumes_at
from napari_volio.editing.interruptions import was_interrupted
from napari_volio.errors import NotAVolumeError, warn
from napari_volio.formats.registry import format_by_suffix, format_of, stands_for_its_folder
from napari_volio.formats.sequences import has_sequence_suffix
from napari_volio.gui.layers.building import LayerData, layer_count, layer_data, refresh_layers
from napari_volio.gui.messages import show_warning
from napari_volio.storage.locations import Location, is_url, without_credentials

Paths = str | Sequence[str]

MOST_LAYERS = 32
_COUNTED = 10_000


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    paths = _as_list(path)
    return read if paths and (_is_sequence(paths) or all(map(_is_ours, paths))) else None


def _as_list(path: Paths) -> list[str]:
    return [os.fspath(item) for item in ([path] if isinstance(path, str | os.PathLike) else path)]


def _is_sequence(paths: list[str]) -> bool:
    return len(paths) > 1 and all(has_sequence_suffix(p) and not is_url(p) for p in paths)


def _is_ours(text: str) -> bool:
    """A file with a format's own suffix is meant for us even if it is damaged: then we say so."""
    location = Location.of(text)
    if location.is_remote:
        meant = format_by_suffix(location.file_name)
        return meant is None or meant.is_read_remotely
    path = location.path
    if stands_for_its_folder(path.name):
        path = path.parent
    if format_by_suffix(path.name):
        return True
    try:
        if not path.exists():
            is_inside_ours = any(format_by_suffix(parent.name) for parent in path.parents)
            return glob.has_magic(text) or is_inside_ours
        return is_container_spec(path) or format_of(path) is not None
    except OSError:
        return False


def read(path: Paths) -> list[LayerData]:
    paths = _as_list(path)
    sources: list[Paths] = [paths] if _is_sequence(paths) else [*paths]
    label = without_credentials(paths[0])
    found = itertools.chain.from_iterable(volumes_at(locate(source)) for source in sources)
    volumes = _first_few(found, label)
    if not volumes:
        raise NotAVolumeError(f"{label} holds no volume")
    return layer_data([for_display(volume) for volume in volumes], napari.current_viewer())


def for_display(volume: Multiscale) -> Multiscale:
    """With its built levels, and guarded against writes."""
    if was_interrupted(volume):
        warn(f"a write-back to {volume[0].label} was interrupted; press Undo in Edit region")
    viewer = napari.current_viewer()
    volume = with_built_levels(volume, partial(_show_outdated, volume[0].label, viewer))
    return as_read_only(as_labels(volume) if _has_true_ids(volume) else volume)


def _has_true_ids(volume: Multiscale) -> bool:
    finest = volume[0]
    is_ids = bool(volume.info.is_labels) and finest.dtype.kind != "f"
    return is_ids and holds_ids(finest, labels=True)


def _show_outdated(label: str, viewer: Any) -> None:
    """It may be called on another thread, after a long check."""

    def show() -> None:
        show_warning(f"The pyramid of {label} is out of date, and not used; build it again")
        refresh_layers(viewer)

    if viewer is not None:
        from superqt.utils import ensure_main_thread

        ensure_main_thread(show)()


def _first_few(found: Iterator[Multiscale], label: str) -> list[Multiscale]:
    volumes, layers = [], 0
    for volume in found:
        layers += layer_count(volume)
        if layers > MOST_LAYERS:
            more = 1 + sum(1 for _ in itertools.islice(found, _COUNTED))
            warn(
                f"{Path(label).name} holds {f'over {_COUNTED}' if more > _COUNTED else more} more "
                "volumes than were added; choose them in Plugins > Volio > Browse volumes"
            )
            break
        volumes.append(volume)
    return volumes
