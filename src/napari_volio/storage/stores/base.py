"""What Zarr and N5 need from a place that maps keys to bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from napari_volio import limits
from napari_volio.errors import RemoteError, reading_metadata
from napari_volio.storage.documents import parse_json
from napari_volio.storage.files import EVERYTHING
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch

T = TypeVar("T")

# A function that gives a span of one key's bytes, or None if there is no such key.
ReadSpan = Callable[[slice], bytes | None]


class DeniedError(RemoteError):
    """A server refused a key. Some do so for every key that they do not have."""


class Document(NamedTuple):
    """A metadata file.

    Attributes
    ----------
    content
        Its JSON object.
    watch
        Says when to read it again.
    written
        Changes when the file is written anew, even with the same content. None if the store
        cannot tell.
    """

    content: dict[str, Any]
    watch: Watch
    written: object


class Store(ABC):
    """Keys and their bytes. A store holds nothing open, so it can be pickled and forked.

    A key is a path inside the container, with "/" between the names. A subclass needs only `get`
    and `folders`.

    Parameters
    ----------
    location
        The container's folder, file or URL.

    Attributes
    ----------
    location
        As given.
    is_remote
        Whether reading a key is a request to a server.
    kind
        What the store is called in a message, such as "a zip file".
    """

    is_remote = False
    kind = ""

    def __init__(self, location: Location):
        self.location = location

    @abstractmethod
    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        """Read the bytes of a key.

        Parameters
        ----------
        key
            It need not exist.
        span
            The part to read. A negative start counts from the end.

        Returns
        -------
        bytes or None
            None only if the key does not exist, since that is read as an unwritten chunk.

        Raises
        ------
        VolioError, OSError
            If the key may exist, but cannot be read.
        """

    @abstractmethod
    def folders(self, prefix: str) -> list[str]:
        """List the folders directly within one folder.

        Parameters
        ----------
        prefix
            The folder's key. Empty for the root.

        Returns
        -------
        list of str
            Their names, in any order. Empty if this kind of store cannot list.

        Raises
        ------
        MetadataError
            If the folder cannot be read.
        """

    def read_parts(self, key: str, read: Callable[[ReadSpan, ReadSpan], T]) -> T:
        """Read several spans of one and the same version of a key, such as a shard.

        Parameters
        ----------
        key
            It need not exist.
        read
            Is given two ways to get spans. The first is for the shard's index, which a store may
            remember, and the second for the rest. It is called again if the key is replaced
            meanwhile.

        Returns
        -------
        What `read` returned.
        """
        return read(partial(self.get, key), partial(self.get, key))

    def get_at_most(self, key: str, limit: int) -> bytes | None:
        """Read all of a key, unless it is much longer than it should be.

        Parameters
        ----------
        key
            It need not exist.
        limit
            The store may stop once it has more bytes than this.

        Returns
        -------
        bytes or None
            As for `get`. A result that is longer than `limit` may be incomplete.
        """
        return self.get(key, slice(0, limit + 1))

    def document(self, key: str) -> Document | None:
        """Read a key that holds a JSON object.

        Parameters
        ----------
        key
            It need not exist.

        Returns
        -------
        Document or None
            None if there is no such key.

        Raises
        ------
        MetadataError
            If it is malformed, or the system cannot read it.
        LimitError
            If it is longer than `limits.METADATA_BYTES`.
        """
        location = self.location / key
        with reading_metadata(location):
            data = self.get_at_most(key, limits.METADATA_BYTES)
        if data is None:
            return None
        return Document(parse_json(data, location), Watch(), written=None)

    def expect_documents(self, keys: Iterable[str]) -> None:  # noqa: B027
        """Say which keys `document` may soon be asked for, so that a server gets them together.

        This does not wait for their replies, and never fails. A local store ignores it.

        Parameters
        ----------
        keys
            The likeliest first. They need not exist.
        """

    def expect_listing(self, prefix: str) -> None:  # noqa: B027
        """Do for `folders` what `expect_documents` does for `document`.

        Parameters
        ----------
        prefix
            The folder's key. It need not exist.
        """

    def watch_for(self, key: str) -> Watch:
        """Watch for a key to appear.

        Parameters
        ----------
        key
            It was just found to be absent.

        Returns
        -------
        Watch
            One that never reports a change, if this kind of store cannot tell cheaply.
        """
        return Watch()

    def path(self, key: str) -> Path | None:
        """Find a key on the disk.

        Parameters
        ----------
        key
            It need not exist.

        Returns
        -------
        Path or None
            With links resolved. None if keys are not files and folders of their own.
        """
        return None

    def disk_paths(self, key: str) -> tuple[Path, ...]:
        """Name the local files or folders that hold a key, and so must not be overwritten.

        Parameters
        ----------
        key
            That of an array or group.

        Returns
        -------
        tuple of Path
            Empty for a remote store.
        """
        if self.is_remote:
            return ()
        return (self.path(key) or self.location.path.resolve(),)


class FolderIndex:
    """The folders that a flat list of keys implies.

    Parameters
    ----------
    keys
        Those of files. A folder's own key counts only if it ends in "/".

    Examples
    --------
    >>> FolderIndex(["raw/.zattrs", "raw/s0/0.0", "raw/s0/0.1"]).under("raw")
    ['s0']
    """

    def __init__(self, keys: list[str]):
        self._children: dict[str, set[str]] = {}
        for key in keys:
            folder = key.rpartition("/")[0]
            while folder:
                parent, _, name = folder.rpartition("/")
                siblings = self._children.setdefault(parent, set())
                if name in siblings:
                    break  # The folders above it are known too.
                siblings.add(name)
                folder = parent

    def under(self, prefix: str) -> list[str]:
        """List the folders directly within one folder.

        Parameters
        ----------
        prefix
            The folder's key. Empty for the root.

        Returns
        -------
        list of str
            Their names, in any order.
        """
        return list(self._children.get(prefix, ()))
