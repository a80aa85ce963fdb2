"""Building pyramids in the background, for the browser and for the sign on the canvas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.export.built_pyramid import Where, build_pyramid
from napari_volio.gui.messages import show_info
from napari_volio.gui.widgets.jobs import JobBar


def start_building_pyramids(
    job: JobBar,
    volumes: Sequence[Multiscale],
    where: Where,
    on_built: Callable[[], None] = lambda: None,
) -> None:
    """Start to build the missing levels of some volumes. A notification says when that is done.

    Parameters
    ----------
    job
        Runs the work, and shows its progress.
    volumes, where
        As for `build_pyramid`.
    on_built
        Is called on the GUI thread if all goes well.
    """

    def build_all() -> list[Path | None]:
        return [
            build_pyramid(volume, where, progress=job.report, cancel=job.cancel)
            for volume in volumes
        ]

    def report(paths: list[Path | None]) -> None:
        on_built()
        if any(paths):
            show_info("The pyramid is built", advice="Add the volume again to use it.")
        else:
            show_info("No level is missing")

    job.start(build_all, report)
