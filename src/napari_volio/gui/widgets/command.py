"""One output of the export widget as a `volio export` command."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Box
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.strokes import Painted
from napari_volio.arrays.sources.views import box_within
from napari_volio.datasets.built_levels import with_built_levels
from napari_volio.datasets.opening import stored_volume
from napari_volio.datasets.overrides import Overrides
from napari_volio.errors import OptionError
from napari_volio.export.batch import Output
from napari_volio.export.destinations.base import ExportOptions
from napari_volio.geometry.units import is_length, unit_symbol
from napari_volio.gui.layers.layer_source import LayerSource

_EXPORT_FROM_WIDGET = "Export it from here."


def export_command(output: Output, layer_source: LayerSource | None, options: ExportOptions) -> str:
    """Write the command that makes the same output from the layer's file, without napari.

    Parameters
    ----------
    output
        One region of one layer, and where it goes.
    layer_source
        That of the layer, or None if it is not one of ours.
    options
        How the output is to be stored.

    Returns
    -------
    str
        One line for a POSIX shell. It gives the region in voxels, so that nothing is rounded.

    Raises
    ------
    OptionError
        If the region has an outline, or the layer is not just a moved or scaled view of a file.
    """
    array = output.array
    origin = array.origin
    if output.region.outline:
        raise OptionError(
            "A command cannot hold an outline",
            advice="Save the ROI list, and use `volio export --rois`.",
        )
    is_painted = any(isinstance(source, Painted) for source in array.source.walk())
    if layer_source is None or origin is None or is_painted:
        raise OptionError("The layer is not as stored in a file", output.layer, _EXPORT_FROM_WIDGET)

    # The file is opened as the command will open it, to find the output's voxels in that.
    axes = layer_source.overrides.axes
    stored = Overrides(axes=axes).apply(with_built_levels(stored_volume(origin, with_crop=True)))
    level = stored.level(origin.level)
    box = box_within(array.source, level.source)
    if box is None or not _have_same_affine(array, level):
        raise OptionError("The layer differs from its file", output.layer, _EXPORT_FROM_WIDGET)

    words = ["volio", "export", str(origin.location), str(output.filename), "--voxels"]
    words.append(f"--name={output.name}")
    if axes is not None:
        words.append(f"--axes={axes}")
    ranges = [f"{span.start}:{span.stop}" for span in box[level.n_channel_dims :]]
    words.append(f"--roi={','.join(ranges)}")
    if origin.level:
        words.append(f"--level={origin.level}")
    if picked_channels := box[: level.n_channel_dims - array.n_channel_dims]:
        words.append(f"--channel={_with_commas(span.start for span in picked_channels)}")
    words += _geometry_options(array, stored, level, box)
    words += _storage_options(options)
    words.append("--labels" if array.info.is_labels else "--image")
    if not options.pyramid:
        words.append("--no-pyramid")
    return shlex.join(words)


def _have_same_affine(first: Array, second: Array) -> bool:
    if first.placement.affine == second.placement.affine:
        return True
    return np.allclose(first.placement.affine or 0, second.placement.affine or 0)


def _geometry_options(array: Array, stored: Multiscale, level: Array, box: Box) -> list[str]:
    """Override the file's geometry, if `array` does not lie where `box` of `level` does."""
    as_stored = level.crop(box)
    if array.roi == as_stored.roi and array.units == as_stored.units:
        return []
    # An override describes level 0 of the whole volume, and not the crop.
    stretch = array.voxel_size / as_stored.voxel_size
    offset = array.offset - (as_stored.offset - stored[0].offset) * stretch
    words = [
        f"--voxel-size={_with_commas(stored.voxel_size * stretch)}",
        f"--offset={_with_commas(offset)}",
    ]
    if is_length(array.units[-1]):
        words.append(f"--unit={unit_symbol(array.units[-1])}")
    return words


def _storage_options(options: ExportOptions) -> list[str]:
    words = []
    if options.compressor not in (None, "default"):
        words.append(f"--codec={options.compressor}")
    if options.zarr_format == 3:
        words.append("--zarr-format=3")
    for name, sizes in (("chunks", options.chunks), ("shards", options.shards)):
        if isinstance(sizes, Iterable):
            words.append(f"--{name}={_with_commas(sizes)}")
        elif sizes is not None:
            words.append(f"--{name}={_with_commas([sizes])}")
    return words


def _with_commas(numbers: Iterable[float]) -> str:
    """Join numbers with all their digits, but whole ones without a decimal point."""
    return ",".join(str(int(number) if number == int(number) else number) for number in numbers)
