"""The few things that are remembered between runs."""

import contextlib

from napari.settings import get_settings

from napari_volio.errors import VolioError
from napari_volio.gui.contributions.patterns import preferred_patterns
from napari_volio.storage.documents import list_of, read_json
from napari_volio.storage.files import write_json
from napari_volio.storage.locations import without_credentials
from napari_volio.storage.paths import cache_folder

_RECENT_PATHS_FILE = "recent.json"
_MOST_RECENT_PATHS = 12


def recent_paths() -> list[str]:
    """List the paths and URLs that were last opened in the browser.

    Returns
    -------
    list of str
        The latest comes first. It is empty if the list in the cache folder is missing or damaged.
    """
    try:
        return list_of(read_json(cache_folder(_RECENT_PATHS_FILE)), "paths", str)
    except (OSError, VolioError):
        return []


def remember_path(path: str) -> None:
    """Put a path at the head of the recent ones, if the cache folder can be written.

    Parameters
    ----------
    path
        A path or URL. A URL's credentials are not stored.
    """
    paths = list(dict.fromkeys([without_credentials(path), *recent_paths()]))
    with contextlib.suppress(OSError):
        write_json(cache_folder(_RECENT_PATHS_FILE), {"paths": paths[:_MOST_RECENT_PATHS]})


def prefer_our_reader() -> None:
    """Make us napari's preferred reader for our own suffixes, so that drops skip the chooser."""
    plugins = get_settings().plugins
    ours = dict.fromkeys(preferred_patterns(), "napari-volio")
    # napari saves a setting when it is assigned, and not when it is changed in place.
    plugins.extension2reader = {**plugins.extension2reader, **ours}
