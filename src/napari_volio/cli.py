"""The `volio` command."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.progress import Progress
from rich.text import Text
from rich.tree import Tree

from napari_volio import (
    VolioError,
    VolioWarning,
    build_pyramid,
    export_roi,
    open_ds,
    open_multiscale,
    write_references,
)
from napari_volio.arrays.levels import as_labels
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.built_levels import with_built_levels
from napari_volio.datasets.listing import describe, summary
from napari_volio.datasets.locating import locate
from napari_volio.datasets.names import local_path
from napari_volio.datasets.opening import volumes_at
from napari_volio.datasets.overrides import Overrides
from napari_volio.datasets.slots.finding import split_container
from napari_volio.errors import NotAVolumeError, OptionError, RemoteError
from napari_volio.export import running
from napari_volio.export.batch import NAME_TEMPLATE, plan_outputs
from napari_volio.export.destinations.base import ExportOptions
from napari_volio.export.regions.lists import load_regions
from napari_volio.export.regions.ranges import parse_numbers, parse_ranges
from napari_volio.export.regions.region import Region
from napari_volio.export.running import Report
from napari_volio.sample import write_sample
from napari_volio.storage.locations import without_credentials

app = typer.Typer(
    help="Look at, cut and convert Zarr, N5, HDF5, KLB and TIFF volumes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Source = Annotated[str, typer.Argument(help="A path or URL. It may reach inside: a.h5/volumes/raw")]


def option(text: str, *names: str, panel: str | None = None) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


def _printable(text: str) -> str:
    """Names from files must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@contextlib.contextmanager
def _bar(title: str) -> Iterator[Report]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title)
        yield lambda done, total: progress.update(task, completed=done, total=total)


@app.command()
def info(path: Source, as_json: Annotated[bool, option("Print JSON.", "--json")] = False) -> None:
    """Show the volumes in a container, with shapes and geometry."""
    volumes, label = list(volumes_at(locate(path))), without_credentials(path)
    if not volumes:
        raise NotAVolumeError(f"{label} holds no volume")
    if as_json:
        print(json.dumps([describe(volume) for volume in volumes], indent=1))
        return
    branches: dict[tuple[str, ...], Tree] = {(): Tree(Text(_printable(label), "bold"))}
    for volume in volumes:
        parts = tuple(filter(None, describe(volume)["name"].split("/")))
        for depth, name in enumerate(parts, 1):
            if parts[:depth] not in branches:
                branches[parts[:depth]] = branches[parts[: depth - 1]].add(
                    Text(_printable(name), "bold")
                )
        lines = (f"{key + ':':12}{_printable(text)}" for key, text in summary(volume).items())
        branches[parts].add(Text("\n".join(lines)))
    Console().print(branches[()])


@app.command()
def view(paths: Annotated[list[str] | None, typer.Argument(help="Paths or URLs.")] = None) -> None:
    """Open napari with these volumes and the widgets."""
    launch = _gui()
    launch.open_viewer(paths or [])
    launch.run()


def _has_display() -> bool:
    return sys.platform != "linux" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )


def _gui() -> Any:
    if not _has_display():
        raise OptionError("there is no display; `volio info` and `volio export` need none")
    os.environ.setdefault(
        "NAPARI_ASYNC", "1"
    )  # for this run only: the setting itself would be saved
    try:
        from napari_volio.gui import launch
    except ImportError as error:
        cause = str(error).partition("\n")[0]
        raise OptionError(f"{cause} Install napari-volio[qt].") from error
    return launch


@app.command()
def export(
    source: Source,
    destination: Annotated[
        str, typer.Argument(help="out.zarr, .n5, .h5 or .ome.tif, or out.zarr/NAME")
    ],
    roi: Annotated[
        str | None, option("z0:z1,y0:y1,x0:x1 in world units. Default: everything.")
    ] = None,
    voxels: Annotated[bool, option("--roi is in voxels of the chosen level.", "--voxels")] = False,
    rois: Annotated[Path | None, option("A CSV or JSON list of regions.")] = None,
    name: Annotated[
        str | None, option("The output's name; may use {roi}, {layer}, {index}.")
    ] = None,
    level: Annotated[int, option("The source level to cut from.")] = 0,
    channel: Annotated[str | None, option("Only this channel.")] = None,
    overwrite: Annotated[bool, option("Replace an output of that name.", "--overwrite")] = False,
    scheduler: Annotated[str | None, option("Address of a dask.distributed scheduler.")] = None,
    pyramid: Annotated[bool, option("Write coarser levels too.", panel="Format")] = True,
    labels: Annotated[
        bool | None, option("Ids or intensities.", "--labels/--image", panel="Format")
    ] = None,
    codec: Annotated[
        str, option("blosc-zstd, blosc-lz4, zstd, gzip, none.", panel="Format")
    ] = "default",
    chunks: Annotated[str | None, option("Such as 64,64,64.", panel="Format")] = None,
    shards: Annotated[str | None, option("Such as 512,512,512. Zarr v3.", panel="Format")] = None,
    zarr_format: Annotated[
        int | None, option("2 or 3, for a new container.", panel="Format")
    ] = None,
    voxel_size: Annotated[str | None, option("Such as 40,4,4.", panel="Override")] = None,
    offset: Annotated[str | None, option("Such as 0,0,0.", panel="Override")] = None,
    unit: Annotated[str | None, option("Such as nm.", panel="Override")] = None,
    axes: Annotated[str | None, option("Such as czyx.", panel="Override")] = None,
) -> None:
    """Cut regions out of a volume, or convert all of it."""
    if roi and rois:
        raise OptionError("give --roi or --rois, not both")
    overrides = Overrides(
        parse_numbers(voxel_size, "--voxel-size"), parse_numbers(offset, "--offset"), unit, axes
    )
    volume = open_multiscale(source)
    volume = overrides.apply(with_built_levels(volume) if level else volume)
    if volume.info.is_labels if labels is None else labels:
        volume = as_labels(volume)
    volume = volume.channel(tuple(map(int, parse_numbers(channel, "--channel") or ())))
    if roi:
        chosen = volume.level(level)
        volume, level = Multiscale([chosen]).crop(parse_ranges(roi, chosen, voxels)), 0
    container, inner = split_container(local_path(destination))
    template = "/".join(
        filter(None, (inner, name or (NAME_TEMPLATE if rois else "" if inner else "{layer}")))
    )
    regions = load_regions(rois) if rois else [Region("roi")]
    outputs, missed = plan_outputs(
        {_short_name(volume): volume}, regions, container, template, level
    )
    if missed:
        raise OptionError(f"{missed[0]}; nothing was written")
    options = ExportOptions(
        overwrite=overwrite,
        pyramid=pyramid,
        labels=labels,
        chunks=parse_numbers(chunks, "--chunks"),
        shards=parse_numbers(shards, "--shards"),
        compressor=codec,
        zarr_format=zarr_format,
    )
    with _client(scheduler) as client:
        for output in outputs:
            with _bar("Exporting") as report:
                output.write(replace(options, client=client), running.Progress(report))
            print(_printable(output.label))


def _short_name(volume: Multiscale) -> str:
    origin = volume[0].origin
    last = origin.ds_name.rpartition("/")[2] if origin else "volume"
    return origin.location.stem if origin and not last.strip("0123456789") else last


def _client(address: str | None) -> Any:
    if address is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client

        return Client(address, set_as_default=False)
    except ImportError:
        raise OptionError("--scheduler needs napari-volio[distributed]") from None
    except (OSError, ValueError) as error:
        raise RemoteError(f"no scheduler answers at {address}: {error}") from error


@app.command()
def pyramid(
    path: Source, cache: Annotated[bool, option("Store it in the cache folder.", "--cache")] = False
) -> None:
    """Build the coarser levels that a volume lacks, beside it. The volume is not changed."""
    with _bar("Building") as report:
        built = build_pyramid(
            open_multiscale(path), "cache" if cache else "beside", progress=report
        )
    print(built or "No level is missing.")


@app.command()
def references(
    path: Annotated[str, typer.Argument(help="A TIFF, or a folder or glob of them.")],
    destination: Annotated[Path, typer.Argument(help="The JSON file to write.")],
    url: Annotated[str | None, option("Where the TIFF's folder will be served.")] = None,
    overwrite: Annotated[bool, option("Replace a reference file.", "--overwrite")] = False,
) -> None:
    """Write an fsspec (kerchunk) reference file, so that Zarr readers can open TIFFs."""
    print(write_references(path, destination, url=url, overwrite=overwrite))


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(help="Where to write the sample.")] = Path("volio-demo"),
    headless: Annotated[bool, option("Check an export, without napari.", "--headless")] = False,
) -> None:
    """Write a sample in all five formats, and open it."""
    paths = write_sample(folder)
    if _has_display() and not headless:
        _gui().show_demo(paths, folder / "crops.zarr")
        return
    for path in paths:
        source = open_ds(path, "raw" if path.suffix == ".zarr" else None)
        part = source[parse_ranges("4:16,40:200,60:260", source, in_voxels=True)]
        name = path.suffix.lstrip(".")
        crop = export_roi(source, part.roi, folder / "crops.zarr", name, overwrite=True)[0]
        if not (np.array_equal(crop, part) and crop.translation.is_close(part.translation)):
            raise VolioError(f"{crop.label} differs from {source.label}")
        print(f"{path.name:15} -> crops.zarr/{name:5} {crop.shape}: same voxels, same position")


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if issubclass(category, VolioWarning):
        print(f"warning: {_printable(str(message))}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    logging.getLogger("tifffile").addHandler(logging.NullHandler())  # our own error says it
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows redirects in a code page of few letters
        sys.stdout.reconfigure(errors="backslashreplace")
    # A cluster ends a job so, and staging must be cleared then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (VolioError, OSError) as error:
        sys.exit(f"error: {_printable(str(error))}")
