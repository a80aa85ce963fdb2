"""The names of things that are to be written."""

import os
import re
from pathlib import Path

from napari_volio.errors import DestinationError
from napari_volio.formats.container_folders import METADATA_FILES
from napari_volio.storage.locations import PathLike, absolute, is_url, without_credentials

# To Windows these are devices in any folder, and with any suffix.
_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(?=\.|$)")
_FORBIDDEN_ON_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]|[. ]$')
_LONGEST_NAME = 255


def local_path(filename: PathLike) -> Path:
    """The absolute path of a destination. Raises `DestinationError` for a URL."""
    if is_url(os.fspath(filename)):
        shown = without_credentials(os.fspath(filename))
        raise DestinationError(f"{shown} is remote; write to a folder, then upload it")
    return absolute(filename)


def checked_name(ds_name: str, container: object) -> str:
    """`ds_name` without empty parts. Raises `DestinationError` if it cannot name a dataset."""
    parts = [part for part in str(ds_name).split("/") if part]
    if not parts or not all(map(_can_name_a_node, parts)):
        raise DestinationError(
            f"{ds_name!r} cannot name a dataset in {container}; try 'crops/cell_1'"
        )
    return "/".join(parts)


def _can_name_a_node(part: str) -> bool:
    if part.startswith(".") or part in METADATA_FILES or not part.strip():
        return False
    return not re.search(r"[\\\0\ud800-\udfff]", part)  # the last are undecodable bytes


def require_file_names(name: str, label: object) -> None:
    """Raise `DestinationError` if this system cannot have files or folders of these names."""
    for part in name.split("/"):
        if len(part if os.name == "nt" else os.fsencode(part)) > _LONGEST_NAME:
            raise DestinationError(f"{label}: {part[:20]!r}... is too long a name for a file")
        if os.name == "nt" and (_DEVICE.match(part) or _FORBIDDEN_ON_WINDOWS.search(part)):
            raise DestinationError(f"{label}: Windows allows no file or folder called {part!r}")


def safe_name(text: str) -> str:
    """A layer's or region's name as one part of a path, on any system."""
    name = re.sub(r'[\s/\\<>:"|?*{}\x00-\x1f]+', "_", text).strip("._") or "unnamed"
    device = _DEVICE.match(name)
    return f"{device[0]}_{name[device.end() :]}" if device else name
