"""fsspec (kerchunk) references: keys that point at byte ranges of other files.

fsspec's own reader renders templates with Jinja and chains protocols, which would run what a data
file says. Here a template is plain substitution, and a target is a path or one of our URLs.
"""

import base64
import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit

from napari_volio.errors import CorruptDataError, FormatError
from napari_volio.storage.files import EVERYTHING
from napari_volio.storage.locations import Location, is_url
from napari_volio.storage.stores.base import FolderIndex, Store
from napari_volio.storage.stores.folder import FolderStore


class ReferenceStore(Store):
    kind = "a reference file"

    def __init__(self, location: Location, document: dict[str, Any]):
        super().__init__(location)
        if document.get("gen"):
            raise FormatError(f"{location} generates references ('gen'), which is not supported")
        self._references = document.get("refs", document)
        self._templates = document.get("templates") or {}
        self._index = FolderIndex(list(self._references))

    def _target(self, text: str) -> tuple[Store, str]:
        target = re.sub(r"{{\s*(\w+)\s*}}", lambda match: self._templates[match[1]], text)
        if is_url(target):
            from napari_volio.storage.stores.remote import remote_store

            parts = urlsplit(target)
            folder, _, name = parts.path.rpartition("/")
            return remote_store(Location(urlunsplit(parts._replace(path=folder)))), unquote(name)
        target = re.sub(r"^file://(/(?=[A-Za-z]:))?", "", target)
        path = self.location.path.parent / target
        if not path.exists():
            path = self.location.path.parent / unquote(target)
        return FolderStore(Location.of(path.parent)), path.name

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        reference = self._references.get(key)
        if reference is None:
            return None
        if isinstance(reference, dict):
            reference = json.dumps(reference)
        if isinstance(reference, str):
            encoded = reference.startswith("base64:")
            return (base64.b64decode(reference[7:]) if encoded else reference.encode())[span]
        target, *extent = reference
        store, name = self._target(target)
        data = store.get(name, slice(extent[0], sum(extent)) if extent else EVERYTHING)
        if data is None or (extent and len(data) != extent[1]):
            where = store.location / name
            raise CorruptDataError(f"{self.location / key} refers to {where}, missing or too short")
        return data[span]

    def folders(self, prefix: str) -> list[str]:
        return self._index.under(prefix)

    def disk_paths(self, key: str) -> tuple[Path, ...]:
        targets = {item[0] for item in self._references.values() if isinstance(item, list)}
        files = [store.path(name) for store, name in map(self._target, sorted(targets))]
        return (*super().disk_paths(key), *filter(None, files))
