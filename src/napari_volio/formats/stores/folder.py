"""A container that is a folder on disk."""

import itertools
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from napari_volio.errors import CorruptDataError
from napari_volio.formats.stores.base import EVERYTHING, Store

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", "attributes.json")
CHUNK_NAME = re.compile(r"(c\.)?\d+(\.\d+)*")
PARTIAL = ".volio-partial"
_SAMPLED_ENTRIES = 4096


def has_metadata(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in METADATA_FILES)


def some_entries(folder: Path | str, count: int) -> list[os.DirEntry[str]]:
    """A bounded listing, since a folder may hold millions of chunks."""
    try:
        with os.scandir(folder) as entries:
            return list(itertools.islice(entries, count))
    except OSError:
        return []


def holds_chunks(folder: Path) -> bool:
    """Whether the first trail of numbered entries ends in a chunk, not in metadata."""
    for _ in range(8):
        numbered = [e for e in some_entries(folder, 8) if CHUNK_NAME.fullmatch(e.name)]
        if not numbered or has_metadata(folder):
            return False
        if numbered[0].is_file():
            return True
        folder = Path(numbered[0].path)
    return False


def some_chunks(folder: Path) -> Iterator[tuple[tuple[int, ...], int]]:
    """The numbers in the keys of some chunk files, with their sizes."""

    def walk(path: str, numbers: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], int] | None]:
        for entry in some_entries(path, _SAMPLED_ENTRIES):
            yield None
            if CHUNK_NAME.fullmatch(entry.name) or entry.name == "c":
                index = (*numbers, *map(int, re.findall(r"\d+", entry.name)))
                if entry.is_dir(follow_symlinks=False):
                    yield from walk(entry.path, index)
                elif entry.is_file():
                    yield index, entry.stat().st_size

    return filter(None, itertools.islice(walk(str(folder), ()), 4 * _SAMPLED_ENTRIES))


def write_atomically(path: Path, data: Any) -> None:
    """Readers see the old bytes or the new ones. Unlike tempfile, this follows the umask."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        partial.write_bytes(data)
        os.replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_json(path: Path, document: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(document, indent=2).encode())


class FolderStore(Store):
    kind = "a folder"

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        path = f"{self.location}/{key}"
        try:
            with open(path, "rb", buffering=0) as file:
                if span == EVERYTHING:
                    return file.readall()
                start, stop, _ = span.indices(os.fstat(file.fileno()).st_size)
                file.seek(start)
                return file.read(stop - start)
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(path):
                raise CorruptDataError(f"{path} is a link to a missing file") from None
            return None

    def folders(self, prefix: str) -> list[str]:
        with os.scandir(Path(self.location, prefix)) as entries:
            return [entry.name for entry in entries if os.path.isdir(entry)]

    def path(self, key: str) -> Path:
        return Path(os.path.realpath(Path(self.location, key)))
