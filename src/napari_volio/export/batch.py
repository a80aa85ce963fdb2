"""Many regions of many volumes in one run."""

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


@dataclass(frozen=True)
class Output:
    array: Array
    filename: Path
    name: str
    layer: str
    region: Region

    @property
    def label(self) -> str:
        is_alone = holds_one_image(self.filename)
        return str(self.filename) if is_alone else f"{self.filename}/{self.name}"

    def destination(self) -> Destination:
        return destination_for(self.filename, self.name, ExportOptions())

    def write(self, options: ExportOptions, progress: Progress | None = None) -> Multiscale:
        """Export it, and return the result."""
        volume = Multiscale([self.array])
        return export_volume(volume, self.filename, self.name, options, progress or Progress())


def plan_outputs(
    volumes: Mapping[str, Multiscale],
    regions: Sequence[Region],
    filename: PathLike,
    template: str = NAME_TEMPLATE,
    level: int = 0,
) -> tuple[list[Output], list[str]]:
    """The outputs, and a remark for each region that misses a volume."""
    path, outputs, missed = local_path(filename), [], []
    for index, region in enumerate(regions, 1):
        for layer, volume in volumes.items():
            fields = {"roi": safe_name(region.name), "layer": safe_name(layer), "index": str(index)}
            name = checked_name(_filled(template, fields), path)
            try:
                array = region.cut(volume, level)
            except RoiError as error:
                missed.append(str(error))
                continue
            several = len(regions) * len(volumes) > 1
            file = _numbered_file(path, name) if holds_one_image(path) and several else path
            outputs.append(Output(array, file, name, layer, region))
    _refuse_clashes(outputs)
    return outputs, missed


def refuse_to_touch_sources(outputs: Sequence[Output], sources: Sequence[Path]) -> None:
    """An export guards its own source; this guards those of the other layers too."""
    held = [*sources, *(path for output in outputs for path in disk_paths_of(output.array))]
    for output in outputs:
        destination = output.destination()
        if destination.exists():
            destination.refuse_to_touch(held)


def _filled(template: str, fields: Mapping[str, str]) -> str:
    """Not str.format, which would let a template reach into objects."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in fields:
            raise OptionError(f"the name has {match[0]}; use {{roi}}, {{layer}} or {{index}}")
        return fields[match[1]]

    return re.sub(r"{([^{}]*)}", value, template)


def _numbered_file(path: Path, name: str) -> Path:
    stem = path.name[: -len(image_suffix(path) or "")]
    return path.with_name(f"{stem}_{safe_name(name)}{path.name[len(stem) :]}")


def _refuse_clashes(outputs: Sequence[Output]) -> None:
    counts = Counter(Path(output.label.casefold()) for output in outputs)
    for output in outputs:
        path = Path(output.label.casefold())
        if counts[path] > 1 or any(parent in counts for parent in path.parents):
            raise OptionError(
                f"two outputs would share {output.label}; "
                "put {roi}, {layer} or {index} in the name"
            )
