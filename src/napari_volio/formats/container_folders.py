"""Telling from a few entries of a folder whether it is part of a Zarr or N5 container."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from napari_volio.storage.paths import some_entries

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", "attributes.json")


CHUNK_NAME = re.compile(r"(c\.)?\d+(\.\d+)*")


_SAMPLED_ENTRIES = 4096


def has_metadata(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in METADATA_FILES)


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
