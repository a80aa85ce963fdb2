"""Making new groups and datasets in an HDF5 file. This module is the format's `Writer`."""

from __future__ import annotations

import json
import posixpath
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin

from napari_volio.arrays.boxes import clip_shape
from napari_volio.errors import OptionError
from napari_volio.formats.hdf5.files import Address, failures_as_os_errors, updating
from napari_volio.formats.writing import ArraySpec, Codec

FORMAT = "HDF5"

_DEFAULT_GZIP_LEVEL = 5
_DEFAULT_ZSTD_LEVEL = 3


def write_group(container: Path, name: str, attrs: dict[str, Any]) -> None:
    """Make a group if it is missing, and set attributes on it.

    Parameters
    ----------
    container
        The HDF5 file. It is made if it is missing.
    name
        The group's path in the file. It is empty for the root.
    attrs
        The attributes. A dict among them is stored as JSON text.

    Raises
    ------
    DestinationError
        If the write fails, or the file is open elsewhere.
    """
    stored_attrs = _storable(attrs)
    container.touch()
    with updating(container) as (file, _), failures_as_os_errors():
        file.require_group(name or "/").attrs.update(stored_attrs)


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    """Make a chunked dataset that has no voxels written yet.

    Parameters
    ----------
    container
        The HDF5 file. It is made if it is missing.
    name
        The dataset's path in the file.
    spec
        Its shape, type, chunks and codec.
    attrs
        Its attributes. A dict among them is stored as JSON text.

    Raises
    ------
    OptionError
        If `spec` has shards, or a codec that HDF5 has no filter for.
    DestinationError
        If the write fails, or the file is open elsewhere.
    """
    if spec.shards:
        raise OptionError("HDF5 has no shards", advice="Use Zarr v3 for them.")
    options = {"chunks": clip_shape(spec.chunks, spec.shape), **_compression(spec.codec)}
    stored_attrs = _storable(attrs)
    container.touch()
    with updating(container) as (file, _), failures_as_os_errors():
        file.create_dataset(name, spec.shape, spec.dtype, **options).attrs.update(stored_attrs)


def _storable(attrs: dict[str, Any]) -> dict[str, Any]:
    """Turn dicts into JSON text, since HDF5 has no nested attributes."""
    return {
        name: json.dumps(value) if isinstance(value, dict) else value
        for name, value in attrs.items()
    }


def _compression(codec: Codec | None) -> Mapping[str, Any]:
    """Translate a codec into keywords for h5py's `create_dataset`."""
    if codec is None:
        return {}
    if codec["id"] in ("gzip", "zlib"):
        return {"compression": "gzip", "compression_opts": codec.get("level", _DEFAULT_GZIP_LEVEL)}
    if codec["id"] == "zstd":
        return dict(hdf5plugin.Zstd(codec.get("level", _DEFAULT_ZSTD_LEVEL)))
    if codec["id"] == "blosc":
        # numcodecs has -1 for an automatic shuffle. HDF5 has none, and gets 1, the byte shuffle.
        return dict(hdf5plugin.Blosc(codec["cname"], codec["clevel"], abs(codec["shuffle"])))
    raise OptionError(
        f"HDF5 cannot be written with {codec['id']}", advice="Use gzip, zstd or blosc."
    )


def merge(draft: Path, name: str, target: Address, check: Callable[[], None]) -> None:
    """Copy a finished group or dataset into another file, in one transaction.

    Parameters
    ----------
    draft
        An HDF5 file of our own making.
    name
        The path of the group or dataset in it.
    target
        Where the copy goes. It takes the place of whatever is there.
    check
        Called before the write, as for `updating`.

    Raises
    ------
    DestinationError
        If the write fails, or the target's file is open elsewhere. That file is then as it was.
    """
    group_path, final_name = posixpath.split(target.name)
    with updating(target.file, check) as (file, changes), h5py.File(draft, "r") as draft_file:
        with failures_as_os_errors():
            group = file.require_group(group_path)
            is_replacing = final_name in group
            original = draft_file[name]
        # The old one is deleted last. Otherwise the new one would take its space, and all of the
        # old bytes would have to go into the undo log.
        interim_name = f"volio-{secrets.token_hex(4)}" if is_replacing else final_name
        _copy(original, group, interim_name, changes.check)
        if is_replacing:
            with failures_as_os_errors():
                del group[final_name]
                group.move(interim_name, final_name)


def _copy(item: h5py.HLObject, parent: h5py.Group, name: str, check: Callable[[], None]) -> None:
    """Copy a group or dataset into `parent`, with its attributes."""
    if isinstance(item, h5py.Group):
        with failures_as_os_errors():
            copy = parent.create_group(name)
            children = list(item.items())
        for child_name, child in children:
            _copy(child, copy, child_name, check)
    else:
        copy = _copy_dataset(item, parent, name, check)
    with failures_as_os_errors():
        copy.attrs.update(item.attrs)


def _copy_dataset(
    dataset: h5py.Dataset, parent: h5py.Group, name: str, check: Callable[[], None]
) -> h5py.Dataset:
    """Copy chunk by chunk. Unlike HDF5's own copy, this stops at once on a full disk or Ctrl-C."""
    starts: list[tuple[int, ...]] = []
    with failures_as_os_errors():
        settings = dataset.id.get_create_plist()
        copy = parent.create_dataset(name, dataset.shape, dataset.dtype, dcpl=settings)
        dataset.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset))
    for start in starts:
        with failures_as_os_errors():
            skipped_filters, data = dataset.id.read_direct_chunk(start)
            copy.id.write_direct_chunk(start, data, skipped_filters)
        check()
    return copy
