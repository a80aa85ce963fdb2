"""A tar of images: any one member without unpacking the rest, and all of them as a stack.

A tar has no directory. Each member is a header of 512 bytes followed by its content, so finding
one means walking through all that come before it. We do that once, and keep the result as an index
in the cache folder.
"""

from __future__ import annotations

import io
import json
import os
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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
    MetadataError,
    PathNotFoundError,
    decoding,
    reading_from,
    reading_metadata,
    warn,
)
from napari_volio.formats.tar_images import IMAGE_SUFFIXES, decode_image, measure_image
from napari_volio.storage import files
from napari_volio.storage.locations import Location, absolute
from napari_volio.storage.paths import cache_folder, digest
from napari_volio.storage.watching import Watch, stamp

_INDEX_VERSION = 2
_BROKEN = "The archive is truncated, damaged or not a plain tar"
_RGB_SAMPLES = 3
_RGBA_SAMPLES = 4


class _Member(NamedTuple):
    """One image of the archive. The index stores these fields, in this order."""

    name: str
    offset: int  # where its content starts in the archive
    size: int
    header_crc: int  # shows whether the member is still at that offset
    shape: list[int]  # planes, rows, columns and samples; empty if the image is damaged
    dtype: str


class TarArchive:
    """The TIFF, PNG and JPEG images in an uncompressed tar, read without unpacking it.

    `archive[3]` and `archive["day1/fly_007.png"]` each give one image at its own size, as a numpy
    array of rows and columns. An axis of planes comes before these if the image has several, and
    an axis of colours after them. Images are numbered in the natural order of their names, in
    which `9.png` comes before `10.png`. `len(archive)` counts them. To get all of them as one
    padded stack, use `open_ds`.

    The first opening reads every member's header, and keeps an index in the cache folder. Each
    read checks the index against the member's header, and a stale index is made again.

    Parameters
    ----------
    path
        The tar file. Hidden files in it, and files of other kinds, are passed over. A damaged
        image gives a warning when the index is made, and an error when it is read.

    Attributes
    ----------
    path
        The tar file's absolute path.

    Raises
    ------
    PathNotFoundError
        If there is no such file.
    CorruptDataError
        If it is no uncompressed tar, or breaks off before its end mark.
    FormatError
        If it holds no image.

    Examples
    --------
    >>> import tarfile
    >>> import numpy as np
    >>> from napari_volio import Array, Roi, TarArchive, export_roi
    >>> image = Array(np.ones((4, 6), "uint8"), Roi((0, 0), (4, 6)), (1, 1))
    >>> _ = export_roi(image, None, "fly.tif", "fly")
    >>> with tarfile.open("flies.tar", "w") as file:
    ...     file.add("fly.tif", "day1/fly_10.tif")
    ...     file.add("fly.tif", "day1/fly_9.tif")
    >>> archive = TarArchive("flies.tar")
    >>> archive.names
    ('day1/fly_9.tif', 'day1/fly_10.tif')
    >>> archive[0].shape, archive["day1/fly_10.tif"].shape
    ((4, 6), (4, 6))
    """

    def __init__(self, path: str | os.PathLike[str]):
        self.path = absolute(path).resolve()
        with self._reading():
            self._adopt(self._cached_members() or self._scan())

    @property
    def names(self) -> tuple[str, ...]:
        """The paths of the images within the archive, in natural order."""
        return tuple(member.name for member in self._members)

    def __len__(self) -> int:
        """Count the images."""
        return len(self._members)

    def __getitem__(self, key: int | str) -> Voxels:
        """Read an image by its number or name, without axes for a single plane or colour."""
        image = self.read(key if isinstance(key, str) else self._members[key].name)
        planes, _, _, samples = image.shape
        if samples == 1:
            image = image[..., 0]
        if planes == 1:
            image = image[0]
        return image

    def read(self, name: str) -> Voxels:
        """Read an image with all four axes, even those of length 1.

        Parameters
        ----------
        name
            One of `names`. A leading "./" makes no difference.

        Returns
        -------
        numpy.ndarray
            Its axes are planes, rows, columns and colours.

        Raises
        ------
        DatasetNotFoundError
            If the archive has no image of that name.
        MetadataError
            If the image is damaged.
        """
        with self._reading():
            data = self._stored_bytes(name)
            if data is None and self._may_have_moved(name):
                self._adopt(self._scan())
                data = self._stored_bytes(name)
        if data is None:
            raise DatasetNotFoundError(f"The archive has no image called {name!r}", self.path)
        with reading_from(self.path, f"the member {name!r}"):
            return decode_image(name, data)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Turn the errors of the disk into ours."""
        with reading_metadata(self.path):
            try:
                yield
            except FileNotFoundError as error:
                raise PathNotFoundError("The archive does not exist", self.path) from error

    def _open(self) -> IO[bytes]:
        return io.BufferedReader(files.open_file(self.path))

    def _adopt(self, members: list[_Member]) -> None:
        self._members = members
        self._by_name = {member.name.removeprefix("./"): member for member in members}

    def _stored_bytes(self, name: str) -> bytes | None:
        """Read a member's content. It is None if the index lacks it, or is wrong about it."""
        member = self._by_name.get(name.removeprefix("./"))
        if member is None:
            return None
        with self._open() as file:
            if _header_crc(file, member.offset) != member.header_crc:
                return None
            data = file.read(member.size)  # the content follows the header that was just read
        return data if len(data) == member.size else None

    def _may_have_moved(self, name: str) -> bool:
        """Tell whether a new index could find a member that this one did not lead to."""
        return name.removeprefix("./") in self._by_name or self._stamp() != self._indexed_stamp

    @property
    def _index_path(self) -> Path:
        return cache_folder("tar-indices") / f"{digest(self.path)}.json"

    def _stamp(self) -> list[int]:
        """Say which version of the archive is on the disk, in the form that the index stores."""
        status = self.path.stat()
        return [_INDEX_VERSION, status.st_size, status.st_mtime_ns, status.st_ino]

    def _cached_members(self) -> list[_Member] | None:
        self._indexed_stamp = self._stamp()
        return _read_index(self._index_path, self._indexed_stamp)

    def _scan(self) -> list[_Member]:
        """Walk through the whole archive, and store a new index of it."""
        self._indexed_stamp = self._stamp()
        with self._open() as file:
            # Of two members with one name the later counts, as it would on unpacking.
            by_name = {member.name: member for member in _images_in(file, self.path)}
        members = [by_name[name] for name in natsorted(by_name)]
        if not any(member.shape for member in members):
            raise FormatError("The archive holds no TIFF, PNG or JPEG image", self.path)
        _write_index(self._index_path, self._indexed_stamp, members)
        return members


def _read_index(path: Path, archive_stamp: list[int]) -> list[_Member] | None:
    """Load an index. It is None if it is missing, damaged, or of another version of the archive."""
    try:
        content = files.read_range(path)
    except OSError:
        return None
    try:
        indexed_stamp, rows = json.loads(content)
    except (ValueError, TypeError):
        return None
    if indexed_stamp != archive_stamp or not isinstance(rows, list):
        return None
    members = []
    for row in rows:
        match row:
            case [str(), int(), int(), int(), [] | [int(), int(), int(), int()], str()]:
                members.append(_Member(*row))
            case _:
                return None
    return members


def _write_index(path: Path, archive_stamp: list[int], members: list[_Member]) -> None:
    with suppress(OSError):  # without a cache folder we only lose time
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(path, json.dumps([archive_stamp, members]).encode())


def _images_in(file: IO[bytes], path: Path) -> Iterator[_Member]:
    """Yield the images of an archive, in the order in which they are stored."""
    with decoding(_BROKEN, path):
        archive = tarfile.TarFile(fileobj=file)
    with archive:
        while True:
            with decoding(_BROKEN, path):
                info = archive.next()
            if info is None:
                break
            if _is_image(info):
                header_crc = _header_crc(file, info.offset_data)
                shape, dtype = _measure_or_warn(archive, info, path)
                yield _Member(info.name, info.offset_data, info.size, header_crc, shape, dtype)
        _require_end_mark(file, archive.offset, path)


def _is_image(info: tarfile.TarInfo) -> bool:
    is_hidden = info.name.rpartition("/")[2].startswith(".")
    return info.isreg() and info.name.lower().endswith(IMAGE_SUFFIXES) and not is_hidden


def _measure_or_warn(
    archive: tarfile.TarFile, info: tarfile.TarInfo, path: Path
) -> tuple[list[int], str]:
    """Find an image's shape and type. A damaged one keeps its place, and has neither."""
    content = archive.extractfile(info)
    assert content is not None, "a regular file has content"
    try:
        with reading_from(path, f"the member {info.name!r}"):
            return measure_image(info.name, content)
    except MetadataError as error:
        warn(error.cause, error.location)
        return [], ""


def _require_end_mark(file: IO[bytes], offset: int, path: Path) -> None:
    """Check for the zeros that end a tar. tarfile takes a damaged header or a cut for the end."""
    file.seek(offset)
    rest = file.read(2 * tarfile.BLOCKSIZE)
    if len(rest) < tarfile.BLOCKSIZE or any(rest):
        raise CorruptDataError(f"{_BROKEN} (its members break off at byte {offset})", path)


def _header_crc(file: IO[bytes], content_offset: int) -> int:
    file.seek(content_offset - tarfile.BLOCKSIZE)
    return zlib.crc32(file.read(tarfile.BLOCKSIZE))


class _TarStack(Stored):
    """All images, padded to the largest. The axes are members, planes, rows, columns and samples.

    Each member is one chunk.
    """

    def __init__(self, path: Path):
        # The file is stamped before it is read, so that a change in between is noticed later.
        written = stamp(path)
        self.edition = written
        self.archive = TarArchive(path)
        self.names = self.archive.names
        readable = [member for member in self.archive._members if member.shape]
        shapes = [member.shape for member in readable]
        largest = [max(sizes) for sizes in zip(*shapes, strict=True)]
        super().__init__(
            Location.of(self.archive.path),
            shape=(len(self.names), *largest),
            dtype=np.result_type(*{member.dtype for member in readable}),
            chunks=(1, *largest),
            fill_value=0,
            disk_paths=[self.archive.path],
            watch=Watch.of_stamp(path, written),
        )
        self.why_read_only = "A tar archive cannot be written"

    @property
    def layout(self) -> object:
        return self.names, self.shape, self.dtype

    def reopen(self) -> Stored:
        return _TarStack(self.archive.path)

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels]:
        for member, *_ in indices:
            image = self._with_the_stacks_colours(self.archive.read(self.names[member]))
            chunk = image[np.newaxis].astype(self.dtype, copy=False)
            if any(size > limit for size, limit in zip(chunk.shape, self.chunks, strict=True)):
                raise CorruptDataError("The image is damaged (it is larger than its header says)")
            yield self.padded(chunk)

    def _with_the_stacks_colours(self, image: Voxels) -> Voxels:
        """Make a grey image RGB, and an RGB image opaque RGBA, where other members need that."""
        samples = self.shape[-1]
        if image.shape[-1] == 1 and samples >= _RGB_SAMPLES:
            image = image.repeat(_RGB_SAMPLES, axis=-1)
        if image.shape[-1] == _RGB_SAMPLES and samples == _RGBA_SAMPLES:
            opaque = np.iinfo(self.dtype).max if self.dtype.kind in "iu" else 1
            image = np.insert(image.astype(self.dtype), _RGB_SAMPLES, opaque, axis=-1)
        return image


def open_file(location: Location) -> Node:
    """Open a tar of images as one stack.

    Parameters
    ----------
    location
        A local file.

    Returns
    -------
    Node
        An array. Its members lie along z, or along t if they are stacks themselves.

    Raises
    ------
    CorruptDataError, FormatError
        As for `TarArchive`.
    """
    stack = _TarStack(location.path)
    _, planes, _, _, samples = stack.shape
    axes: tuple[str, ...]
    if planes > 1:
        stored_axes = ("t", "z", "y", "x", "s")
        axes = ("t", "z", "y", "x")
    else:
        stored_axes = ("z", "plane", "y", "x", "s")
        axes = ("z", "y", "x")
    if samples > 1:
        axes = (*axes, "s")
    header = Header(axes=axes, members=stack.names, is_rgb=samples in (_RGB_SAMPLES, _RGBA_SAMPLES))
    return Node(location, header=header, open_source=partial(with_axes, stack, stored_axes, axes))
