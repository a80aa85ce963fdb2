"""What Zarr and N5 need from a place that maps keys to bytes."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from napari_volio import limits
from napari_volio.arrays.tree import parsing
from napari_volio.errors import LimitError, MetadataError, RemoteError
from napari_volio.urls import without_credentials

EVERYTHING = slice(0, None)


class DeniedError(RemoteError):
    """Also what a bucket that may not be listed answers for a key that it does not have."""


def join(*keys: str) -> str:
    return "/".join(filter(None, keys))


def parse_json(data: bytes, label: str, limit: int = limits.METADATA_BYTES) -> dict[str, Any]:
    if len(data) > limit:
        raise LimitError(f"{label} is over the limit of {limit // limits.MIB} MiB for metadata")
    with parsing(label, "JSON"):
        document = json.loads(data)
    if not isinstance(document, dict):
        raise MetadataError(f"{label} holds no JSON object")
    return document


def read_json(path: Path, limit: int = limits.METADATA_BYTES) -> dict[str, Any]:
    with path.open("rb") as file:
        return parse_json(file.read(min(limit, path.stat().st_size) + 1), str(path), limit)


class Store(ABC):
    is_remote = False
    denied = False  # whether a server has refused to show some metadata
    kind = ""

    def __init__(self, location: str):
        self.location = location

    def label(self, key: str = "") -> str:
        return join(without_credentials(self.location).rstrip("/"), key)

    @abstractmethod
    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        """None only if the key does not exist. A negative `span.start` counts from the end."""

    @abstractmethod
    def folders(self, prefix: str) -> list[str]:
        """The folders directly under `prefix`; none if the store cannot list."""

    def get_metadata(self, key: str) -> bytes | None:
        """At most one byte over the limit."""
        return self.get(key, slice(0, limits.METADATA_BYTES + 1))

    def json(self, key: str) -> dict[str, Any] | None:
        try:
            data = self.get_metadata(key)
        except DeniedError:
            self.denied = True
            return None
        return None if data is None else parse_json(data, self.label(key))

    def path(self, key: str) -> Path | None:
        """Where `key` is, if it is a file or folder of its own."""
        return None

    def locations(self, key: str) -> tuple[Path, ...]:
        return () if self.is_remote else (self.path(key) or Path(self.location).resolve(),)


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
