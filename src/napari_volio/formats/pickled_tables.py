"""The pose and signature tables that come with image archives, read without running their code.

A pickle names the functions that rebuild its objects, and so can call any. We admit only the few
that plain containers and numpy arrays need. Even for numpy's we put stand-ins of our own, because
numpy's `__setstate__` trusts what the pickle gives it.
"""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from napari_volio import limits
from napari_volio.errors import (
    FormatError,
    LimitError,
    MetadataError,
    PathNotFoundError,
    decoding,
    reading_from,
    reading_metadata,
)
from napari_volio.storage.files import open_file
from napari_volio.storage.locations import absolute

_DAMAGED = "The table is damaged"
_ADMITTED_KINDS = "biufcSUO"  # numpy's letters for numbers, text, and arrays of other objects


def read_pose(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a pickled table of the keypoints that were found in images.

    Pickles from Python 2 work too. Only plain containers and numpy arrays are admitted, so a
    table cannot run code.

    Parameters
    ----------
    path
        A pickle of a dict that has the columns below.

    Returns
    -------
    dict
        "paths" is a list of the images' names. For each image, "keypoints" has rows of x, y, and
        "scores" has their scores. Any other entries of the table are kept.

    Raises
    ------
    PathNotFoundError
        If there is no such file.
    FormatError
        If the pickle holds no dict.
    MetadataError
        If it is damaged or holds more than plain data, or if a column is missing or malformed.
    LimitError
        If the file is over 4 GiB.

    Examples
    --------
    >>> import pickle
    >>> import numpy as np
    >>> from napari_volio import read_pose
    >>> table = {"paths": ["fly.png"], "keypoints": [np.array([[4.0, 2.5]])], "scores": [[0.9]]}
    >>> with open("pose.pkl", "wb") as file:
    ...     pickle.dump(table, file)
    >>> pose = read_pose("pose.pkl")
    >>> pose["paths"], pose["keypoints"][0].tolist()
    (['fly.png'], [[4.0, 2.5]])
    """
    file = absolute(path)
    with reading_from(file):
        table = _read_table(file, ("paths", "keypoints", "scores"))
        for keypoints in _entries_of(table["keypoints"]):
            _check_keypoints(keypoints)
    return table


def read_signatures(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a pickled table that has a signature for each of some images.

    Pickles from Python 2 work too. Only plain containers and numpy arrays are admitted, so a
    table cannot run code.

    Parameters
    ----------
    path
        A pickle of a dict that has the columns below.

    Returns
    -------
    dict
        "paths" is a list of the images' names, and "signatures" has one entry for each image. Any
        other entries of the table are kept.

    Raises
    ------
    PathNotFoundError, FormatError, MetadataError, LimitError
        As for `read_pose`.

    Examples
    --------
    >>> import pickle
    >>> import numpy as np
    >>> from napari_volio import read_signatures
    >>> with open("signatures.pkl", "wb") as file:
    ...     pickle.dump({"paths": ["a.png", "b.png"], "signatures": np.zeros((2, 8))}, file)
    >>> read_signatures("signatures.pkl")["signatures"].shape
    (2, 8)
    """
    file = absolute(path)
    with reading_from(file):
        return _read_table(file, ("paths", "signatures"))


def _check_keypoints(keypoints: Any) -> None:
    with decoding("The keypoints of an image are not rows of x, y", raises=MetadataError):
        points = np.asarray(keypoints)
    if points.size and (points.ndim != 2 or points.shape[1] < 2):
        raise MetadataError(f"The keypoints of an image are {points.shape}, not rows of x, y")


def _read_table(path: Path, columns: tuple[str, ...]) -> dict[str, Any]:
    stored = _unpickle(path)
    if not isinstance(stored, dict):
        raise FormatError(f"The file holds no table of {', '.join(columns)}")
    try:
        built = _with_real_arrays(stored, {})
    except RecursionError as error:
        raise MetadataError("The table holds itself, or is nested too deeply") from error
    table = {_text(key): value for key, value in built.items()}
    lengths = {column: _length_of(table, column) for column in columns}
    if len(set(lengths.values())) > 1:
        raise MetadataError(f"The columns differ in length ({lengths})")
    table["paths"] = [_text(name) for name in _entries_of(table["paths"])]
    return table


def _length_of(table: dict[str, Any], column: str) -> int:
    if column not in table:
        raise MetadataError(f"The column {column!r} is missing")
    with decoding(f"The column {column!r} is not a list", raises=MetadataError):
        return len(table[column])


def _entries_of(column: Any) -> list[Any]:
    with decoding(_DAMAGED, raises=MetadataError):  # numpy decodes an array's text only here
        return list(column)


def _text(value: Any) -> str:
    with decoding("A name in the table is not text", raises=MetadataError):
        return os.fsdecode(value) if isinstance(value, bytes) else str(value)


def _unpickle(path: Path) -> Any:
    """Load a pickle, with stand-ins where it has numpy arrays."""
    if not path.is_file():
        raise PathNotFoundError("The table does not exist")
    if path.stat().st_size > limits.TABLE_BYTES:
        raise LimitError("The table is over the limit of 4 GiB")
    with reading_metadata(path):
        file = io.BufferedReader(open_file(path))
    # Python 2 keeps the bytes of an array in a string, and latin-1 leaves each byte as it is.
    unpickler = _PlainUnpickler(file, encoding="latin1")
    try:
        with file, decoding(_DAMAGED, raises=MetadataError):
            return unpickler.load()
    except MemoryError as error:  # a damaged length may claim any size
        raise MetadataError("The table is damaged, or too large for the memory") from error


class _Dtype:
    """Stands in for `numpy.dtype`. Of the pickled state, it takes only the byte order."""

    def __init__(self, code: str, *_flags: Any):
        self.dtype = np.dtype(_text(code))
        if self.dtype.kind not in _ADMITTED_KINDS:
            raise MetadataError(f"Arrays of {self.dtype} are not admitted in a table")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _version, byte_order, *_ = state
        self.dtype = self.dtype.newbyteorder(_text(byte_order))  # type: ignore[arg-type]


class _Array:
    """Stands in for `numpy.ndarray`. A pickle first makes an empty array, and then fills it."""

    is_filled = False

    def __init__(self, *_arguments: Any):
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        # All but the oldest pickles have a version number before these four.
        self.shape, self.dtype, is_fortran, self.data = state[-4:]
        self.order = "F" if is_fortran else "C"
        self.is_filled = True


def _from_buffer(data: Any, dtype: Any, shape: Any = (), order: Any = "C") -> Any:
    """Make an array from its bytes, or a numpy scalar if it has no axes."""
    if not isinstance(dtype, _Dtype):
        raise MetadataError(f"{_DAMAGED} (an array has no type)")
    with decoding(_DAMAGED, raises=MetadataError):
        if isinstance(data, str):
            data = data.encode("latin-1")
        return np.frombuffer(data, dtype.dtype).reshape(shape, order=order).copy()[()]


# What a pickle may call, by package and name. numpy's modules differ between its versions.
_ADMITTED: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy", "_reconstruct"): _Array,
    ("numpy", "_frombuffer"): _from_buffer,
    ("numpy", "scalar"): lambda dtype, data: _from_buffer(data, dtype),
    # Protocols 0 to 2 have no type for bytes, and spell them with these two.
    ("_codecs", "encode"): lambda text, _encoding: text.encode("latin-1"),
    ("builtins", "bytes"): lambda: b"",
    ("builtins", "set"): set,
    ("builtins", "frozenset"): frozenset,
    ("collections", "OrderedDict"): dict,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package == "__builtin__":  # as Python 2 calls it
            package = "builtins"
        if (package, name) not in _ADMITTED:
            wanted = f"{module}.{name}"
            raise MetadataError(f"The table needs {wanted!r:.80}, but only plain data is admitted")
        return _ADMITTED[package, name]


def _with_real_arrays(value: Any, done: dict[int, Any]) -> Any:
    """Copy `value` with real arrays for the stand-ins. `done` lets a shared part be built once."""
    if id(value) in done:
        return done[id(value)]
    result: Any
    if isinstance(value, _Array):
        result = _real_array(value, done)
    elif isinstance(value, dict):
        result = {key: _with_real_arrays(item, done) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        result = type(value)(_with_real_arrays(item, done) for item in value)
    else:
        return value
    done[id(value)] = result
    return result


def _real_array(array: _Array, done: dict[int, Any]) -> Any:
    if not array.is_filled:
        raise MetadataError(f"{_DAMAGED} (an array has no content)")
    if not isinstance(array.data, list):
        return _from_buffer(array.data, array.dtype, array.shape, array.order)
    # An array of objects is pickled as a flat list of them.
    items = [_with_real_arrays(item, done) for item in array.data]
    with decoding(_DAMAGED, raises=MetadataError):
        return np.fromiter(items, object, len(items)).reshape(array.shape)
