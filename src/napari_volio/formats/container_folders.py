"""Telling from a few entries of a folder whether it is part of a Zarr or N5 container.

A folder may hold millions of chunks, so nothing here lists all of one.
"""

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
# The name of a chunk's file, or of a folder on the way to one, such as 3, 0.1.2 or c.0.1.2.
CHUNK_NAME = re.compile(r"(c\.)?\d+(\.\d+)*")

# Any one of these keys shows that an attributes.json is N5's.
_N5_KEYS = rb'"(n5|blockSize|multiScale|painteraData|scales|downsamplingFactors|multiscales)"'

# How far each function looks.
_TRAIL_DEPTH = 8
_TRAIL_ENTRIES = 8
_SAMPLED_ENTRIES_PER_FOLDER = 4096
_SAMPLED_ENTRIES = 2 * _SAMPLED_ENTRIES_PER_FOLDER
_SEARCHED_PARENTS = 4
_SEARCH_DEPTH = 3
_SEARCHED_ENTRIES_PER_FOLDER = 64
_SEARCHED_FOLDERS_PER_DEPTH = 16

_ChunkFile = tuple[tuple[int, ...], int]  # the numbers in its key, and its size in bytes


def has_metadata(folder: Path) -> bool:
    """Tell whether a folder has a metadata file of Zarr or N5.

    Parameters
    ----------
    folder
        It need not exist.

    Returns
    -------
    bool
        The file's content is not looked at.
    """
    return any(os.path.isfile(folder / name) for name in METADATA_FILES)


def holds_chunks(folder: Path) -> bool:
    """Tell whether the numbered entries of a folder are chunks, and not groups or arrays.

    Parameters
    ----------
    folder
        A folder within a container.

    Returns
    -------
    bool
        Whether going into the first numbered entry, again and again, leads to a file before it
        leads to metadata.
    """
    for _ in range(_TRAIL_DEPTH):
        entries = some_entries(folder, _TRAIL_ENTRIES)
        numbered = [entry for entry in entries if CHUNK_NAME.fullmatch(entry.name)]
        if not numbered or has_metadata(folder):
            return False
        if numbered[0].is_file():
            return True
        folder = Path(numbered[0].path)
    return False


def some_chunks(folder: Path) -> Iterator[_ChunkFile]:
    """Find some of the chunk files of an array.

    Parameters
    ----------
    folder
        The array's folder.

    Yields
    ------
    numbers : tuple of int
        The numbers in a chunk's key, from left to right.
    size : int
        The bytes in its file.
    """
    for entry, numbers in itertools.islice(_walk(str(folder), ()), _SAMPLED_ENTRIES):
        if numbers is not None and entry.is_file():
            yield numbers, entry.stat().st_size


def _walk(
    folder: str, leading: tuple[int, ...]
) -> Iterator[tuple[os.DirEntry[str], tuple[int, ...] | None]]:
    """Yield each entry that is looked at, with the numbers in its key if it is part of a key."""
    for entry in some_entries(folder, _SAMPLED_ENTRIES_PER_FOLDER):
        if not (CHUNK_NAME.fullmatch(entry.name) or entry.name == "c"):
            yield entry, None
            continue
        numbers = (*leading, *map(int, re.findall(r"\d+", entry.name)))
        yield entry, numbers
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, numbers)


def container_root(folder: Path) -> Path:
    """Find the container that a folder is part of.

    Parameters
    ----------
    folder
        An absolute path.

    Returns
    -------
    Path
        The nearest folder that is named like a container, or else the highest nearby one that has
        metadata. It is `folder` itself if there is no sign of one.
    """
    for candidate in (folder, *folder.parents):
        if _is_named_like_a_container(candidate):
            return candidate
    # A level needs the group above it, even if that has no metadata.
    is_level = re.fullmatch(r"s\d+", folder.name)
    root = folder.parent if is_level else folder
    for parent in folder.parents[:_SEARCHED_PARENTS]:
        if has_metadata(parent):
            root = parent
    return root


def _is_named_like_a_container(folder: Path) -> bool:
    return folder.suffix.lower() in CONTAINER_SUFFIXES


def is_zarr(folder: Path) -> bool:
    """Tell whether a folder is a Zarr container, or is part of one.

    Parameters
    ----------
    folder
        An absolute path.

    Returns
    -------
    bool
        As `container_format` finds.
    """
    return container_format(folder) is ZARR


def is_n5(folder: Path) -> bool:
    """Tell whether a folder is an N5 container, or is part of one.

    Parameters
    ----------
    folder
        An absolute path.

    Returns
    -------
    bool
        As `container_format` finds.
    """
    return container_format(folder) is N5


def container_format(folder: Path) -> Format | None:
    """Find the format of the container that a folder is, or is part of.

    Its own metadata decides, or else the container's suffix, or else metadata a little below it.

    Parameters
    ----------
    folder
        An absolute path.

    Returns
    -------
    Format or None
        The row of Zarr or of N5. None for any other folder, such as one of TIFF files.
    """
    if marked := _marked_format(folder):
        return marked
    if sequences.recognises(folder):
        return None
    root = container_root(folder)
    if _is_named_like_a_container(root):
        return format_by_suffix(root.name)
    return _format_below(folder)


def _format_below(folder: Path) -> Format | None:
    """Look for metadata in some of the folders below, since a group need not have any."""
    folders = [folder]
    for _ in range(_SEARCH_DEPTH):
        # A folder that merely has containers in it is not one itself.
        folders = [path for path in _subfolders(folders) if not _is_named_like_a_container(path)]
        for path in folders:
            if marked := _marked_format(path):
                return marked
    return None


def _subfolders(parents: list[Path]) -> list[Path]:
    found = []
    for parent in parents:
        entries = some_entries(parent, _SEARCHED_ENTRIES_PER_FOLDER)
        found += [Path(entry) for entry in entries if os.path.isdir(entry)]
    return found[:_SEARCHED_FOLDERS_PER_DEPTH]


def _marked_format(folder: Path) -> Format | None:
    """Find the format whose metadata file is in this very folder."""
    if any(os.path.isfile(folder / name) for name in ZARR.marker_files):
        return ZARR
    # Other programs use N5's file name too, daisy's KLB sidecar for one, so its keys must tell.
    for name in N5.marker_files:
        if os.path.isfile(folder / name) and re.search(_N5_KEYS, first_bytes(folder / name)):
            return N5
    return None
