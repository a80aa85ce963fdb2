"""The `volio` command.

Each function under `app.command` is a subcommand. Its docstring and the annotations of its
parameters are what `--help` shows, so they are written for users.
"""

from __future__ import annotations

import contextlib
import io
import json
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.progress import Progress as ProgressDisplay
from rich.text import Text
from rich.tree import Tree

from napari_volio import (
    Array,
    VolioError,
    VolioWarning,
    build_pyramid,
    export_roi,
    open_ds,
    open_multiscale,
    write_references,
)
from napari_volio.arrays.info import CHANNEL_COLORS, Channel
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
from napari_volio.export.batch import NAME_TEMPLATE, Output, plan_outputs
from napari_volio.export.destinations.base import ExportOptions
from napari_volio.export.destinations.registry import usual_suffixes
from napari_volio.export.regions.lists import load_regions
from napari_volio.export.regions.ranges import parse_numbers, parse_ranges
from napari_volio.export.regions.region import Region
from napari_volio.export.running import Progress, Report
from napari_volio.formats.writing import NAMED_CODECS
from napari_volio.sample import write_sample
from napari_volio.storage.locations import join_keys, without_credentials

app = typer.Typer(
    help="Look at, cut and convert Zarr, N5, HDF5, KLB and TIFF volumes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_Source = Annotated[
    str, typer.Argument(help="A path or URL. It may reach inside: a.h5/volumes/raw")
]
_DESTINATION_HELP = f"A name that ends in one of {usual_suffixes()}, or out.zarr/NAME"
_CODEC_HELP = f"{', '.join(NAMED_CODECS)}."
# The voxels that the demo exports from each file of the sample.
_DEMO_RANGES = "4:16,40:200,60:260"


def _option(text: str, *names: str, panel: str | None = None) -> Any:
    """Declare an option, with its help text and the box of `--help` that it is listed in."""
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


@app.command()
def info(path: _Source, as_json: Annotated[bool, _option("Print JSON.", "--json")] = False) -> None:
    """Show the volumes in a container, with shapes and geometry."""
    volumes = list(volumes_at(locate(path)))
    shown_path = without_credentials(path)
    if not volumes:
        raise NotAVolumeError("The container holds no volume", shown_path)
    if as_json:
        print(json.dumps([describe(volume) for volume in volumes], indent=1))
    else:
        Console().print(_tree_of(volumes, shown_path))


def _tree_of(volumes: Sequence[Multiscale], title: str) -> Tree:
    """Make a branch for each group and volume, and put each volume's summary under it."""
    root = Tree(Text(_printable(title), "bold"))
    branches: dict[str, Tree] = {}
    for volume in volumes:
        branch = root
        branch_path = ""
        names = [name for name in describe(volume)["name"].split("/") if name]
        for name in names:
            branch_path += f"/{name}"
            if branch_path not in branches:
                branches[branch_path] = branch.add(Text(_printable(name), "bold"))
            branch = branches[branch_path]
        lines = [f"{key + ':':12}{_printable(text)}" for key, text in summary(volume).items()]
        branch.add(Text("\n".join(lines)))
    return root


@app.command()
def view(paths: Annotated[list[str] | None, typer.Argument(help="Paths or URLs.")] = None) -> None:
    """Open napari with these volumes and the widgets."""
    launch = _import_launcher()
    launch.open_viewer(paths or [])
    launch.run()


def _has_display() -> bool:
    on_linux = sys.platform == "linux"
    if not on_linux:
        return True
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _import_launcher() -> ModuleType:
    """Import `gui.launch`, and with it napari and Qt, which the other commands do without."""
    if not _has_display():
        raise OptionError(
            "There is no display", advice="`volio info` and `volio export` need none."
        )
    try:
        from napari_volio.gui import launch
    except ImportError as error:
        first_line = str(error).partition("\n")[0]
        raise OptionError(
            f"The viewer cannot be loaded ({first_line})", advice="Install napari-volio[qt]."
        ) from error
    return launch


@app.command()
def export(
    source: _Source,
    destination: Annotated[str, typer.Argument(help=_DESTINATION_HELP)],
    roi: Annotated[
        str | None, _option("z0:z1,y0:y1,x0:x1 in world units. Default: everything.")
    ] = None,
    voxels: Annotated[bool, _option("--roi is in voxels of the chosen level.", "--voxels")] = False,
    rois: Annotated[Path | None, _option("A CSV or JSON list of regions.")] = None,
    name: Annotated[
        str | None, _option("The output's name; may use {roi}, {layer}, {index}.")
    ] = None,
    level: Annotated[int, _option("The source level to cut from.")] = 0,
    channel: Annotated[str | None, _option("Only this channel.")] = None,
    overwrite: Annotated[bool, _option("Replace an output of that name.", "--overwrite")] = False,
    scheduler: Annotated[str | None, _option("Address of a dask.distributed scheduler.")] = None,
    pyramid: Annotated[bool, _option("Write coarser levels too.", panel="Format")] = True,
    labels: Annotated[
        bool | None, _option("Ids or intensities.", "--labels/--image", panel="Format")
    ] = None,
    codec: Annotated[str, _option(_CODEC_HELP, panel="Format")] = "default",
    chunks: Annotated[str | None, _option("Such as 64,64,64.", panel="Format")] = None,
    shards: Annotated[str | None, _option("Such as 512,512,512. Zarr v3.", panel="Format")] = None,
    zarr_format: Annotated[
        int | None, _option("2 or 3, for a new container.", panel="Format")
    ] = None,
    voxel_size: Annotated[str | None, _option("Such as 40,4,4.", panel="Override")] = None,
    offset: Annotated[str | None, _option("Such as 0,0,0.", panel="Override")] = None,
    unit: Annotated[str | None, _option("Such as nm.", panel="Override")] = None,
    axes: Annotated[str | None, _option("Such as czyx.", panel="Override")] = None,
) -> None:
    """Cut regions out of a volume, or convert all of it."""
    if roi and rois:
        raise OptionError("Give --roi or --rois, not both")
    overrides = Overrides(
        voxel_size=parse_numbers(voxel_size, "--voxel-size"),
        offset=parse_numbers(offset, "--offset"),
        unit=unit,
        axes=axes,
    )
    volume = _open_source(source, level, overrides, labels)
    volume = _pick_channel(volume, channel)
    if roi:
        volume = _crop_level(volume.level(level), roi, in_voxels=voxels)
        level = 0  # the crop has no other level
    outputs = _plan_export(volume, level, rois, destination, name)
    options = ExportOptions(
        overwrite=overwrite,
        pyramid=pyramid,
        labels=labels,
        chunks=parse_numbers(chunks, "--chunks"),
        shards=parse_numbers(shards, "--shards"),
        compressor=codec,
        zarr_format=zarr_format,
    )
    with _connect(scheduler) as client:
        _write_outputs(outputs, replace(options, client=client))


def _open_source(source: str, level: int, overrides: Overrides, labels: bool | None) -> Multiscale:
    volume = open_multiscale(source)
    if level != 0:  # it may be a level that `volio pyramid` has built
        volume = with_built_levels(volume)
    volume = overrides.apply(volume)
    if labels is None:
        labels = volume.info.is_labels
    # This must be done while all levels are at hand, since one of means is computed anew from ids.
    return as_labels(volume) if labels else volume


def _pick_channel(volume: Multiscale, channel: str | None) -> Multiscale:
    numbers = parse_numbers(channel, "--channel")
    if numbers is None:
        return volume
    if any(number != int(number) for number in numbers):
        raise OptionError(f"--channel takes whole numbers, not {channel!r}")
    picked = volume.channel(tuple(int(number) for number in numbers))
    if volume[0].n_channel_dims != 1 or volume.info.is_labels or volume.info.rgb:
        return picked
    return _in_its_color(picked, int(numbers[0]), volume[0].shape[0])


def _in_its_color(picked: Multiscale, index: int, channel_count: int) -> Multiscale:
    """Keep the colour that a channel has among the others. In grey, its export would hide them."""
    channel = picked.info.channels[0] if picked.info.channels else Channel()
    if channel.color not in (None, "FFFFFF") or not 1 < channel_count <= len(CHANNEL_COLORS):
        return picked
    return picked.with_info(channels=(replace(channel, color=CHANNEL_COLORS[index]),))


def _crop_level(level: Array, ranges: str, in_voxels: bool) -> Multiscale:
    return Multiscale([level]).crop(parse_ranges(ranges, level, in_voxels))


def _plan_export(
    volume: Multiscale, level: int, region_list: Path | None, destination: str, name: str | None
) -> list[Output]:
    """Plan an output for each region of the list, or else one for the whole volume."""
    container, path_inside = split_container(local_path(destination))
    template = _name_template(path_inside, name, has_list=region_list is not None)
    regions = load_regions(region_list) if region_list else [Region("roi")]
    volumes = {_layer_name(volume): volume}
    outputs, missed = plan_outputs(volumes, regions, container, template, level)
    if missed:
        raise OptionError(missed[0], advice="Nothing was written.")
    return outputs


def _name_template(path_inside: str, name: str | None, has_list: bool) -> str:
    """Put `--name`, or its default, below the path that the destination has in its container."""
    if name:
        return join_keys(path_inside, name)
    if has_list:
        return join_keys(path_inside, NAME_TEMPLATE)
    return path_inside or "{layer}"


def _layer_name(volume: Multiscale) -> str:
    """Name a volume after its dataset, or after its file if the dataset has at most a number."""
    origin = volume[0].origin
    if origin is None:
        return "volume"
    dataset_name = origin.ds_name.rpartition("/")[2]
    if re.fullmatch("[0-9]*", dataset_name):
        return origin.location.stem
    return dataset_name


def _connect(scheduler: str | None) -> contextlib.AbstractContextManager[Any]:
    """Connect to a cluster. The context gives its client, or None if no scheduler is named."""
    if scheduler is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client

        return Client(scheduler, set_as_default=False)
    except ImportError:
        raise OptionError("The option --scheduler needs napari-volio[distributed]") from None
    except (OSError, ValueError) as error:
        raise RemoteError(f"No scheduler answers ({error})", scheduler) from error


def _write_outputs(outputs: Sequence[Output], options: ExportOptions) -> None:
    for output in outputs:
        with _progress_bar("Exporting") as report:
            output.write(options, Progress(report))
        print(_printable(output.label))


@app.command()
def pyramid(
    path: _Source,
    cache: Annotated[bool, _option("Store it in the cache folder.", "--cache")] = False,
) -> None:
    """Build the coarser levels that a volume lacks, beside it. The volume is not changed."""
    with _progress_bar("Building") as report:
        volume = open_multiscale(path)
        folder = build_pyramid(volume, "cache" if cache else "beside", progress=report)
    print(folder or "No level is missing.")


@app.command()
def references(
    path: Annotated[str, typer.Argument(help="A TIFF, or a folder or glob of them.")],
    destination: Annotated[Path, typer.Argument(help="The JSON file to write.")],
    url: Annotated[str | None, _option("Where the TIFF's folder will be served.")] = None,
    overwrite: Annotated[bool, _option("Replace a reference file.", "--overwrite")] = False,
) -> None:
    """Write an fsspec (kerchunk) reference file, so that Zarr readers can open TIFFs."""
    print(write_references(path, destination, url=url, overwrite=overwrite))


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(help="Where to write the sample.")] = Path("volio-demo"),
    headless: Annotated[bool, _option("Check an export, without napari.", "--headless")] = False,
) -> None:
    """Write a sample in all five formats, and open it."""
    paths = write_sample(folder)
    crops = folder / "crops.zarr"
    if _has_display() and not headless:
        _import_launcher().show_demo(paths, crops)
        return
    for path in paths:
        _check_an_export(path, crops)


def _check_an_export(path: Path, crops: Path) -> None:
    """Export a part of one file of the sample, and compare the result with that part."""
    ds_name = "raw" if path.suffix == ".zarr" else None  # the Zarr has the labels too
    source = open_ds(path, ds_name)
    part = source[parse_ranges(_DEMO_RANGES, source, in_voxels=True)]
    name = path.suffix.lstrip(".")
    crop = export_roi(source, part.roi, crops, name, overwrite=True)[0]
    if not (np.array_equal(crop, part) and crop.translation.is_close(part.translation)):
        raise VolioError("The export differs from its source", crop.label)
    print(f"{path.name:15} -> {crops.name}/{name:5} {crop.shape}: same voxels, same position")


def _printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot steer the terminal."""
    characters = []
    for character in text:
        if character.isprintable():
            characters.append(character)
        else:
            characters.append(character.encode("unicode_escape").decode())
    return "".join(characters)


@contextlib.contextmanager
def _progress_bar(title: str) -> Iterator[Report]:
    """Show a bar while the block runs, if there is a terminal. Give the function that moves it."""
    console = Console(stderr=True)
    with ProgressDisplay(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    """Print one of our warnings as one line. Those of other libraries are not shown."""
    if issubclass(category, VolioWarning):
        print(f"warning: {_printable(str(message))}", file=sys.stderr)


def main() -> None:
    """Run the command. An error that is no bug ends it with one line and the exit code 1."""
    warnings.showwarning = _show_warning
    # tifffile logs the damage that our own error reports.
    logging.getLogger("tifffile").addHandler(logging.NullHandler())
    # Windows encodes redirected output in a code page, which lacks most letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A cluster ends a job with SIGTERM. Treating that like Ctrl-C lets an export remove its draft.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (VolioError, OSError) as error:
        sys.exit(f"error: {_printable(str(error))}")
