"""Opening an HDF5 file for a moment, and finding things in it.

No handle outlives one operation. So we never block a writer, never keep a replaced file alive,
and never clash with the user's own h5py handle on the same file.
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers Blosc, zstd, LZ4 and other filters)
import numpy as np
from h5py._objects import phil as h5py_lock

from napari_volio import limits
from napari_volio.errors import CorruptDataError, DestinationError, PathNotFoundError
from napari_volio.folders import lock

_ATTRIBUTE_VALUES = 2**20


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    with h5py_lock:
        try:
            try:
                file = h5py.File(path, "r", locking=False)
            except OSError as error:
                if "locking" not in str(error):
                    raise
                file = h5py.File(path, "r")  # this process has it open already, with locks
        except FileNotFoundError as error:
            raise PathNotFoundError(f"{path} is no longer there") from error
        except OSError as error:
            raise CorruptDataError(f"{path} cannot be opened as HDF5: {error}") from error
        with file:
            yield file


@contextmanager
def updating(path: Path, mode: str = "r+") -> Iterator[h5py.File]:
    with lock("container", os.path.realpath(path)), h5py_lock:
        try:
            with h5py.File(path, mode) as file:
                yield file
        except BlockingIOError as error:
            raise DestinationError(f"{path} is open in another program; close it") from error
        except RuntimeError as error:  # how h5py reports a failed flush
            raise DestinationError(f"{path} could not be written: {error}") from error


def resolve_links(file: h5py.File, name: str, depth: int = 0) -> Path:
    """Where `name` really is: the real file, continued by a path without links."""
    done, names = "/", [part for part in name.split("/") if part]
    for position, part in enumerate(names):
        link = file.get(posixpath.join(done, part), getlink=True)
        rest = "/".join(names[position + 1 :])
        if isinstance(link, h5py.SoftLink) and depth < limits.NESTING:
            return resolve_links(file, posixpath.join(done, link.path, rest), depth + 1)
        if isinstance(link, h5py.ExternalLink):
            other: Path = Path(file.filename).parent / link.filename
            return Path(other.resolve(), link.path.strip("/"), rest)
        done = posixpath.join(done, part)
    return Path(file.filename).resolve() / done.strip("/")


def read_attributes(item: h5py.HLObject) -> dict[str, Any]:
    """As JSON would give them. Types that h5py cannot read say nothing about a volume."""
    attrs = {}
    for name in item.attrs:
        try:
            value = item.attrs[name]
        except (OSError, TypeError):
            continue
        if np.size(value) <= _ATTRIBUTE_VALUES:
            attrs[name] = _plain(value)
    return attrs


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == "S1":  # Imaris spells out its strings
        value = value.tobytes()
    if isinstance(value, bytes):
        try:
            return value.decode().rstrip("\0")
        except UnicodeDecodeError:  # Imaris on Windows, for µ
            return value.decode("latin-1").rstrip("\0")
    if isinstance(value, np.ndarray):
        return [_plain(item) for item in value] if value.ndim else _plain(value[()])
    if isinstance(value, np.floating):
        return float(str(value))  # so that a float32 0.235 stays 0.235
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str) else None
