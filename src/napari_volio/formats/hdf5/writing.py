"""Making new groups and datasets in an HDF5 file."""

from __future__ import annotations

import json
import posixpath
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin

from napari_volio.arrays.boxes import clip_shape
from napari_volio.errors import OptionError
from napari_volio.formats.hdf5.files import (
    Address,
    updating,
)
from napari_volio.formats.writing import ArraySpec, Codec

FORMAT = "HDF5"


def _set_attributes(item: h5py.HLObject, attrs: dict[str, Any]) -> None:
    for name, value in attrs.items():
        item.attrs[name] = json.dumps(value) if isinstance(value, dict) else value


def _compression(codec: Codec | None) -> Any:
    if codec is None:
        return {}
    if codec["id"] in ("gzip", "zlib"):
        return {"compression": "gzip", "compression_opts": codec.get("level", 5)}
    if codec["id"] == "zstd":
        return hdf5plugin.Zstd(codec.get("level", 3))
    if codec["id"] == "blosc":
        return hdf5plugin.Blosc(codec["cname"], codec["clevel"], abs(codec["shuffle"]))
    raise OptionError(f"HDF5 cannot be written with {codec['id']}; use gzip, zstd or blosc")


def write_group(container: Path, name: str, attrs: dict[str, Any]) -> None:
    container.touch()
    with updating(container) as (file, _):
        _set_attributes(file.require_group(name or "/"), attrs)


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    if spec.shards:
        raise OptionError("shards need Zarr v3, not HDF5")
    options = {"chunks": clip_shape(spec.chunks, spec.shape), **_compression(spec.codec)}
    container.touch()
    with updating(container) as (file, _):
        _set_attributes(file.create_dataset(name, spec.shape, spec.dtype, **options), attrs)


def merge(draft: Path, name: str, target: Address, check: Callable[[], None]) -> None:
    """Copy `name` of our own file `draft` to `target`, in place of what is there.

    It is one transaction, and `check` is called as for `updating`.
    """
    with updating(target.file, check) as (file, changes), h5py.File(draft, "r") as addition:
        folder, leaf = posixpath.split(target.name)
        group = file.require_group(folder)
        # The old one goes last. Else the new one would take its space, and all be logged.
        interim = f"volio-{secrets.token_hex(4)}" if leaf in group else leaf
        _copy(addition[name], group, interim, changes.check)
        if interim != leaf:
            del group[leaf]
            group.move(interim, leaf)


def _copy(item: h5py.HLObject, parent: h5py.Group, name: str, check: Callable[[], None]) -> None:
    """A chunk at a time, unlike HDF5's own copy, so that a full disk or Ctrl-C stops it at once."""
    if isinstance(item, h5py.Group):
        copy = parent.create_group(name)
        for inner, child in item.items():
            _copy(child, copy, inner, check)
    else:
        copy = parent.create_dataset(name, item.shape, item.dtype, dcpl=item.id.get_create_plist())
        starts: list[tuple[int, ...]] = []
        item.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset))
        for start in starts:
            skipped_filters, data = item.id.read_direct_chunk(start)
            copy.id.write_direct_chunk(start, data, skipped_filters)
            check()
    copy.attrs.update(item.attrs)
