"""Many regions of many volumes in one run: naming the outputs, and checking them together."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_volio.arrays.array import Array
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.names import checked_name, local_path, safe_name
from napari_volio.errors import OptionError, RoiError
from napari_volio.export.destinations.base import Destination, ExportOptions
from napari_volio.export.destinations.registry import destination_for, holds_one_image, image_suffix
from napari_volio.export.exporting import export_volume
from napari_volio.export.publishing import disk_paths_of
from napari_volio.export.regions.region import Region
from napari_volio.export.running import Progress
from napari_volio.storage.locations import PathLike

NAME_TEMPLATE = "{roi}/{layer}"
_FIELD = re.compile(r"{([^{}]*)}")


@dataclass(frozen=True)
class Output:
    """One region of one volume, and where it is to be written.

    Attributes
    ----------
    array
        The voxels in the region. They have not been read yet.
    filename
        The container or image file.
    name
        The output's path in the container, or the image's name.
    layer
        The name of the volume that it is cut from.
    region
        The region that it is cut by.
    """

    array: Array
    filename: Path
    name: str
    layer: str
    region: Region

    @property
    def label(self) -> str:
        """The output's whole path, as users are shown it."""
        if holds_one_image(self.filename):
            return str(self.filename)
        return f"{self.filename}/{self.name}"

    def destination(self) -> Destination:
        """Find the place that this output would take, to ask what is there.

        Returns
        -------
        Destination
            With the default options.
        """
        return destination_for(self.filename, self.name, ExportOptions())

    def write(self, options: ExportOptions, progress: Progress | None = None) -> Multiscale:
        """Export this output. It raises the same errors as `export_roi`.

        Parameters
        ----------
        options
            How to store it.
        progress
            To report to, and to ask whether to stop.

        Returns
        -------
        Multiscale
            The output, opened for reading.
        """
        volume = Multiscale([self.array])
        return export_volume(volume, self.filename, self.name, options, progress or Progress())


def plan_outputs(
    volumes: Mapping[str, Multiscale],
    regions: Sequence[Region],
    filename: PathLike,
    template: str = NAME_TEMPLATE,
    level: int = 0,
) -> tuple[list[Output], list[str]]:
    """Pair each region with each volume, and name the outputs. Nothing is read or written.

    Parameters
    ----------
    volumes
        The volumes by the names of their layers.
    regions
        What to cut out of each volume.
    filename
        A container for all outputs. If it is a file of one image and there are several outputs,
        each gets a file of its own beside it.
    template
        An output's name. It may use `{roi}`, `{layer}`, and `{index}` for the region's number.
    level
        The level to cut from.

    Returns
    -------
    outputs : list of Output
        Ordered by region, and then by volume.
    missed : list of str
        A message for each pair whose region misses its volume.

    Raises
    ------
    OptionError
        If the template has an unknown field, or one output would replace or hold another.
    DestinationError
        If `filename` is a URL, or the template gives a name that no dataset can have.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_volio import Roi
    >>> raw = Multiscale([Array(np.ones((8, 8), "uint8"), Roi((0, 0), (8, 8)), (1, 1))])
    >>> regions = [Region("left", {"x": (0, 4)}, "voxel"), Region("far", {"x": (50, 60)}, "voxel")]
    >>> outputs, missed = plan_outputs({"raw": raw}, regions, "crops.zarr")
    >>> [(output.name, output.array.shape) for output in outputs], len(missed)
    ([('left/raw', (8, 4))], 1)
    """
    path = local_path(filename)
    needs_own_files = len(regions) * len(volumes) > 1 and holds_one_image(path)
    outputs = []
    missed = []
    for index, region in enumerate(regions, 1):
        for layer, volume in volumes.items():
            fields = {"roi": safe_name(region.name), "layer": safe_name(layer), "index": str(index)}
            name = checked_name(_fill_template(template, fields), path)
            try:
                array = region.cut(volume, level)
            except RoiError as error:
                missed.append(str(error))
                continue
            file = _file_for_output(path, name) if needs_own_files else path
            outputs.append(Output(array, file, name, layer, region))
    _refuse_clashes(outputs)
    return outputs, missed


def refuse_to_touch_sources(outputs: Sequence[Output], sources: Sequence[Path]) -> None:
    """Make sure that no output would replace the source of any output.

    An export guards only its own source, so a run of several calls this first.

    Parameters
    ----------
    outputs
        All outputs of the run.
    sources
        More files and folders that must not be replaced.

    Raises
    ------
    DestinationError
        If an output's place is one of these sources, or holds one.
    """
    protected = list(sources)
    for output in outputs:
        protected += disk_paths_of(output.array)
    for output in outputs:
        destination = output.destination()
        if destination.exists():
            destination.refuse_to_touch(protected)


def _fill_template(template: str, fields: Mapping[str, str]) -> str:
    """Fill in the fields. `str.format` is avoided, since it lets a template reach into objects."""

    def value_of(field: re.Match[str]) -> str:
        if field[1] not in fields:
            raise OptionError(
                f"The name has the unknown field {field[0]}",
                advice="Use {roi}, {layer} or {index}.",
            )
        return fields[field[1]]

    return _FIELD.sub(value_of, template)


def _file_for_output(path: Path, name: str) -> Path:
    """Put an output's name before a file's suffixes, as in `crops_soma.ome.tif`."""
    suffix_length = len(image_suffix(path) or "")
    stem = path.name[:-suffix_length]
    suffix = path.name[-suffix_length:]
    return path.with_name(f"{stem}_{safe_name(name)}{suffix}")


def _refuse_clashes(outputs: Sequence[Output]) -> None:
    # Some file systems ignore letter case.
    places = [Path(output.label.casefold()) for output in outputs]
    counts = Counter(places)
    for output, place in zip(outputs, places, strict=True):
        is_inside_another = any(parent in counts for parent in place.parents)
        if counts[place] > 1 or is_inside_another:
            raise OptionError(
                "Two outputs would share a name",
                output.label,
                "Put {roi}, {layer} or {index} in the name.",
            )
