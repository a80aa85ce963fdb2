"""fsspec (kerchunk) references: keys that point at byte ranges of other files.

Each key has one of these entries:

- Text, which is the key's content. After the prefix "base64:" it is encoded.
- A JSON object, which is the content of a metadata key.
- `[target]`, for all of another file, or `[target, offset, length]` for a part of it.

fsspec's own reader renders templates with Jinja and chains protocols, which would run what a data
file says. Here a template is plain substitution, and a target is a path or one of our URLs.
"""

import base64
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlunsplit

from napari_volio.errors import (
    CorruptDataError,
    FormatError,
    MetadataError,
    OptionError,
    decoding,
    reading_from,
)
from napari_volio.storage.documents import checked, required
from napari_volio.storage.files import EVERYTHING
from napari_volio.storage.locations import Location, is_url, split_url
from napari_volio.storage.stores.base import FolderIndex, Store
from napari_volio.storage.stores.folder import FolderStore

_BASE64_PREFIX = "base64:"
_TEMPLATE = re.compile(r"{{\s*(\w+)\s*}}")
# Before a Windows drive, as in file:///C:/data, the third slash is no part of the path.
_FILE_SCHEME = re.compile(r"^file://(/(?=[A-Za-z]:))?")


class ReferenceStore(Store):
    """A store whose keys are listed in a JSON file.

    There may be millions of entries, so each is checked only when its key is read.

    Parameters
    ----------
    location
        The reference file. Relative targets start from its folder.
    document
        Its content. Version 1 has the entries under "refs", and version 0 has nothing else.

    Raises
    ------
    FormatError
        If it generates entries from a pattern.
    MetadataError
        If "refs" is not an object.

    Examples
    --------
    >>> _ = Path("scan.raw").write_bytes(b"header, voxels")
    >>> document = {"templates": {"u": "scan"}, "refs": {"0.0": ["{{u}}.raw", 8, 6]}}
    >>> ReferenceStore(Location.of("scan.json"), document).get("0.0")
    b'voxels'
    """

    kind = "a reference file"

    def __init__(self, location: Location, document: dict[str, Any]):
        super().__init__(location)
        if document.get("gen"):
            raise FormatError("Generated references ('gen') are not supported", location)
        with reading_from(location):
            self._entries = checked(document.get("refs", document), dict, "The value of 'refs'")
        self._templates = document.get("templates") or {}
        self._index = FolderIndex(list(self._entries))

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        with reading_from(self.location / key):
            if isinstance(entry, dict):
                data = json.dumps(entry).encode()
            elif isinstance(entry, str):
                data = _decode_text(entry)
            else:
                data = self._read_target(checked(entry, list, "A reference"))
        return data[span]

    def folders(self, prefix: str) -> list[str]:
        return self._index.under(prefix)

    def disk_paths(self, key: str) -> tuple[Path, ...]:
        targets = set()
        for entry in self._entries.values():
            if isinstance(entry, list) and entry and isinstance(entry[0], str):
                targets.add(entry[0])
        paths = list(super().disk_paths(key))
        for target in sorted(targets):
            # A malformed target names no file, and is reported when its key is read.
            with suppress(MetadataError):
                store, name = self._locate(target)
                path = store.path(name)
                if path is not None:
                    paths.append(path)
        return tuple(paths)

    def _read_target(self, entry: list[Any]) -> bytes:
        """Read the bytes that `[target]` or `[target, offset, length]` points at."""
        span = _span_of(entry)
        store, name = self._locate(checked(entry[0], str, "A reference's target"))
        data = store.get(name, span)
        if data is None or (span != EVERYTHING and len(data) != span.stop - span.start):
            raise CorruptDataError(
                "A referenced file is missing or too short",
                advice=f"The reference is to {store.location / name}.",
            )
        return data

    def _locate(self, target: str) -> tuple[Store, str]:
        """Find the store of the folder that a target is in, and the target's key there."""
        target = _TEMPLATE.sub(self._template_text, target)
        if is_url(target):
            return _locate_url(target)
        return _locate_file(_FILE_SCHEME.sub("", target), self.location.path.parent)

    def _template_text(self, placeholder: re.Match[str]) -> str:
        templates = checked(self._templates, dict, "The value of 'templates'")
        return required(templates, placeholder[1], str)


def _decode_text(entry: str) -> bytes:
    if entry.startswith(_BASE64_PREFIX):
        encoded = entry.removeprefix(_BASE64_PREFIX)
        with decoding("A reference's base64 text is malformed", raises=MetadataError):
            return base64.b64decode(encoded)
    with decoding("A reference's text is not valid Unicode", raises=MetadataError):
        return entry.encode()


def _span_of(entry: list[Any]) -> slice:
    """Work out which bytes of its target an entry points at."""
    if len(entry) == 1:
        return EVERYTHING
    if len(entry) != 3:
        raise MetadataError("A reference is neither [target] nor [target, offset, length]")
    offset = checked(entry[1], int, "A reference's offset")
    length = checked(entry[2], int, "A reference's length")
    if offset < 0 or length < 0:
        raise MetadataError("A reference's offset or length is negative")
    return slice(offset, offset + length)


def _locate_url(url: str) -> tuple[Store, str]:
    from napari_volio.storage.stores.remote import remote_store  # requests is slow to import

    try:
        parts = split_url(url)
    except OptionError:
        raise MetadataError("A reference's URL is malformed") from None
    folder, _, name = parts.path.rpartition("/")
    return remote_store(Location(urlunsplit(parts._replace(path=folder)))), unquote(name)


def _locate_file(target: str, start: Path) -> tuple[Store, str]:
    path = start / target
    if not os.path.exists(path):
        path = start / unquote(target)  # A file URL has %20 for a space, but a path need not.
        with decoding("A reference's target is not a file name", raises=MetadataError):
            encoded = os.fsencode(path)
        if b"\0" in encoded:
            raise MetadataError("A reference's target has a null character in it")
    return FolderStore(Location.of(path.parent)), path.name
