"""Zarr's consolidated metadata: a copy that other readers trust over the arrays' own.

Only the entries of what was written are changed. So the cost does not grow with the container,
and entries that only the copy knows of stay.
"""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from napari_volio.storage.documents import read_json
from napari_volio.storage.files import write_json

_V2_COPY, _V3_FILE = ".zmetadata", "zarr.json"
_V2_FILES = (".zgroup", ".zarray", ".zattrs")
_NOTHING_BELOW = {"kind": "inline", "must_understand": False, "metadata": {}}


def update_consolidated(container: Path, name: str, *, listed: bool = True) -> None:
    """Make the copy in each group above the dataset `name` agree with the disk.

    With `listed` false its entries are only taken out, as is due before it is replaced: other
    readers may then miss it, but never read new chunks by old metadata.
    """
    for parent in PurePosixPath(name).parents:
        group, inner = container / parent, PurePosixPath(name).relative_to(parent)
        for file in (_V2_COPY, _V3_FILE):
            if (group / file).is_file():
                _update(group / file, inner, listed)


def _update(copy: Path, name: PurePosixPath, listed: bool) -> None:
    document = read_json(copy)
    holder = document if copy.name == _V2_COPY else document.get("consolidated_metadata")
    if not isinstance(holder, dict) or not isinstance(holder.get("metadata"), dict):
        return
    before = holder["metadata"]
    entries = {key: value for key, value in before.items() if not f"{key}/".startswith(f"{name}/")}
    if listed:
        for node in (*name.parents[:-1], *_nodes_from(copy.parent, name)):
            entries = _entries_of(copy, node) | entries
    if entries != before:
        holder["metadata"] = dict(sorted(entries.items(), key=lambda item: item[0].count("/")))
        write_json(copy, document)


def _nodes_from(group: Path, name: PurePosixPath) -> Iterator[PurePosixPath]:
    """`name` and the nodes below it. An array's own folders are chunks, and are not entered."""
    folder = group / name
    if not folder.is_dir():
        return
    yield name
    v3 = read_json(folder / _V3_FILE) if (folder / _V3_FILE).is_file() else {}
    if (folder / ".zgroup").is_file() or v3.get("node_type") == "group":
        for child in sorted(os.listdir(folder)):
            if not child.startswith("."):
                yield from _nodes_from(group, name / child)


def _entries_of(copy: Path, node: PurePosixPath) -> dict[str, Any]:
    folder = copy.parent / node
    if copy.name == _V2_COPY:
        present = [file for file in _V2_FILES if (folder / file).is_file()]
        return {f"{node}/{file}": read_json(folder / file) for file in present}
    if not (folder / _V3_FILE).is_file():
        return {}
    metadata = read_json(folder / _V3_FILE)
    if metadata.get("node_type") == "group":  # what is below it has entries of its own
        metadata["consolidated_metadata"] = _NOTHING_BELOW
    return {str(node): metadata}
