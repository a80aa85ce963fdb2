"""Building a dataset out of sight, and giving it its name only when it is whole."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from napari_volio.arrays.chunked import mark_replaced
from napari_volio.datasets.destination import Destination
from napari_volio.datasets.renaming import exchange, flush
from napari_volio.errors import DestinationError, VolioError
from napari_volio.folders import digest, lock
from napari_volio.formats import hdf5
from napari_volio.formats.consolidated import refresh_consolidated
from napari_volio.formats.stores.folder import METADATA_FILES, has_metadata

_SET_ASIDE = "replaced"


@contextlib.contextmanager
def workspace(folder: Path, target: Path) -> Iterator[Path]:
    """A hidden folder in `folder` for making `target`, locked while in use and then removed."""
    try:
        with contextlib.ExitStack() as stack:
            with lock("staging", target):
                clear_leftovers(target)
                path = folder / f"{_prefix(target)}{uuid.uuid4().hex[:8]}"
                path.mkdir(parents=True)
                stack.callback(_remove, path, target)
                (path / "target").write_bytes(os.fsencode(os.path.relpath(target, folder)))
                stack.enter_context(FileLock(path / "lock"))
            yield path
    except VolioError:
        raise
    except OSError as error:
        raise DestinationError(f"{target} could not be written: {error}") from error


def clear_leftovers(target: Path) -> None:
    """Remove what killed attempts at `target` left.

    Those of other targets stay: a lock may not reach the other machines of a network drive.
    """
    with lock("staging", target):  # or a workspace that is not yet locked would look abandoned
        for folder in target.parents:
            with contextlib.suppress(OSError):
                for path in list(folder.glob(f"{_prefix(target)}*")):
                    _remove_if_abandoned(path, target)
            if folder.is_dir() and not has_metadata(folder):
                break


def _prefix(target: Path) -> str:
    return f".volio-staging-{digest(target.name)[:8]}-"


def _remove_if_abandoned(path: Path, target: Path) -> None:
    note = path / "target"
    if note.exists() and path.parent / os.fsdecode(note.read_bytes()) != target:
        return
    with contextlib.suppress(Timeout):
        with FileLock(path / "lock", timeout=0):
            pass
        _remove(path, target)


def _remove(path: Path, target: Path) -> None:
    if (path / _SET_ASIDE).exists() and not target.exists():
        os.rename(path / _SET_ASIDE, target)
    shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def staged(destination: Destination, check: Callable[[], bool]) -> Iterator[Destination]:
    """Yields where to build. `check` runs just before the swap; it may raise or call it off."""
    target = destination.container / destination.name
    with _container_made(destination):
        if destination.is_file:
            folder, suffix = destination.container.parent, ".h5"
        else:  # on the target's own file system, even behind a link
            folder, suffix = next(filter(os.path.isdir, target.parents)), ".zarr"
        with workspace(folder, target) as path:
            name = destination.name if destination.is_file else "new"
            draft = Destination(path / f"draft{suffix}", name, destination.format)
            draft.writer.write_group(draft.container, "", {})
            yield draft
            with lock("container", destination.container):
                if check():
                    (_swap_file if destination.is_file else _swap_folder)(draft, destination)


def _metadata(folder: Path) -> dict[Path, object]:
    """Of a dataset or pyramid, but for where it was cut from."""

    def without_source(attrs: dict[str, object]) -> object:
        return {**attrs, "source": None} if "placed_axes" in attrs else attrs

    files = (
        path for name in METADATA_FILES for path in (folder / name, *folder.glob(f"s*/{name}"))
    )
    with contextlib.suppress(ValueError):
        return {
            path.relative_to(folder): json.loads(path.read_bytes(), object_hook=without_source)
            for path in filter(Path.is_file, files)
        }
    return {}


@contextlib.contextmanager
def _container_made(destination: Destination) -> Iterator[None]:
    container = destination.container
    is_new = not destination.is_file and not container.exists()
    if not destination.is_file:
        try:
            with lock("container", container):
                now = Destination.resolve(container, destination.name).format
                if now != destination.format and has_metadata(container):
                    raise DestinationError(
                        f"{container} was just made in another format; try again"
                    )
                _require_group(destination, "")
        except VolioError:
            raise
        except OSError as error:
            raise DestinationError(f"{container} could not be written: {error}") from error
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError), lock("container", container):
            if is_new and set(os.listdir(container)) <= set(METADATA_FILES):
                shutil.rmtree(container)
        raise


def _require_group(destination: Destination, name: str) -> None:
    if not has_metadata(destination.container / name):
        destination.writer.write_group(destination.container, name, {})


def _swap_folder(draft: Destination, destination: Destination) -> None:
    new, target = draft.container / draft.name, destination.container / destination.name
    groups = ["/".join(parent.parts) for parent in Path(destination.name).parents]
    for group in reversed(groups):
        _require_group(destination, group)
    alike = _metadata(target) == _metadata(new)
    _put_in_place(new, target, draft.container.parent / _SET_ASIDE)
    mark_replaced(destination.real_location, alike)
    for group in groups:
        refresh_consolidated(destination.container / group)


def _put_in_place(new: Path, target: Path, aside: Path) -> None:
    with contextlib.suppress(OSError):
        target.rmdir()
    if target.exists():
        flush(new)
        if exchange(new, target):
            return
        os.rename(target, aside)
    os.rename(new, target)


def _swap_file(draft: Destination, destination: Destination) -> None:
    """HDF5 has no journal, so an existing file is never changed: a copy is, and takes its place."""
    result = draft.container
    if destination.container.exists():
        result = draft.container.with_name("merged.h5")
        both = destination.container.stat().st_size + draft.container.stat().st_size
        require_space(result.parent, lambda _: both)
        hdf5.merge(destination.container, draft.container, destination.name, result)
        shutil.copymode(destination.container, result)
        flush(result)
    os.replace(result, destination.container)
    mark_replaced(destination.real_location)


def require_space(folder: Path, needed: Callable[[int], int]) -> None:
    """`needed` is told the free space, so that it can spare itself a close estimate."""
    existing = next(filter(os.path.isdir, (folder, *folder.parents)))
    free = shutil.disk_usage(existing).free
    nbytes = needed(free)
    if nbytes > free:
        raise DestinationError(
            f"{folder} needs about {nbytes / 1e6:,.0f} MB, but only {free / 1e6:,.0f} MB "
            "of space is free; choose a smaller region or another disk"
        )
