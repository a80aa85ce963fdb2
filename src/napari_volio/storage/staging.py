"""Building something out of sight, and giving it its name only when it is whole.

The work is done in a workspace: a hidden folder near the target, with a lock beside it for as long
as its owner lives. A note in it names the target. So the next attempt at that target can tell what
a killed one has left, and clear it away.
"""

import ctypes
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_volio.errors import DestinationError, VolioError, writing_to
from napari_volio.storage.files import read_range, rename, sync_files, write_atomically
from napari_volio.storage.locks import locked
from napari_volio.storage.paths import digest, disk_identity, nearest_existing

# The digits are four from the target's name and six random ones. They are so few because Windows
# allows a path only 260 characters.
_WORKSPACE_NAME = re.compile(r"\.volio-[0-9a-f]{10}")

# These are names within a workspace.
_NOTE = "target"  # holds the target's path, from the folder that the workspace is in
_SET_ASIDE = "replaced"  # the old target, while a new one takes its name
_DISCARDED = "discarded"  # the old target, once the new one has its name

_AT_FDCWD = -100  # On Linux, this makes a relative path start from the current folder.
_EXCHANGE_FLAG = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS


def is_draft(path: Path) -> bool:
    """Tell whether a path is in a workspace.

    Parameters
    ----------
    path
        It need not exist.

    Returns
    -------
    bool
        If so, it has one owner and need not survive a kill, so it needs no lock and no undo log.
    """
    return any(_WORKSPACE_NAME.fullmatch(part) for part in path.parts)


@contextmanager
def workspace(target: Path) -> Iterator[Path]:
    """Provide a hidden folder in which to make something, and remove it afterwards.

    Parameters
    ----------
    target
        What is being made. Neither it nor its folder need exist.

    Yields
    ------
    Path
        A new folder. It is on the target's file system, so that a rename can move things out.

    Raises
    ------
    DestinationError
        In place of any `OSError`, also one from the block.

    Examples
    --------
    >>> target = Path("out.zarr").absolute()
    >>> with workspace(target) as hidden:
    ...     (hidden / "draft").mkdir()
    ...     put_folder_in_place(hidden / "draft", target, hidden)
    >>> os.listdir()
    ['out.zarr']
    """
    folder = _nearest_folder_above(target)
    path = folder / f".volio-{digest(target.name)[:4]}{secrets.token_hex(3)}"
    with writing_to(target), locked(_lock_of(path)):
        path.mkdir()
        try:
            write_atomically(path / _NOTE, os.fsencode(os.path.relpath(target, folder)))
            yield path
        except DestinationError as error:
            # A failure of the disk is reported anew, so that it names `target` and not the draft.
            cause = error.__cause__
            if isinstance(cause, OSError) and not isinstance(cause, VolioError):
                raise cause from None
            raise
        finally:
            with suppress(OSError):  # If this fails, the next attempt at `target` clears it.
                _remove_workspace(path, target)


def clear_leftovers(target: Path, container: Path) -> bool:
    """Remove the workspaces that killed attempts at a target have left.

    Those of other targets stay, since a lock may not reach the other machines of a network drive.

    Parameters
    ----------
    target
        If a kill left it set aside, it is put back.
    container
        What holds `target`, or `target` itself. A workspace may be in it or beside it.

    Returns
    -------
    bool
        Whether any was removed.
    """
    cleared = False
    for path in _workspaces_for(target, container):
        # A workspace whose lock is held is still in use, and is skipped.
        with suppress(OSError), locked(_lock_of(path), wait=False):
            _remove_workspace(path, target)
            cleared = True
    return cleared


def set_aside_copy(target: Path, container: Path) -> Path | None:
    """Find a folder that is missing because a kill came between the two renames that replace it.

    Parameters
    ----------
    target
        The name that the folder had.
    container
        As for `clear_leftovers`.

    Returns
    -------
    Path or None
        Where the folder is, or None if no workspace holds it.
    """
    for path in _workspaces_for(target, container):
        if os.path.isdir(path / _SET_ASIDE):
            return path / _SET_ASIDE
    return None


def put_folder_in_place(new: Path, target: Path, workspace: Path) -> None:
    """Give a finished folder its name, in place of any folder that has it.

    Parameters
    ----------
    new
        The finished folder, in the workspace.
    target
        Its name. The folder above it must exist.
    workspace
        The folder that is replaced ends up in here.
    """
    with suppress(OSError):
        target.rmdir()  # This removes only an empty folder, which is not worth setting aside.
    if target.exists():
        sync_files(new)
        if exchange(new, target):
            return
        rename(target, workspace / _SET_ASIDE)
    rename(new, target)


def exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step, which Python's own functions cannot do.

    Parameters
    ----------
    a, b
        Folders on one file system.

    Returns
    -------
    bool
        False if the system or the file system cannot do it. Nothing has changed then.
    """
    if sys.platform == "win32":
        return False
    libc = ctypes.CDLL(None)
    first, second = os.fsencode(a), os.fsencode(b)
    if hasattr(libc, "renamex_np"):  # macOS
        return not libc.renamex_np(first, second, _EXCHANGE_FLAG)
    if hasattr(libc, "renameat2"):  # Linux
        return not libc.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _EXCHANGE_FLAG)
    return False


def _nearest_folder_above(target: Path) -> Path:
    for folder in target.parents:
        if os.path.isdir(folder):
            return folder
    return Path(target.anchor)


def _lock_of(workspace: Path) -> Path:
    return workspace.with_name(f"{workspace.name}.lock")


def _workspaces_for(target: Path, container: Path) -> list[Path]:
    """Find a target's workspaces, in each folder from its own up to that around the container."""
    name = digest(target.name)
    # The longer form is that of version 0.1.0, and may hold the only copy of a dataset.
    pattern = re.compile(rf"\.volio-({name[:4]}[0-9a-f]{{6}}|staging-{name[:8]}-[0-9a-f]{{8}})")
    outermost = nearest_existing(container.parent)
    found = set()
    for folder in target.parents:
        with suppress(OSError):
            for entry in os.listdir(folder):
                # The start of a lock's name matches too, so a lock that is left alone is found.
                if match := pattern.match(entry):
                    found.add(folder / match[0])
        if folder == outermost:
            break
    return [path for path in sorted(found) if _is_meant_for(path, target)]


def _is_meant_for(workspace: Path, target: Path) -> bool:
    try:
        note = read_range(workspace / _NOTE)
    except FileNotFoundError:
        return True  # Its owner was killed before it held anything.
    except OSError:
        return False
    return disk_identity(workspace.parent / os.fsdecode(note)) == disk_identity(target)


def _remove_workspace(workspace: Path, target: Path) -> None:
    """Delete a workspace, but first put the old target back if no new one has taken its name."""
    set_aside = workspace / _SET_ASIDE
    if set_aside.exists():
        if target.exists():
            # Once it is half deleted, it must never be taken for something to put back.
            rename(set_aside, workspace / _DISCARDED)
        else:
            rename(set_aside, target)
    shutil.rmtree(workspace, ignore_errors=True)
