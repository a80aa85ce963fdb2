"""The record by which a built pyramid knows the data that it was made from.

The state of the source's files is a sum of hashes, to which each file adds its *share*. So checking
it takes no memory, and a write of ours updates it from just the files that it touched.

The hashes are a stored format, which docs/stored.md describes. A change in what goes into one would
make every existing pyramid look outdated.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from napari_volio.arrays.array import Array
from napari_volio.arrays.sources.stored import Stored
from napari_volio.errors import MetadataError, reading_from
from napari_volio.formats.container_folders import METADATA_FILES
from napari_volio.storage.documents import parse_json, required
from napari_volio.storage.files import read_range, write_atomically
from napari_volio.storage.locations import Location
from napari_volio.storage.paths import digest, nearest_existing, some_entries
from napari_volio.storage.watching import stamp

FILE_NAME = ".volio-source"
_VERSION = 2
_LONGEST_RECORD = 1024  # in bytes
_HASH_BYTES = 16
_MODULUS = 2 ** (8 * _HASH_BYTES)
_ENTRIES_IN_VERSION_1 = 50_000


@dataclass(frozen=True)
class SourceState:
    """The state of a volume's coarsest stored level, which a pyramid is built from.

    Attributes
    ----------
    layout
        A hash of the level's shape and type and, on a server, of when its metadata was written.
    files
        The sum of a hash of each file's name, size and time. A hash of the name and size of each of
        the pyramid's own chunks is added too, since a lost chunk would otherwise read as zeros.
    """

    layout: str
    files: int

    @classmethod
    def of(cls, level: Array) -> SourceState:
        """Find the state of a level, by looking at every one of its files.

        Parameters
        ----------
        level
            The coarsest stored level.

        Returns
        -------
        SourceState
            Without the share of a pyramid's own chunks.

        Raises
        ------
        OSError
            If a file cannot be looked at.
        """
        total = sum(_source_file_share(name, status) for name, status in _files(level))
        return cls(_layout_of(level), total % _MODULUS)

    def with_pyramid(self, pyramid: Path) -> SourceState:
        """Add the share of a pyramid's own chunks, by looking at every one of them.

        Parameters
        ----------
        pyramid
            The folder of its levels.

        Returns
        -------
        SourceState
            The complete state, as it is recorded.

        Raises
        ------
        OSError
            If a file cannot be looked at.
        """
        total = sum(_pyramid_file_share(name, status) for name, status in _files_in(pyramid))
        return self.exchanging(0, total)

    def exchanging(self, old_share: int, new_share: int) -> SourceState:
        """Account for a write.

        Parameters
        ----------
        old_share, new_share
            What `share_of` or `own_share_of` gave for the written files, before and after.

        Returns
        -------
        SourceState
            The state after the write.
        """
        return replace(self, files=(self.files - old_share + new_share) % _MODULUS)

    def store(self, pyramid: Path) -> None:
        """Record that a pyramid is true for this state.

        Parameters
        ----------
        pyramid
            The folder of its levels.

        Raises
        ------
        OSError
            If the record cannot be written.
        """
        document = {"version": _VERSION, "layout": self.layout, "files": f"{self.files:032x}"}
        write_atomically(pyramid / FILE_NAME, json.dumps(document).encode())


def recorded_state(pyramid: Path, level: Array) -> SourceState | None:
    """Read what a pyramid says that its source was.

    A record of version 1 is checked in full here, which takes a look at every file.

    Parameters
    ----------
    pyramid
        The folder of its levels.
    level
        The coarsest stored level of the source.

    Returns
    -------
    SourceState or None
        None if the record is of a later version, or is known not to describe `level`.

    Raises
    ------
    OSError
        If there is no record, or it cannot be read.
    MetadataError
        If it is malformed.
    """
    path = pyramid / FILE_NAME
    content = read_range(path, slice(0, _LONGEST_RECORD))
    if not content.startswith(b"{"):
        return _from_version_1(pyramid, content, level)
    document = parse_json(content, Location.of(path))
    with reading_from(path, "the record of the pyramid's source"):
        if required(document, "version", int) != _VERSION:
            return None
        layout = required(document, "layout", str)
        files = required(document, "files", str)
        if not re.fullmatch(r"[0-9a-fA-F]+", files):
            raise MetadataError(f"The value of 'files' is {files!r:.80}, not a hexadecimal number")
    if layout != _layout_of(level):
        return None
    return SourceState(layout, int(files, 16))


def share_of(level: Array, files: Iterable[Path]) -> int:
    """Find what some files add to the state of a level.

    Parameters
    ----------
    level
        The coarsest stored level.
    files
        Resolved paths. Those that are missing, or that do not belong to `level`, add nothing.

    Returns
    -------
    int
        Their share, as the files are at this moment.
    """
    holders = set(_holders_of(level))
    total = 0
    for file in set(files):
        name = _name_in_state(file, holders)
        if name is not None and file.exists():
            total += _source_file_share(name, file.stat())
    return total


def own_share_of(pyramid: Path, files: Iterable[Path]) -> int:
    """Find what some of a pyramid's own chunks add to the state.

    Parameters
    ----------
    pyramid
        The folder of its levels.
    files
        Resolved paths in that folder. Those that are missing add nothing.

    Returns
    -------
    int
        Their share, as the files are at this moment.
    """
    folder = pyramid.resolve()
    total = 0
    for file in set(files):
        if file.exists():
            total += _pyramid_file_share(file.relative_to(folder).as_posix(), file.stat())
    return total


def _source_file_share(name: str, status: os.stat_result) -> int:
    return _hash(f"{name} {status.st_size} {status.st_mtime_ns}")


def _pyramid_file_share(name: str, status: os.stat_result) -> int:
    return _hash(f"{name} {status.st_size}")


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(text), digest_size=_HASH_BYTES).digest())


def _layout_of(level: Array) -> str:
    editions = []
    if not _disk_paths(level):
        # A server's files cannot be looked at, so the edition of the metadata stands in for them.
        for source in level.source.walk():
            if isinstance(source, Stored):
                editions.append(source.edition)
                break
    return digest((level.shape, level.dtype.str, editions))


def _disk_paths(level: Array) -> tuple[Path, ...]:
    return level.origin.disk_paths if level.origin else ()


def _holders_of(level: Array) -> list[Path]:
    """List the folders and files that hold `level`, each once. An HDF5 dataset's is its file."""
    paths = list(_disk_paths(level))
    for source in level.source.walk():
        paths.extend(source.indirect_disk_paths())
    return list(dict.fromkeys(nearest_existing(path) for path in paths))


def _name_in_state(file: Path, holders: Collection[Path]) -> str | None:
    """Give the name under which `file` is hashed, or None if it is in none of `holders`."""
    if file in holders:
        return _name_of_holder(file, holders)
    for folder in file.parents:
        if folder in holders:
            return file.relative_to(folder).as_posix()
    return None


def _name_of_holder(file: Path, holders: Collection[Path]) -> str:
    # A single file may be renamed along with its pyramid. In a sequence, the names give the order.
    return file.name if len(holders) > 1 else ""


def _files(level: Array) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the name and status of each file that holds voxels of `level`."""
    holders = _holders_of(level)
    for holder in holders:
        if holder.is_dir():
            yield from _files_in(holder)
        else:
            yield _name_of_holder(holder, holders), holder.stat()


def _files_in(top: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative path and status of each file below `top`.

    Metadata is left out, so that correcting a voxel size does not cost the pyramid.
    """
    waiting = [(str(top), "")]
    followed_links = set()
    while waiting:
        folder, prefix = waiting.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in METADATA_FILES:
                    continue
                if not entry.is_dir():
                    yield prefix + entry.name, entry.stat()
                    continue
                if entry.is_symlink():
                    link_target = os.path.realpath(entry)
                    if link_target in followed_links:
                        continue  # links may form a cycle
                    followed_links.add(link_target)
                waiting.append((entry.path, f"{prefix}{entry.name}/"))


def _from_version_1(pyramid: Path, content: bytes, level: Array) -> SourceState | None:
    """Check a record of version 1, which is a bare hash, and give the state that it stands for."""
    record_stamp = stamp(pyramid / FILE_NAME)
    disk_paths = _disk_paths(level)
    expected, covers_all = _hash_of_version_1(level, disk_paths)
    if expected != content:
        # Version 1 leaves out the external raw files of HDF5, which follow the first path.
        expected, _ = _hash_of_version_1(level, disk_paths[:1])
        covers_all = False
    if expected != content:
        return None
    if not covers_all:
        # What the hash does not cover must at least be older than the record.
        newest = max((status.st_mtime_ns for _, status in _files(level)), default=0)
        if record_stamp is None or newest > record_stamp.modified:
            return None
    return SourceState.of(level).with_pyramid(pyramid)


def _hash_of_version_1(level: Array, disk_paths: tuple[Path, ...]) -> tuple[bytes, bool]:
    """Hash the first 50,000 entries, and tell whether those are all that there are."""
    entries = sorted(itertools.islice(_entries_of_version_1(disk_paths), _ENTRIES_IN_VERSION_1))
    covers_all = len(entries) < _ENTRIES_IN_VERSION_1
    return digest((level.shape, level.dtype.str, entries)).encode(), covers_all


def _entries_of_version_1(disk_paths: tuple[Path, ...]) -> Iterator[tuple[str, int, int]]:
    """Yield the relative path, size and time of files and folders, breadth first."""
    for disk_path in disk_paths:
        top = str(nearest_existing(disk_path))
        waiting = deque([top])
        while waiting:
            path = waiting.popleft()
            status = os.stat(path)
            entries = some_entries(path, _ENTRIES_IN_VERSION_1)
            children = [entry.path for entry in entries if not entry.name.startswith(".")]
            if len(waiting) < _ENTRIES_IN_VERSION_1:
                waiting.extend(sorted(children))
            # The top counts only if it is a file or an empty folder.
            if path != top or not children:
                yield os.path.relpath(path, top), status.st_size, status.st_mtime_ns
