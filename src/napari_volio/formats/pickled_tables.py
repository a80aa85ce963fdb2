"""The pose and signature tables that come with image archives, read without running their code."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from napari_volio import limits
from napari_volio.errors import FormatError, LimitError, MetadataError, PathNotFoundError, parsing


def read_pose(path: str | os.PathLike[str]) -> dict[str, Any]:
    """`paths`, and for each image its `keypoints` (rows of x, y) and `scores`."""
    table = _read_table(Path(path), ("paths", "keypoints", "scores"))
    with parsing(str(path), "the keypoints"):
        for points in map(np.asarray, table["keypoints"]):
            if points.size and (points.ndim != 2 or points.shape[1] < 2):
                raise ValueError(f"expected rows of x, y, but found the shape {points.shape}")
    return table


def read_signatures(path: str | os.PathLike[str]) -> dict[str, Any]:
    """`paths`, and for each image its entry of `signatures`."""
    return _read_table(Path(path), ("paths", "signatures"))


def _read_table(path: Path, columns: tuple[str, ...]) -> dict[str, Any]:
    if not path.is_file():
        raise PathNotFoundError(f"{path} does not exist")
    if path.stat().st_size > limits.TABLE_BYTES:
        raise LimitError(f"{path} is over the limit of 4 GiB for a table")
    with parsing(str(path), "the table"), path.open("rb") as file:
        # latin-1 is how Python 2's strings keep the bytes of an array.
        stored = _PlainUnpickler(file, encoding="latin1").load()
        if not isinstance(stored, dict):
            raise FormatError(f"{path} holds no table of {', '.join(columns)}")
        table = {_text(key): value for key, value in _built(stored, {}).items()}
        table["paths"] = [_text(name) for name in table["paths"]]
        lengths = {column: len(table[column]) for column in columns}
    if len(set(lengths.values())) > 1:
        raise MetadataError(f"{path}: the columns differ in length: {lengths}")
    return table


def _text(value: Any) -> str:
    return os.fsdecode(value) if isinstance(value, bytes) else str(value)


class _Dtype:
    """Stand-ins take the pickle's state, because numpy's own `__setstate__` trusts it blindly."""

    def __init__(self, code: str, *_flags: Any):
        self.dtype = np.dtype(_text(code))
        if self.dtype.kind not in "biufcSUO":
            raise pickle.UnpicklingError(f"arrays of {self.dtype} are not admitted")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))  # type: ignore[arg-type]


class _Array:
    state: tuple[Any, ...]

    def __init__(self, *_arguments: Any):
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state[-4:]


def _from_buffer(data: Any, dtype: _Dtype, shape: Any = (), order: Any = "C") -> Any:
    data = data.encode("latin-1") if isinstance(data, str) else data
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order).copy()[()]


def _built(value: Any, done: dict[int, Any]) -> Any:
    """`value` with real arrays for the stand-ins. Shared parts are built once."""
    if id(value) in done:
        return done[id(value)]
    result: Any
    if isinstance(value, _Array):
        shape, dtype, fortran, data = value.state
        if isinstance(data, list):
            items = (_built(item, done) for item in data)
            result = np.fromiter(items, object, len(data)).reshape(shape)
        else:
            result = _from_buffer(data, dtype, shape, "F" if fortran else "C")
    elif isinstance(value, dict):
        result = {key: _built(item, done) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        result = type(value)(_built(item, done) for item in value)
    else:
        return value
    done[id(value)] = result
    return result


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0].replace("__builtin__", "builtins")
        admitted = {
            ("numpy", "dtype"): _Dtype,
            ("numpy", "ndarray"): _Array,
            ("numpy", "_reconstruct"): _Array,
            ("numpy", "_frombuffer"): _from_buffer,
            ("numpy", "scalar"): lambda dtype, data: _from_buffer(data, dtype),
            ("_codecs", "encode"): lambda text, _encoding: text.encode("latin-1"),
            ("builtins", "bytes"): lambda: b"",
            ("builtins", "set"): set,
            ("builtins", "frozenset"): frozenset,
            ("collections", "OrderedDict"): dict,
        }
        if (package, name) not in admitted:
            raise pickle.UnpicklingError(f"it needs {module}.{name}; only plain data is admitted")
        return admitted[package, name]
