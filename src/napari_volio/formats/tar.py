"""A tar of images: random access to its members without unpacking, and all of them as a stack."""

from __future__ import annotations

import contextlib
import io
import json
import os
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from natsort import natsorted

from napari_volio.arrays.boxes import Index
from napari_volio.arrays.headers import Header
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.stored import Stored
from napari_volio.arrays.sources.views import with_axes
from napari_volio.errors import (
    CorruptDataError,
    DatasetNotFoundError,
    FormatError,
    VolioError,
    parsing,
    warn,
)
from napari_volio.storage.files import write_atomically
from napari_volio.storage.locations import Location
from napari_volio.storage.paths import cache_folder, digest
from napari_volio.storage.watching import Watch, stamp

_TIFF_SUFFIXES = (".tif", ".tiff")
_SUFFIXES = (*_TIFF_SUFFIXES, ".png", ".jpg", ".jpeg")
_INDEX_VERSION = 2
# Pillow's modes as (samples, dtype). Any other is converted to RGB.
_MODES = {"1": (1, "u1"), "L": (1, "u1"), "I;16": (1, "u2"), "I": (1, "i4"), "RGBA": (4, "u1")}


class Member(NamedTuple):
    name: str
    offset: int
    size: int
    header_crc: int
    shape: list[int]  # planes, rows, columns, samples; empty if the image is damaged
    dtype: str


class TarArchive:
    """The TIFF, PNG and JPEG members of a tar in natural order, by index or by name."""

    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).resolve()
        with parsing(str(self.path), "the archive"):
            self._adopt(self._cached_members() or self._scan())

    def _adopt(self, members: list[Member]) -> None:
        self.members = members
        self._by_name = {member.name.removeprefix("./"): member for member in members}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(member.name for member in self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, key: int | str) -> Voxels:
        """The image at its own size: (rows, columns), with planes and samples if it has several."""
        image = self.read(key if isinstance(key, str) else self.members[key].name)
        return image.squeeze(tuple(axis for axis in (0, 3) if image.shape[axis] == 1))

    def read(self, name: str) -> Voxels:
        """As (planes, rows, columns, samples)."""
        with parsing(str(self.path), f"the member {name!r}"):
            data = self._bytes(name)
            if data is None:
                self._adopt(self._scan())
                data = self._bytes(name)
            if data is None:
                raise DatasetNotFoundError(f"{self.path} has no image called {name!r}")
            return _decode(name, data)

    def _bytes(self, name: str) -> bytes | None:
        """None if the index does not match the archive."""
        member = self._by_name.get(name.removeprefix("./"))
        if member is None:
            if self._stamp() == self._indexed:
                raise DatasetNotFoundError(f"{self.path} has no image called {name!r}")
            return None
        with self.path.open("rb") as file:
            if _header_crc(file, member.offset) != member.header_crc:
                return None
            data = file.read(member.size)
        return data if len(data) == member.size else None

    @property
    def _index_path(self) -> Path:
        return cache_folder("tar-indices") / f"{digest(self.path)}.json"

    def _stamp(self) -> list[int]:
        status = self.path.stat()
        return [_INDEX_VERSION, status.st_size, status.st_mtime_ns, status.st_ino]

    def _cached_members(self) -> list[Member] | None:
        self._indexed = self._stamp()
        try:
            stamp, rows = json.loads(self._index_path.read_bytes())
            return [Member(*row) for row in rows] if stamp == self._indexed else None
        except (OSError, ValueError, TypeError):
            return None

    def _scan(self) -> list[Member]:
        self._indexed, members = self._stamp(), {}
        try:
            with self.path.open("rb") as file, tarfile.open(self.path, "r:") as archive:
                for info in archive:
                    hidden = info.name.rpartition("/")[2].startswith(".")
                    if info.isreg() and info.name.lower().endswith(_SUFFIXES) and not hidden:
                        crc = _header_crc(file, info.offset_data)
                        layout = self._layout(info.name, archive.extractfile(info))
                        members[info.name] = Member(
                            info.name, info.offset_data, info.size, crc, *layout
                        )
                _require_end_mark(file, archive.offset)
        except tarfile.TarError as error:
            raise CorruptDataError(
                f"{self.path} is truncated, damaged or not a plain tar: {error}"
            ) from error
        if not any(member.shape for member in members.values()):
            raise FormatError(f"{self.path} holds no TIFF, PNG or JPEG image")
        ordered = [members[name] for name in natsorted(members)]
        with contextlib.suppress(OSError):  # without a cache folder we only lose time
            self._index_path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._index_path, json.dumps([self._indexed, ordered]).encode())
        return ordered

    def _layout(self, name: str, file: IO[bytes] | None) -> tuple[list[int], str]:
        import tifffile
        from PIL import Image

        try:
            with parsing(str(self.path), f"the member {name!r}"):
                if name.lower().endswith(_TIFF_SUFFIXES):
                    with tifffile.TiffFile(file, name=name) as tiff:  # type: ignore[arg-type]
                        series = tiff.series[0]
                        stand_in = np.broadcast_to(0, series.shape)
                        return list(_as_planes(stand_in, series.axes).shape), series.dtype.name
                with Image.open(file, formats=("PNG", "JPEG")) as image:  # type: ignore[arg-type]
                    samples, dtype = _MODES.get(image.mode, (3, "u1"))
                    return [1, image.height, image.width, samples], dtype
        except VolioError as error:
            warn(str(error))
            return [], ""


def _require_end_mark(file: IO[bytes], offset: int) -> None:
    """tarfile takes a damaged header, or a cut, for the end. The real end is blocks of zeros."""
    file.seek(offset)
    rest = file.read(2 * tarfile.BLOCKSIZE)
    if len(rest) < tarfile.BLOCKSIZE or any(rest):
        raise tarfile.ReadError(f"its members break off at byte {offset}")


def _header_crc(file: IO[bytes], offset: int) -> int:
    file.seek(offset - tarfile.BLOCKSIZE)
    return zlib.crc32(file.read(tarfile.BLOCKSIZE))


def _as_planes(image: Voxels, axes: str) -> Voxels:
    image = np.moveaxis(image, axes.index("S"), -1) if "S" in axes else image[..., None]
    return image.reshape(-1, *image.shape[-3:])


def _decode(name: str, data: bytes) -> Voxels:
    import tifffile
    from PIL import Image

    if name.lower().endswith(_TIFF_SUFFIXES):
        with tifffile.TiffFile(io.BytesIO(data)) as tiff:
            return _as_planes(tiff.series[0].asarray(maxworkers=1), tiff.series[0].axes)
    with Image.open(io.BytesIO(data), formats=("PNG", "JPEG")) as image:
        pixels = np.asarray(image if image.mode in _MODES else image.convert("RGB"))
    pixels = pixels.astype(_MODES.get(image.mode, (3, "u1"))[1], copy=False)
    return _as_planes(pixels, "YXS"[: pixels.ndim])


class TarStack(Stored):
    """(member, planes, rows, columns, samples)."""

    def __init__(self, path: Path):
        self.edition = written = stamp(path)
        watch = Watch.of_stamp(path, written)
        self.archive = archive = TarArchive(path)
        self.names = archive.names
        readable = [member for member in archive.members if member.shape]
        largest = np.max([member.shape for member in readable], axis=0).tolist()
        dtype = np.result_type(*{member.dtype for member in readable})
        shape, chunks = (len(archive), *largest), (1, *largest)
        super().__init__(Location.of(archive.path), shape, dtype, chunks, 0, [archive.path], watch)
        self.why_read_only = f"{archive.path} is a tar archive, which cannot be written"

    @property
    def layout(self) -> object:
        return self.names, self.shape, self.dtype

    def reopen(self) -> Stored:
        return TarStack(self.archive.path)

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels]:
        samples = self.shape[-1]
        for index in indices:
            image = self.archive.read(self.names[index[0]])
            if image.shape[-1] == 1 and samples >= 3:
                image = image.repeat(3, axis=-1)
            if image.shape[-1] == 3 and samples == 4:
                opaque = np.iinfo(self.dtype).max if self.dtype.kind in "iu" else 1
                image = np.insert(image.astype(self.dtype), 3, opaque, axis=-1)
            yield self.padded(image[None].astype(self.dtype, copy=False))


def open_file(location: Location) -> Node:
    stack = TarStack(location.path)
    _, planes, _, _, samples = stack.shape
    stored = ("t", "z", "y", "x", "s") if planes > 1 else ("z", "plane", "y", "x", "s")
    axes = tuple(axis for axis in stored if axis != "plane" and (axis != "s" or samples > 1))
    header = Header(axes=axes, members=stack.names, is_rgb=samples in (3, 4))
    return Node(location, header=header, open_source=partial(with_axes, stack, stored, axes))
