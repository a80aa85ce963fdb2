"""The common HDF5 filters, run on our own threads and with a bound on what they may inflate to."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import h5py
import imagecodecs
import numcodecs
import numpy as np

from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.sources.base import Voxels
from napari_volio.errors import CorruptDataError, MetadataError, VolioError, decoding
from napari_volio.formats.codecs import compress, decompress, voxels_from_bytes
from napari_volio.formats.hdf5.files import decoding_structure
from napari_volio.limits import MIB

# The numbers under which the HDF Group has registered these filters.
_DEFLATE = 1
_SHUFFLE = 2
_FLETCHER32 = 3
_BLOSC = 32001
_LZ4 = 32004
_ZSTD = 32015

_CODEC_IDS = {_DEFLATE: "zlib", _BLOSC: "blosc", _ZSTD: "zstd"}
_COMPRESSORS = {_LZ4, *_CODEC_IDS}
_DECODED_HERE = {_SHUFFLE, *_COMPRESSORS}
_ENCODED_HERE = {_SHUFFLE, _DEFLATE}
_CHECKSUM_BYTES = 4
_DEFAULT_DEFLATE_LEVEL = 5


@dataclass(frozen=True)
class Filters:
    """What HDF5 does to each chunk of a dataset on its way into the file.

    Attributes
    ----------
    codes
        The filters' numbers, in the order in which they are applied on writing.
    deflate_level
        How hard the deflate filter compresses, if there is one.
    chunks
        The shape of a chunk. It is empty if the dataset has no chunks.
    dtype
        The voxels' type, in the stored byte order.
    is_plain_type
        Whether the stored bytes are just those of `dtype`. Only HDF5 can convert any other type,
        such as 12 bits within 16.
    """

    codes: tuple[int, ...]
    deflate_level: int
    chunks: Shape
    dtype: np.dtype[Any]
    is_plain_type: bool

    @classmethod
    def of(cls, dataset: h5py.Dataset, raises: type[VolioError] = MetadataError) -> Filters:
        """Read the filters of a dataset.

        Parameters
        ----------
        dataset
            In an open file.
        raises
            The class of the error if they cannot be read.

        Returns
        -------
        Filters
            It holds no object of h5py's.
        """
        with decoding_structure(raises):
            settings = dataset.id.get_create_plist()
            pipeline = [settings.get_filter(number) for number in range(settings.get_nfilters())]
            chunks = dataset.chunks or ()
            dtype = dataset.dtype
            is_plain_type = dtype.kind in "biuf" and dataset.id.get_type().equal(
                h5py.h5t.py_create(dtype, logical=True)
            )
        codes = []
        levels = []
        for code, _flags, options, _name in pipeline:
            codes.append(code)
            if code == _DEFLATE and options:
                levels.append(options[0])
        level = levels[0] if levels else _DEFAULT_DEFLATE_LEVEL
        return cls(tuple(codes), level, chunks, dtype, is_plain_type)

    @property
    def can_decode(self) -> bool:
        """Whether `decode` can take the place of HDF5."""
        return self.is_plain_type and set(self.codes) <= _DECODED_HERE

    @property
    def are_fast(self) -> bool:
        """Whether they are undone about as quickly as memory is copied."""
        return set(self.codes) <= {_BLOSC, _LZ4}

    @property
    def can_encode(self) -> bool:
        """Whether `encode` can take the place of HDF5."""
        return self.is_plain_type and set(self.codes) <= _ENCODED_HERE

    @property
    def _chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def decode(self, data: Any) -> Voxels:
        """Undo all the filters.

        Parameters
        ----------
        data
            The bytes of one chunk, as the file holds them.

        Returns
        -------
        numpy.ndarray
            The chunk at its full shape, in the stored byte order.

        Raises
        ------
        CorruptDataError
            If the bytes cannot be decoded, or give a chunk of another size.
        """
        for code in reversed(self.codes):
            data = self._undo(code, data, self._chunk_bytes)
        return voxels_from_bytes(data, self.dtype, self.chunks)

    def _undo(self, code: int, data: Any, limit: int) -> Any:
        """Undo one filter, whose result may have up to `limit` bytes."""
        if code == _SHUFFLE:
            with decoding("The shuffled bytes are damaged"):
                return numcodecs.Shuffle(self.dtype.itemsize).decode(data)
        if code == _LZ4:
            with decoding("The LZ4 data is damaged"):
                return imagecodecs.lz4h5_decode(data, out=limit)
        return decompress({"id": _CODEC_IDS[code]}, data, limit)

    def without(self, skipped: int) -> Filters:
        """Leave out the filters that one chunk has skipped, as it may if it does not compress.

        Parameters
        ----------
        skipped
            The chunk's filter mask, with a bit for each of `codes`.

        Returns
        -------
        Filters
            Those that were applied to it.
        """
        applied = [code for bit, code in enumerate(self.codes) if not skipped & (1 << bit)]
        return replace(self, codes=tuple(applied))

    def refuse_wrong_size(self, data: Any) -> None:
        """Check a chunk that is left to HDF5.

        HDF5 inflates without a limit, and fills up a chunk that is too short from stray memory.

        Parameters
        ----------
        data
            The bytes of one chunk, as the file holds them.

        Raises
        ------
        CorruptDataError
            If they are too few, inflate to far more than a chunk, or cannot be decompressed.
        """
        is_uncompressed = set(self.codes) <= {_SHUFFLE, _FLETCHER32}
        if is_uncompressed and self.is_plain_type and len(data) < self._chunk_bytes:
            raise CorruptDataError("The uncompressed voxels are damaged or truncated")
        limit = 2 * self._chunk_bytes + MIB  # the filters further in may have added to the size
        for code in reversed(self.codes):
            if code == _FLETCHER32:
                data = data[:-_CHECKSUM_BYTES]
                continue
            if code in _COMPRESSORS:
                self._undo(code, data, limit)
            return

    def encode(self, values: Voxels) -> Any:
        """Apply all the filters.

        Parameters
        ----------
        values
            One chunk at its full shape.

        Returns
        -------
        A buffer with the bytes for the file.
        """
        data: Any = np.ascontiguousarray(values, self.dtype).ravel().view("u1")
        for code in self.codes:
            if code == _SHUFFLE:
                data = numcodecs.Shuffle(self.dtype.itemsize).encode(data)
            else:
                data = compress({"id": "zlib", "level": self.deflate_level}, data)
        return data
