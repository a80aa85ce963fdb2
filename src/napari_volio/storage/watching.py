"""Telling cheaply whether the files that metadata was read from may have changed."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from napari_volio.storage.files import retry_while_in_use
from napari_volio.storage.locations import PathLike

_SECOND = 10**9
_UNSURE = "changed too recently to tell"


class Stamp(NamedTuple):
    """What changes when a file is written or replaced."""

    inode: int
    size: int
    modified: int  # in nanoseconds

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)

    @property
    def is_settled(self) -> bool:
        """A file system's clock ticks, and a second change within one tick leaves no trace."""
        tick = 2 * _SECOND if self.modified % _SECOND == 0 else _SECOND // 50
        return abs(time.time_ns() - self.modified) > tick


def stamp(path: PathLike) -> Stamp | None:
    """None if there is no such file."""
    try:
        return Stamp.of(retry_while_in_use(lambda: os.stat(path)))
    except (FileNotFoundError, NotADirectoryError):
        return None


class Watch:
    """Some files or keys, each with a way to look at it and what that showed.

    Attributes
    ----------
    is_costly
        Whether a look is a request to a server.
    """

    def __init__(self) -> None:
        self._seen: dict[str, tuple[Callable[[], object], object]] = {}
        self.is_costly = False

    @classmethod
    def of_file(cls, path: PathLike) -> Watch:
        """Call this before the file is read, so that a change in between is not missed."""
        return cls.of_stamp(path, stamp(path))

    @classmethod
    def of_stamp(cls, path: PathLike, seen: Stamp | None) -> Watch:
        """Like `of_file`, for a caller that has just taken the file's stamp."""
        watch = cls()
        watch.add(os.fspath(path), partial(stamp, os.fspath(path)), seen)
        return watch

    @classmethod
    def joined(cls, watches: Iterable[Watch]) -> Watch:
        """One watch over all that `watches` are over."""
        result = cls()
        for watch in watches:
            result._seen = watch._seen | result._seen
            result.is_costly |= watch.is_costly
        return result

    def add_file(self, path: PathLike) -> None:
        """Watch a local file too, which need not exist."""
        self._seen |= Watch.of_file(path)._seen

    def add(self, name: str, look: Callable[[], object], seen: object) -> None:
        """Watch anything else. `look` must pickle, and gave `seen`."""
        is_sure = not isinstance(seen, Stamp) or seen.is_settled
        self._seen[name] = look, seen if is_sure else _UNSURE

    def look_again(self) -> Watch | None:
        """None if nothing changed, or else a watch that starts from how things are now."""
        now = {name: look() for name, (look, _) in self._seen.items()}
        if all(now[name] == seen for name, (_, seen) in self._seen.items()):
            return None
        renewed = Watch()
        renewed.is_costly = self.is_costly
        for name, (look, _) in self._seen.items():
            renewed.add(name, look, now[name])
        return renewed

    def after_own_write(self, path: PathLike) -> Watch:
        """This watch, less the change that the caller has just made to the file's voxels."""
        renewed, name = Watch.joined([self]), os.fspath(path)
        if name in self._seen:
            renewed._seen[name] = self._seen[name][0], stamp(path)
        return renewed
