"""Zarr's consolidated metadata: a copy that other readers trust over the arrays' own."""

import warnings
from pathlib import Path

from napari_volio.errors import warn
from napari_volio.formats.stores.base import read_json


def refresh_consolidated(group: Path) -> None:
    """If `group` has such a copy. We read it only from servers."""
    v3 = group / "zarr.json"
    if not (
        (group / ".zmetadata").is_file()
        or (v3.is_file() and read_json(v3).get("consolidated_metadata"))
    ):
        return
    import zarr  # slow to import

    try:
        with warnings.catch_warnings(action="ignore"):  # of our staging folder, which is no node
            zarr.consolidate_metadata(group)
    except Exception as error:
        warn(f"{group}: its consolidated metadata is out of date, and cannot be renewed: {error}")
