"""Telling from a few entries of a folder whether it is part of a Zarr or N5 container."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from napari_volio.formats import sequences
from napari_volio.formats.registry import N5, ZARR, Format, first_bytes, format_by_suffix
from napari_volio.storage.paths import some_entries

METADATA_FILES = (*ZARR.marker_files, *N5.marker_files)
CONTAINER_SUFFIXES = (*ZARR.suffixes, *N5.suffixes)
_N5_KEYS = rb'"(n5|blockSize|multiScale|painteraData|scales|downsamplingFactors|multiscales)"'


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


def container_root(folder: Path) -> Path:
    """The container that `folder` is part of; itself if there is no sign of one."""
    for candidate in (folder, *folder.parents):
        if candidate.suffix.lower() in CONTAINER_SUFFIXES:
            return candidate
    root = folder
    for parent in folder.parents[:4]:
        if has_metadata(parent) or (root == folder and parent == folder.parent and _is_level(root)):
            root = parent
    return root


def _is_level(folder: Path) -> bool:
    return bool(re.fullmatch(r"s\d+", folder.name))


def is_zarr(folder: Path) -> bool:
    return container_format(folder) is ZARR


def is_n5(folder: Path) -> bool:
    return container_format(folder) is N5


def container_format(folder: Path) -> Format | None:
    """The format of the Zarr or N5 container that `folder` is, or is part of."""
    if marked := _marked_format(folder):
        return marked
    if sequences.recognises(folder):
        return None
    root = container_root(folder)
    if root.suffix.lower() in CONTAINER_SUFFIXES:
        return format_by_suffix(root.name)
    # Groups need no metadata. A folder that merely has containers in it is not one itself.
    layer = [folder]
    for _ in range(3):
        entries = [entry for parent in layer for entry in some_entries(parent, 64)]
        layer = [Path(entry) for entry in entries if os.path.isdir(entry)][:16]
        layer = [path for path in layer if path.suffix.lower() not in CONTAINER_SUFFIXES]
        for path in layer:
            if marked := _marked_format(path):
                return marked
    return None


def _marked_format(folder: Path) -> Format | None:
    if any(os.path.isfile(folder / name) for name in ZARR.marker_files):
        return ZARR
    # Other programs use N5's file name too, daisy's KLB sidecar for one, so its keys must tell.
    for name in N5.marker_files:
        if os.path.isfile(folder / name) and re.search(_N5_KEYS, first_bytes(folder / name)):
            return N5
    return None
