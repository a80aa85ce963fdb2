"""The few things that are remembered between runs."""

import contextlib
import json

from napari.settings import get_settings

from napari_volio.gui.contributions.patterns import preferred_patterns
from napari_volio.storage.files import write_json
from napari_volio.storage.locations import without_credentials
from napari_volio.storage.paths import cache_folder

_RECENT = 12


def recent_paths() -> list[str]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return list(map(str, json.loads(cache_folder("recent.json").read_bytes())["paths"]))
    return []


def remember(path: str) -> None:
    paths = list(dict.fromkeys([without_credentials(path), *recent_paths()]))
    with contextlib.suppress(OSError):
        write_json(cache_folder("recent.json"), {"paths": paths[:_RECENT]})


def prefer_our_reader() -> None:
    plugins = get_settings().plugins
    plugins.extension2reader = {
        **plugins.extension2reader,
        **dict.fromkeys(preferred_patterns(), "napari-volio"),
    }
