"""Checking the names of files and datasets that are to be written."""

import os
import re
from pathlib import Path

from napari_volio.errors import DestinationError
from napari_volio.formats.container_folders import METADATA_FILES
from napari_volio.storage.locations import PathLike, absolute, is_url, without_credentials

# To Windows these are devices in any folder, and with any suffix.
_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(?=\.|$)")
_FORBIDDEN_ON_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]|[. ]$')
# Surrogates are how Python holds the bytes of a file name that it could not decode.
_FORBIDDEN_IN_NODE_NAMES = re.compile(r"[\\\0\ud800-\udfff]")
_REPLACED_IN_SAFE_NAMES = re.compile(r'[\s/\\<>:"|?*{}\x00-\x1f]+')
_LONGEST_NAME = 255  # in characters on Windows, and in bytes elsewhere


def local_path(filename: PathLike) -> Path:
    """Make sure that a destination is on this computer's disks.

    Parameters
    ----------
    filename
        As the user gave it.

    Returns
    -------
    Path
        The absolute path.

    Raises
    ------
    DestinationError
        If it is a URL.
    """
    text = os.fspath(filename)
    if is_url(text):
        raise DestinationError(
            "The destination is remote",
            without_credentials(text),
            "Write to a folder, then upload it.",
        )
    return absolute(filename)


def checked_name(ds_name: str, container: object) -> str:
    """Make sure that a path can name a dataset in any kind of container.

    Parameters
    ----------
    ds_name
        As the user gave it.
    container
        Names the container in the error.

    Returns
    -------
    str
        The path without leading, trailing or doubled slashes.

    Raises
    ------
    DestinationError
        If it is empty, or a part of it is blank, hidden, the name of a metadata file, or has a
        character that cannot be stored.
    """
    parts = [part for part in str(ds_name).split("/") if part]
    if not parts or not all(_can_name_a_node(part) for part in parts):
        raise DestinationError(
            f"The text {ds_name!r} cannot name a dataset", container, "Try 'crops/cell_1'."
        )
    return "/".join(parts)


def _can_name_a_node(part: str) -> bool:
    if part.startswith(".") or part in METADATA_FILES or not part.strip():
        return False
    return not _FORBIDDEN_IN_NODE_NAMES.search(part)


def require_file_names(name: str, label: object) -> None:
    """Make sure that this system allows files or folders of certain names.

    Parameters
    ----------
    name
        One name, or several with "/" between them.
    label
        Names the destination in the error.

    Raises
    ------
    DestinationError
        If a name is too long or, on Windows, is one that Windows reserves or forbids.
    """
    is_windows = os.name == "nt"
    for part in name.split("/"):
        length = len(part) if is_windows else len(os.fsencode(part))
        if length > _LONGEST_NAME:
            raise DestinationError(f"The name {part[:20]!r}... is too long for a file", label)
        if is_windows and (_DEVICE.match(part) or _FORBIDDEN_ON_WINDOWS.search(part)):
            raise DestinationError(f"Windows allows no file or folder called {part!r}", label)


def safe_name(text: str) -> str:
    """Turn the name of a layer or region into one part of a path, for any system.

    Parameters
    ----------
    text
        Any text.

    Returns
    -------
    str
        With underscores in place of spaces and forbidden characters. It is never empty.

    Examples
    --------
    >>> safe_name("soma 1/left?"), safe_name("aux.v2"), safe_name("..")
    ('soma_1_left', 'aux_.v2', 'unnamed')
    """
    name = _REPLACED_IN_SAFE_NAMES.sub("_", text).strip("._") or "unnamed"
    device = _DEVICE.match(name)
    if device is None:
        return name
    return f"{device.group()}_{name[device.end() :]}"
