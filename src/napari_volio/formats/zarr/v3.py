"""Zarr v3: reading and writing `zarr.json`, which holds all the metadata of a group or array."""

from functools import partial
from pathlib import Path
from typing import Any

from napari_volio.formats.keyed_arrays import Description, StoredArray, optional_or_empty
from napari_volio.formats.writing import ArraySpec
from napari_volio.formats.zarr.v3_arrays import open_array
from napari_volio.formats.zarr.v3_codecs import SHARDING, Chain, compressor_chain
from napari_volio.storage.files import write_json
from napari_volio.storage.locations import join_keys
from napari_volio.storage.stores.base import Store

FORMAT = "Zarr v3"
DOCUMENTS = ("zarr.json",)


def describe(store: Store, prefix: str) -> Description | None:
    """Read the Zarr v3 metadata of one folder.

    Parameters
    ----------
    store
        The container.
    prefix
        The folder's path in it.

    Returns
    -------
    Description or None
        None if the folder has no `zarr.json`.

    Raises
    ------
    MetadataError
        If that file is malformed.
    """
    document = store.document(join_keys(prefix, "zarr.json"))
    if document is None:
        return None
    metadata = document.content
    attrs = optional_or_empty(metadata, "attributes", dict)
    if metadata.get("node_type") == "array":
        return Description(
            attrs,
            document.watch,
            open_source=partial(open_array, StoredArray(store, prefix, document, describe)),
            axes=_axis_names(metadata),
        )
    consolidated = optional_or_empty(metadata, "consolidated_metadata", dict)
    if store.is_remote:
        paths = optional_or_empty(consolidated, "metadata", dict)
        return Description(attrs, document.watch, listed=tuple(paths))
    return Description(attrs, document.watch)


def _axis_names(metadata: dict[str, Any]) -> tuple[str, ...] | None:
    """Take the names of the axes, unless one of them has none. Text gives one letter to each."""
    names = metadata.get("dimension_names")
    if not isinstance(names, str):
        names = optional_or_empty(metadata, "dimension_names", list)
    return tuple(names) if names and all(names) else None


def write_group(container: Path, name: str, attrs: dict[str, Any]) -> None:
    """Make a Zarr v3 group.

    Parameters
    ----------
    container, name, attrs
        As for `Writer.write_group`.
    """
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attrs}
    write_json(container / name / "zarr.json", metadata)


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    """Make a Zarr v3 array that has no chunks yet.

    Parameters
    ----------
    container, name, spec, attrs
        As for `Writer.write_array`.

    Raises
    ------
    OptionError
        If Zarr v3 does not have the codec.
    """
    # The grid is that of the keys. With shards, the chunks are a setting of the sharding codec.
    grid = {"name": "regular", "configuration": {"chunk_shape": spec.shards or spec.chunks}}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": spec.shape,
        "data_type": spec.dtype.name,
        "chunk_grid": grid,
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": spec.dtype.type(0).item(),
        "codecs": _chain_for(spec),
        "dimension_names": spec.axis_names,
        "attributes": attrs,
    }
    write_json(container / name / "zarr.json", metadata)


def _chain_for(spec: ArraySpec) -> Chain:
    little_endian = {"name": "bytes", "configuration": {"endian": "little"}}
    chain = [little_endian, *compressor_chain(spec.codec, spec.dtype.itemsize)]
    if not spec.shards:
        return chain
    sharding = {
        "chunk_shape": spec.chunks,
        "codecs": chain,
        "index_codecs": [little_endian, {"name": "crc32c"}],
        "index_location": "end",
    }
    return [{"name": SHARDING, "configuration": sharding}]
