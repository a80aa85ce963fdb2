"""One output of the export widget as a `volio export` command."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

import numpy as np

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


def _listed(values: Iterable[float]) -> str:
    return ",".join(str(int(value) if value == int(value) else value) for value in values)


def _sizes(sizes: float | Iterable[float] | None) -> str | None:
    return None if sizes is None else _listed(sizes if isinstance(sizes, Iterable) else [sizes])


def export_command(output: Output, shown: LayerSource | None, options: ExportOptions) -> str:
    array, origin = output.array, output.array.origin
    if output.region.outline:
        raise OptionError(
            "a command holds no outline; save the ROI list, and use `volio export --rois`"
        )
    if (
        shown is None
        or origin is None
        or any(isinstance(source, Painted) for source in array.source.walk())
    ):
        raise OptionError(f"{output.layer} is not as stored in a file; export it from here")
    stored = Overrides(axes=shown.overrides.axes).apply(
        with_built_levels(stored_volume(origin, with_crop=True))
    )
    level = stored.level(origin.level)
    box = box_within(array.source, level.source)
    turned = array.placement.affine != level.placement.affine and not np.allclose(
        array.placement.affine or 0, level.placement.affine or 0
    )
    if box is None or turned:
        raise OptionError(f"{output.layer} differs from its file; export it from here")

    flags: dict[str, object] = {"name": output.name, "axes": shown.overrides.axes}
    flags["roi"] = ",".join(f"{span.start}:{span.stop}" for span in box[level.n_channel_dims :])
    flags["level"] = origin.level or None
    picked = box[: level.n_channel_dims - array.n_channel_dims]
    flags["channel"] = _listed(span.start for span in picked) or None
    expected = level.crop(box)
    if not (array.roi == expected.roi and array.units == expected.units):
        stretch = array.voxel_size / expected.voxel_size
        flags["voxel-size"] = _listed(stored.voxel_size * stretch)
        flags["offset"] = _listed(array.offset - (expected.offset - stored[0].offset) * stretch)
        flags["unit"] = unit_symbol(array.units[-1]) if is_length(array.units[-1]) else None
    flags["codec"] = options.compressor if options.compressor != "default" else None
    flags["zarr-format"] = 3 if options.zarr_format == 3 else None
    flags |= {"chunks": _sizes(options.chunks), "shards": _sizes(options.shards)}
    words = ["volio", "export", str(origin.location), str(output.filename), "--voxels"]
    words += [f"--{key}={value}" for key, value in flags.items() if value is not None]
    words += ["--labels" if array.info.is_labels else "--image"]
    return shlex.join(words + ["--no-pyramid"] * (not options.pyramid))
