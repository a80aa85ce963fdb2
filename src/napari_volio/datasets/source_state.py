"""The record by which a built pyramid knows the data that it was made from.

The state of the source's files is a sum over all of them. So checking it takes no memory, and a
write of ours updates it from just the files that it touched.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from napari_volio.arrays.array import Array
from napari_volio.arrays.sources.stored import Stored
from napari_volio.formats.container_folders import METADATA_FILES
from napari_volio.storage.files import read_range, write_atomically
from napari_volio.storage.paths import digest, nearest_existing, some_entries
from napari_volio.storage.watching import stamp

FILE_NAME = ".volio-source"
VERSION = 2
_MODULUS = 2**128
_ENTRIES_IN_VERSION_1 = 50_000


@dataclass(frozen=True)
class SourceState:
    """Of the coarsest stored level, which a pyramid is built from.

    Attributes
    ----------
    layout
        Its shape and type and, on a server, when its metadata was written.
    files
        The sum of a hash of each file's name, size and time, and of the name and size of each
        of the pyramid's own chunks: one that is lost would otherwise read as zeros.
    """

    layout: str
    files: int

    @classmethod
    def of(cls, level: Array) -> SourceState:
        """Without a pyramid yet. This looks at every file of `level`."""
        total = sum(
            _hash(name, status.st_size, status.st_mtime_ns) for name, status in _files(level)
        )
        return cls(layout_of(level), total % _MODULUS)

    def with_pyramid(self, pyramid: Path) -> SourceState:
        """This looks at every file of `pyramid`."""
        total = sum(_hash(name, status.st_size) for name, status in _files_in(pyramid))
        return self.exchanging(0, total)

    def exchanging(self, old_share: int, new_share: int) -> SourceState:
        """The state after a write, from `share_of` its files before and after."""
        return replace(self, files=(self.files - old_share + new_share) % _MODULUS)

    def store(self, pyramid: Path) -> None:
        document = {"version": VERSION, **asdict(self), "files": f"{self.files:032x}"}
        write_atomically(pyramid / FILE_NAME, json.dumps(document).encode())


def layout_of(level: Array) -> str:
    stored = (source for source in level.source.walk() if isinstance(source, Stored))
    is_local = level.origin and level.origin.disk_paths
    written = [source.edition for source in itertools.islice(stored, 1) if not is_local]
    return digest((level.shape, level.dtype.str, written))


def recorded_state(pyramid: Path, level: Array) -> SourceState | None:
    """What `pyramid` says that its source was; None if that is known not to be `level`.

    Raises `OSError` if it has no record. That of version 1 is checked in full here.
    """
    content = read_range(pyramid / FILE_NAME, slice(0, 1024))
    if not content.startswith(b"{"):
        return _from_version_1(pyramid, content, level)
    try:
        document = json.loads(content)
        if document["version"] == VERSION and document["layout"] == layout_of(level):
            return SourceState(document["layout"], int(document["files"], 16))
    except (ValueError, KeyError, TypeError):
        pass
    return None


def share_of(level: Array, files: Iterable[Path]) -> int:
    """What those of `files` that belong to `level` add to its state just now."""
    tops, total = set(_tops(level)), 0
    for file in set(files):
        top = next((item for item in (file, *file.parents) if item in tops), None)
        if top is not None and file.exists():
            name = _name_of_top(top, tops) if file == top else file.relative_to(top).as_posix()
            status = file.stat()
            total += _hash(name, status.st_size, status.st_mtime_ns)
    return total


def own_share_of(pyramid: Path, files: Iterable[Path]) -> int:
    """Like `share_of`, for chunks of `pyramid` itself."""
    present = filter(Path.exists, set(files))
    folder = pyramid.resolve()
    return sum(_hash(file.relative_to(folder).as_posix(), file.stat().st_size) for file in present)


def _tops(level: Array) -> list[Path]:
    """The folders and files that hold `level`; for an HDF5 dataset, its file."""
    disk_paths = level.origin.disk_paths if level.origin else ()
    further = [path for source in level.source.walk() for path in source.indirect_disk_paths()]
    return list(dict.fromkeys(map(nearest_existing, (*disk_paths, *further))))


def _hash(name: str, *numbers: int) -> int:
    text = os.fsencode(" ".join((name, *map(str, numbers))))
    return int.from_bytes(hashlib.blake2b(text, digest_size=16).digest())


def _files(level: Array) -> Iterator[tuple[str, os.stat_result]]:
    tops = _tops(level)
    for top in tops:
        if top.is_dir():
            yield from _files_in(top)
        else:
            yield _name_of_top(top, tops), top.stat()


def _name_of_top(file: Path, tops: Collection[Path]) -> str:
    """A single file may be renamed along with its pyramid. In a sequence, names give the order."""
    return file.name if len(tops) > 1 else ""


def _files_in(top: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Less metadata, so that a corrected voxel size does not cost the pyramid."""
    waiting, entered = [(str(top), "")], set()
    while waiting:
        folder, prefix = waiting.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in METADATA_FILES:
                    continue
                if not entry.is_dir():
                    yield prefix + entry.name, entry.stat()
                elif not entry.is_symlink() or os.path.realpath(entry) not in entered:
                    if entry.is_symlink():
                        entered.add(os.path.realpath(entry))
                    waiting.append((entry.path, f"{prefix}{entry.name}/"))


def _from_version_1(pyramid: Path, content: bytes, level: Array) -> SourceState | None:
    """It was a hash over the first 50,000 entries. The rest must be older than the record."""
    recorded = stamp(pyramid / FILE_NAME)
    disk_paths = level.origin.disk_paths if level.origin else ()
    for listed in (disk_paths, disk_paths[:1]):  # it did not list HDF5's external raw files
        entries = sorted(itertools.islice(_entries_of_version_1(listed), _ENTRIES_IN_VERSION_1))
        if digest((level.shape, level.dtype.str, entries)).encode() == content:
            break
    else:
        return None
    if len(entries) == _ENTRIES_IN_VERSION_1 or listed != disk_paths:
        newest = max(status.st_mtime_ns for _, status in _files(level))
        if recorded is None or newest > recorded.modified:
            return None
    return SourceState.of(level).with_pyramid(pyramid)


def _entries_of_version_1(disk_paths: tuple[Path, ...]) -> Iterator[tuple[str, int, int]]:
    for top in map(nearest_existing, disk_paths):
        waiting = deque([str(top)])
        while waiting:
            path = waiting.popleft()
            status = os.stat(path)
            inner = [e.path for e in some_entries(path, _ENTRIES_IN_VERSION_1) if e.name[0] != "."]
            if len(waiting) < _ENTRIES_IN_VERSION_1:
                waiting.extend(sorted(inner))
            if path != str(top) or not inner:
                yield os.path.relpath(path, top), status.st_size, status.st_mtime_ns
