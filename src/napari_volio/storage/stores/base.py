"""What Zarr and N5 need from a place that maps keys to bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from napari_volio import limits
from napari_volio.errors import RemoteError
from napari_volio.storage.documents import parse_json
from napari_volio.storage.files import EVERYTHING
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch

T = TypeVar("T")

# Gives a span of one object, or None if there is no such object.
ReadSpan = Callable[[slice], bytes | None]


class DeniedError(RemoteError):
    """A server refused a key. Some do so for every key that they do not have."""


class Document(NamedTuple):
    """A metadata file."""

    content: dict[str, Any]
    watch: Watch  # says when to read it again
    written: object  # changes when it is written anew, even with the same content


class Store(ABC):
    """Keys and their bytes. A store holds nothing open, so it pickles and forks."""

    is_remote = False
    kind = ""

    def __init__(self, location: Location):
        self.location = location

    @abstractmethod
    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        """None only if the key does not exist. A negative `span.start` counts from the end."""

    @abstractmethod
    def folders(self, prefix: str) -> list[str]:
        """The folders directly under `prefix`; none if the store cannot list."""

    def read_parts(self, key: str, read: Callable[[ReadSpan, ReadSpan], T]) -> T:
        """Call `read` with ways to get spans of one and the same version of `key`.

        The first way is for the object's index, which a store may remember. The second is for
        the rest. `read` may be called again, if the object is replaced meanwhile.
        """
        return read(partial(self.get, key), partial(self.get, key))

    def get_at_most(self, key: str, limit: int) -> bytes | None:
        """All of `key`, though the store may stop once it has more than `limit` bytes."""
        return self.get(key, slice(0, limit + 1))

    def document(self, key: str) -> Document | None:
        """The JSON object at `key`; None if there is no such key."""
        data = self.get_at_most(key, limits.METADATA_BYTES)
        return (
            None if data is None else Document(parse_json(data, self.location / key), Watch(), None)
        )

    def watch_for(self, key: str) -> Watch:
        """A watch that notices if `key`, which is absent, appears. Not every store has one."""
        return Watch()

    def path(self, key: str) -> Path | None:
        """Where `key` is, if it is a file or folder of its own."""
        return None

    def disk_paths(self, key: str) -> tuple[Path, ...]:
        """The local files or folders that hold `key`."""
        return () if self.is_remote else (self.path(key) or self.location.path.resolve(),)


class FolderIndex:
    """The folders that a flat list of keys implies."""

    def __init__(self, keys: list[str]):
        self._folders: dict[str, set[str]] = {}
        for key in keys:
            folder = key.rpartition("/")[0]
            while folder:
                folder, _, name = folder.rpartition("/")
                siblings = self._folders.setdefault(folder, set())
                if name in siblings:
                    break
                siblings.add(name)

    def under(self, prefix: str) -> list[str]:
        return list(self._folders.get(prefix, ()))
