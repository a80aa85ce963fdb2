"""Telling cheaply whether the files that metadata was read from may have changed."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from napari_volio.storage.background import BackgroundCall
from napari_volio.storage.files import retry_while_in_use
from napari_volio.storage.locations import PathLike

# File times are in nanoseconds.
_SECOND = 10**9
_COARSE_TICK = 2 * _SECOND  # for file systems that keep only whole seconds, such as FAT
_FINE_TICK = _SECOND // 50

# This takes the place of a stamp that cannot be relied on. No later stamp equals it.
_UNSURE = "changed too recently to tell"


class Stamp(NamedTuple):
    """What changes when a file is written or replaced.

    Attributes
    ----------
    inode, size
        As the system gives them.
    modified
        The time of the last write, in nanoseconds.
    """

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        """Take the stamp out of a file's status.

        Parameters
        ----------
        status
            From `os.stat` or `os.fstat`.

        Returns
        -------
        Stamp
            The file's stamp.
        """
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)

    @property
    def is_settled(self) -> bool:
        """Whether the file is old enough that another write would change its time.

        A file system's clock ticks, and a second change within one tick leaves no trace.
        """
        tick = _COARSE_TICK if self.modified % _SECOND == 0 else _FINE_TICK
        return abs(time.time_ns() - self.modified) > tick


def stamp(path: PathLike) -> Stamp | None:
    """Take the stamp of a local file.

    Parameters
    ----------
    path
        It need not exist.

    Returns
    -------
    Stamp or None
        None if there is no such file.
    """
    try:
        return Stamp.of(retry_while_in_use(lambda: os.stat(path)))
    except (FileNotFoundError, NotADirectoryError):
        return None


class _Watched(NamedTuple):
    """A way to look at one file or key, and what it showed."""

    look: Callable[[], object]
    seen: object


class Watch:
    """Remembers how some files or keys looked, to tell later whether any may have changed.

    It errs on the safe side: a file that was written moments before it was watched counts as
    changed. A new watch is over nothing, and so never reports a change.

    Attributes
    ----------
    is_costly
        Whether a look is a request to a server.

    Examples
    --------
    >>> from pathlib import Path
    >>> watch = Watch.of_file("attributes.json")
    >>> watch.look_again() is None
    True
    >>> Path("attributes.json").touch()
    >>> watch.look_again() is None
    False
    """

    def __init__(self) -> None:
        self._watched: dict[str, _Watched] = {}
        self.is_costly = False

    @classmethod
    def of_file(cls, path: PathLike) -> Watch:
        """Watch a local file. Call this before reading it, so that no change in between is missed.

        Parameters
        ----------
        path
            It need not exist.

        Returns
        -------
        Watch
            A watch over that file alone.
        """
        return cls.of_stamp(path, stamp(path))

    @classmethod
    def of_stamp(cls, path: PathLike, seen: Stamp | None) -> Watch:
        """Watch a local file whose stamp the caller has just taken.

        Parameters
        ----------
        path
            The file.
        seen
            Its stamp, or None if it does not exist.

        Returns
        -------
        Watch
            A watch over that file alone.
        """
        name = os.fspath(path)
        watch = cls()
        watch.add(name, partial(stamp, name), seen)
        return watch

    @classmethod
    def joined(cls, watches: Iterable[Watch]) -> Watch:
        """Combine several watches.

        Parameters
        ----------
        watches
            If several are over the same file, what the first of them saw counts.

        Returns
        -------
        Watch
            A new watch over all their files and keys.
        """
        result = cls()
        for watch in watches:
            result._watched = watch._watched | result._watched
            result.is_costly |= watch.is_costly
        return result

    def add_file(self, path: PathLike) -> None:
        """Watch one more local file.

        Parameters
        ----------
        path
            It need not exist.
        """
        self._watched |= Watch.of_file(path)._watched

    def add(self, name: str, look: Callable[[], object], seen: object) -> None:
        """Watch anything that can be looked at, such as a key on a server.

        Parameters
        ----------
        name
            Tells it from the other things that are watched.
        look
            Gives equal results for as long as the thing is unchanged. It must pickle.
        seen
            What `look` has just given.
        """
        if isinstance(seen, Stamp) and not seen.is_settled:
            seen = _UNSURE
        self._watched[name] = _Watched(look, seen)

    def look_again(self) -> Watch | None:
        """Look at everything that is watched. This watch itself stays as it is.

        Returns
        -------
        Watch or None
            None if nothing has changed, or else a watch that starts from what was just seen.
        """
        looks = {name: watched.look for name, watched in self._watched.items()}
        if self.is_costly:  # all the requests go out before any is waited for
            looks = {name: BackgroundCall(look).result for name, look in looks.items()}
        current = {name: look() for name, look in looks.items()}
        if all(current[name] == watched.seen for name, watched in self._watched.items()):
            return None
        renewed = Watch()
        renewed.is_costly = self.is_costly
        for name, watched in self._watched.items():
            renewed.add(name, watched.look, current[name])
        return renewed

    def after_own_write(self, path: PathLike) -> Watch:
        """Accept a change that the caller has just made to a file's voxels.

        Parameters
        ----------
        path
            The file. Its new stamp is trusted, however recent it is.

        Returns
        -------
        Watch
            A copy of this watch that does not report that change.
        """
        name = os.fspath(path)
        renewed = Watch.joined([self])
        if name in self._watched:
            renewed._watched[name] = _Watched(self._watched[name].look, stamp(path))
        return renewed
