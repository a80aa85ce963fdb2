"""Lets zarr-python read a Zarr v3 array from one of our stores."""

import asyncio
import functools
from typing import Any, NoReturn

import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.abc.store import Store as ZarrStore
from zarr.storage import LocalStore, StorePath

from napari_volio.errors import FormatError
from napari_volio.formats.stores.base import EVERYTHING, Store


def open_array(store: Store, prefix: str, metadata: dict[str, Any], extra_codecs: list[str]) -> Any:
    if "tifffile" in extra_codecs:
        import tifffile.zarr

        if not hasattr(tifffile.zarr, "register_codec"):
            raise FormatError(f"{store.label(prefix)} needs a newer tifffile, for its Zarr codec")
        tifffile.zarr.register_codec()
    if any(name.startswith("imagecodecs_") for name in extra_codecs):
        import imagecodecs.zarr

        imagecodecs.zarr.register_codecs(verbose=False)
    folder = store.path(prefix)
    path = StorePath(LocalStore(folder)) if folder else StorePath(_Adapter(store), prefix)
    return zarr.Array.from_dict(path, dict(metadata))


class _Adapter(ZarrStore):
    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, store: Store):
        super().__init__(read_only=True)
        self._store = store
        # Every chunk of a shard asks for the index at its end again.
        self._tail = functools.lru_cache(256)(lambda key, size: store.get(key, slice(-size, None)))

    def __eq__(self, other: object) -> bool:
        return self is other

    def _read(self, key: str, wanted: Any) -> bytes | None:
        if isinstance(wanted, SuffixByteRequest):
            return self._tail(key, wanted.suffix)
        if isinstance(wanted, RangeByteRequest):
            return self._store.get(key, slice(wanted.start, wanted.end))
        return self._store.get(key, slice(wanted.offset, None) if wanted else EVERYTHING)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> list[Any]:
        return [await self.get(key, prototype, wanted) for key, wanted in key_ranges]

    def _unused(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("only chunks are read through this store")

    exists = set = delete = list = list_prefix = list_dir = _unused  # type: ignore[assignment]
