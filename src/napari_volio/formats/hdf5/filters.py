"""The common HDF5 filters, run on our own threads and with a bound on what they may inflate to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import h5py
import imagecodecs
import numcodecs
import numpy as np

from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.sources.base import Voxels
from napari_volio.formats.codecs import compress, decompress
from napari_volio.limits import MIB
from napari_volio.storage.locations import Location

# The numbers that the HDF Group has registered.
_DEFLATE, _SHUFFLE, _FLETCHER32, _BLOSC, _LZ4, _ZSTD = 1, 2, 3, 32001, 32004, 32015
_CODEC_IDS = {_DEFLATE: "zlib", _BLOSC: "blosc", _ZSTD: "zstd"}
_DECODED_HERE = {_SHUFFLE, _LZ4, *_CODEC_IDS}
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Filters:
    """A dataset's filters, in the order in which they are applied on writing."""

    codes: tuple[int, ...]
    deflate_level: int
    chunks: Shape
    dtype: np.dtype[Any]
    is_plain_type: bool  # false where only HDF5 can convert, as for 12 bits in 16

    @classmethod
    def of(cls, dataset: h5py.Dataset) -> Filters:
        settings = dataset.id.get_create_plist()
        stated = [settings.get_filter(at) for at in range(settings.get_nfilters())]
        levels = [values[0] for code, _, values, _ in stated if code == _DEFLATE and values]
        is_plain = dataset.dtype.kind in "biuf" and dataset.id.get_type().equal(
            h5py.h5t.py_create(dataset.dtype, logical=True)
        )
        codes = tuple(code for code, *_ in stated)
        return cls(codes, next(iter(levels), 5), dataset.chunks or (), dataset.dtype, is_plain)

    @property
    def can_decode(self) -> bool:
        return self.is_plain_type and set(self.codes) <= _DECODED_HERE

    @property
    def can_encode(self) -> bool:
        return self.is_plain_type and set(self.codes) <= {_SHUFFLE, _DEFLATE}

    @property
    def _chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def decode(self, data: Any, location: Location) -> Voxels:
        """One chunk, in the stored byte order."""
        for code in reversed(self.codes):
            data = self._undo(code, data, self._chunk_bytes, location)
        return np.frombuffer(data, self.dtype).reshape(self.chunks)

    def _undo(self, code: int, data: Any, limit: int, location: Location) -> Any:
        if code == _SHUFFLE:
            planes = np.frombuffer(data, "u1").reshape(self.dtype.itemsize, -1)
            return np.stack(list(planes), axis=1)
        if code == _LZ4:
            return imagecodecs.lz4h5_decode(data, out=limit)
        return decompress({"id": _CODEC_IDS[code]}, data, limit)

    def refuse_oversized(self, data: Any, location: Location) -> None:
        """HDF5 inflates without a limit, so the outermost compressor is tried here first."""
        limit = 2 * self._chunk_bytes + MIB
        for code in reversed(self.codes):
            if code == _FLETCHER32:
                data = data[:-_CHECKSUM_BYTES]
            else:
                if code in (_LZ4, *_CODEC_IDS):
                    self._undo(code, data, limit, location)
                return

    def encode(self, values: Voxels, location: Location) -> Any:
        """One chunk at its full shape."""
        data: Any = np.ascontiguousarray(values, self.dtype).ravel().view("u1")
        for code in self.codes:
            if code == _SHUFFLE:
                data = numcodecs.Shuffle(self.dtype.itemsize).encode(data)
            else:
                data = compress({"id": "zlib", "level": self.deflate_level}, data)
        return data
