"""A tar of images as one stack, each image padded to the largest."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from napari_volio.arrays.boxes import Index
from napari_volio.arrays.source import Voxels
from napari_volio.arrays.stored import Stored
from napari_volio.arrays.tree import Node
from napari_volio.arrays.views import with_axes
from napari_volio.formats.tar_index import TarArchive
from napari_volio.storage.watching import Watch, stamp

FORMAT = "tar"


class TarStack(Stored):
    """(member, planes, rows, columns, samples)."""

    def __init__(self, path: Path):
        self.edition = written = stamp(path)
        watch = Watch.of_stamp(path, written)
        self.archive = archive = TarArchive(path)
        self.names = archive.names
        readable = [member for member in archive.members if member.shape]
        largest = np.max([member.shape for member in readable], axis=0).tolist()
        dtype = np.result_type(*{member.dtype for member in readable})
        shape, chunks = (len(archive), *largest), (1, *largest)
        super().__init__(str(archive.path), shape, dtype, chunks, 0, [archive.path], watch)
        self.why_read_only = f"{archive.path} is a tar archive, which cannot be written"

    @property
    def layout(self) -> object:
        return self.names, self.shape, self.dtype

    def reopen(self) -> Stored:
        return TarStack(self.archive.path)

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels]:
        samples = self.shape[-1]
        for index in indices:
            image = self.archive.read(self.names[index[0]])
            if image.shape[-1] == 1 and samples >= 3:
                image = image.repeat(3, axis=-1)
            if image.shape[-1] == 3 and samples == 4:
                opaque = np.iinfo(self.dtype).max if self.dtype.kind in "iu" else 1
                image = np.insert(image.astype(self.dtype), 3, opaque, axis=-1)
            yield self.padded(image[None].astype(self.dtype, copy=False))


def open_file(path: Path) -> Node:
    stack = TarStack(path)
    _, planes, _, _, samples = stack.shape
    stored = ("t", "z", "y", "x", "s") if planes > 1 else ("z", "plane", "y", "x", "s")
    axes = tuple(axis for axis in stored if axis != "plane" and (axis != "s" or samples > 1))
    attrs = {"tar": {"members": stack.names, "rgb": samples in (3, 4)}}
    node = Node(str(path), attrs=attrs, open_source=partial(with_axes, stack, stored, axes))
    node.format, node.axes = FORMAT, axes
    return node
