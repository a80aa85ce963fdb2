"""Building something out of sight, and giving it its name only when it is whole."""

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

# Short, since Windows allows a path only 260 characters.
_WORKSPACE = re.compile(r"\.volio-[0-9a-f]{10}")
_NOTE = "target"  # holds the target's path, from the folder that the workspace is in
_SET_ASIDE = "replaced"
_CURRENT_FOLDER, _EXCHANGE = -100, 2


def is_draft(path: Path) -> bool:
    """Whether `path` is in a workspace, where it has one owner and need not survive a kill."""
    return any(_WORKSPACE.fullmatch(part) for part in path.parts)


@contextmanager
def workspace(target: Path) -> Iterator[Path]:
    """A hidden folder for making `target`, on the same file system. It is removed afterwards.

    Raises
    ------
    DestinationError
        In place of any `OSError`, also one from the block.
    """
    folder = next(filter(os.path.isdir, target.parents), Path(target.anchor))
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
            with suppress(OSError):  # the next attempt at `target` clears it
                _remove(path, target)


def _lock_of(workspace: Path) -> Path:
    return workspace.with_name(f"{workspace.name}.lock")


def clear_leftovers(target: Path, container: Path) -> bool:
    """Remove what killed attempts at `target` left, and say whether there was any.

    Those of other targets stay: a lock may not reach the other machines of a network drive.

    Parameters
    ----------
    target
        If a kill left it set aside, it is put back.
    container
        What holds `target`, or `target` itself. A workspace may be in it or beside it.
    """
    cleared = False
    for path in _workspaces_for(target, container):
        with suppress(OSError), locked(_lock_of(path), wait=False):
            _remove(path, target)
            cleared = True
    return cleared


def set_aside_copy(target: Path, container: Path) -> Path | None:
    """Where the folder `target` is, if a kill came between the two renames that replace it."""
    copies = (path / _SET_ASIDE for path in _workspaces_for(target, container))
    return next(filter(os.path.isdir, copies), None)


def _workspaces_for(target: Path, container: Path) -> list[Path]:
    name = digest(target.name)
    # The longer form is that of version 0.1.0, and may hold the only copy of a dataset.
    pattern = re.compile(rf"\.volio-({name[:4]}[0-9a-f]{{6}}|staging-{name[:8]}-[0-9a-f]{{8}})")
    outermost, found = nearest_existing(container.parent), set[Path]()
    for folder in target.parents:
        with suppress(OSError):
            matches = filter(None, map(pattern.match, os.listdir(folder)))
            found.update(folder / match[0] for match in matches)
        if folder == outermost:
            break
    return [path for path in sorted(found) if _is_meant_for(path, target)]


def _is_meant_for(workspace: Path, target: Path) -> bool:
    try:
        meant = workspace.parent / os.fsdecode(read_range(workspace / _NOTE))
    except OSError as error:
        return isinstance(error, FileNotFoundError)  # it was killed before it held anything
    return disk_identity(meant) == disk_identity(target)


def _remove(workspace: Path, target: Path) -> None:
    if (workspace / _SET_ASIDE).exists():
        if not target.exists():
            rename(workspace / _SET_ASIDE, target)
        else:  # half deleted, it must never be taken for something to put back
            rename(workspace / _SET_ASIDE, workspace / "discarded")
    shutil.rmtree(workspace, ignore_errors=True)


def put_folder_in_place(new: Path, target: Path, workspace: Path) -> None:
    """Give the folder `new` the name `target`. What had the name ends up in the `workspace`."""
    with suppress(OSError):
        target.rmdir()
    if target.exists():
        sync_files(new)
        if exchange(new, target):
            return
        rename(target, workspace / _SET_ASIDE)
    rename(new, target)


def exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step. False where the system or the file system cannot."""
    if sys.platform == "win32":
        return False
    system, first, second = ctypes.CDLL(None), os.fsencode(a), os.fsencode(b)
    if hasattr(system, "renamex_np"):
        return not system.renamex_np(first, second, _EXCHANGE)
    if hasattr(system, "renameat2"):
        return not system.renameat2(_CURRENT_FOLDER, first, _CURRENT_FOLDER, second, _EXCHANGE)
    return False
