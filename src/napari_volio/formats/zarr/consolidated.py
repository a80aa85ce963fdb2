"""Zarr's consolidated metadata: a copy that other readers trust over the arrays' own.

In v2 the copy is the file `.zmetadata`, with one entry for each metadata file below its group.
In v3 it is a part of the group's `zarr.json`, with one entry for each group or array below.

Only the entries of what was written are changed. So the cost does not grow with the container,
and entries that only the copy knows of stay.
"""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from napari_volio.storage.documents import read_json
from napari_volio.storage.files import write_json

_V2_COPY = ".zmetadata"
_V2_FILES = (".zgroup", ".zarray", ".zattrs")
_V3_FILE = "zarr.json"
_NOTHING_BELOW = {"kind": "inline", "must_understand": False, "metadata": {}}


def update_consolidated(container: Path, name: str, *, listed: bool = True) -> None:
    """Make the copy in each group above a dataset agree with the disk.

    A group that has no copy does not get one.

    Parameters
    ----------
    container
        The root folder.
    name
        The dataset's path in it.
    listed
        If false, the dataset's entries are only taken out. That is due before it is replaced:
        other readers may then miss it, but never read new chunks by old metadata.

    Raises
    ------
    MetadataError
        If a metadata file is not a JSON object.
    """
    dataset = PurePosixPath(name)
    for parent in dataset.parents:
        for file_name in (_V2_COPY, _V3_FILE):
            copy = container / parent / file_name
            if copy.is_file():
                _update(copy, dataset.relative_to(parent), listed)


def _update(copy: Path, dataset: PurePosixPath, listed: bool) -> None:
    """Renew the entries of `dataset`, whose path starts at the group that has the file `copy`."""
    document = read_json(copy)
    holder = document if copy.name == _V2_COPY else document.get("consolidated_metadata")
    if not isinstance(holder, dict) or not isinstance(holder.get("metadata"), dict):
        return
    before = holder["metadata"]
    entries = {key: entry for key, entry in before.items() if not _is_within(key, dataset)}
    if listed:
        groups_between = dataset.parents[:-1]
        for node in (*groups_between, *_nodes_from(copy.parent, dataset)):
            # A group on the way keeps the entries that it has, and only gains missing ones.
            entries = _entries_of(copy, node) | entries
    if entries != before:
        parents_first = sorted(entries, key=lambda key: key.count("/"))
        holder["metadata"] = {key: entries[key] for key in parents_first}
        write_json(copy, document)


def _is_within(key: str, dataset: PurePosixPath) -> bool:
    return f"{key}/".startswith(f"{dataset}/")


def _nodes_from(group: Path, node: PurePosixPath) -> Iterator[PurePosixPath]:
    """Yield `node` and the nodes below it. An array's folders are chunks, and are not entered."""
    folder = group / node
    if not folder.is_dir():
        return
    yield node
    if _is_group(folder):
        for child in sorted(os.listdir(folder)):
            if not child.startswith("."):
                yield from _nodes_from(group, node / child)


def _is_group(folder: Path) -> bool:
    v3_file = folder / _V3_FILE
    if v3_file.is_file() and read_json(v3_file).get("node_type") == "group":
        return True
    return (folder / ".zgroup").is_file()


def _entries_of(copy: Path, node: PurePosixPath) -> dict[str, Any]:
    """Read a node's own metadata from the disk, as the entries that `copy` should have."""
    folder = copy.parent / node
    if copy.name == _V2_COPY:
        present = [name for name in _V2_FILES if (folder / name).is_file()]
        return {f"{node}/{name}": read_json(folder / name) for name in present}
    if not (folder / _V3_FILE).is_file():
        return {}
    metadata = read_json(folder / _V3_FILE)
    if metadata.get("node_type") == "group":  # what is below it has entries of its own
        metadata["consolidated_metadata"] = _NOTHING_BELOW
    return {str(node): metadata}
