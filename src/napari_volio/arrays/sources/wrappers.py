"""The bases of the sources that are made from one other."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from napari_volio.arrays.boxes import Box, Index
from napari_volio.arrays.sources.base import Leaf, Source, Voxels
from napari_volio.arrays.threads import Task


class Wrapper(Source):
    """The base of every source that is made from one other.

    Parameters
    ----------
    base
        That other source. The wrapper starts out with its shape, type and chunks.
    """

    def __init__(self, base: Source):
        self.base = base
        self.shape = base.shape
        self.dtype = base.dtype
        self.chunks = base.chunks

    @property
    def inputs(self) -> Sequence[Source]:
        return (self.base,)

    @property
    def chunk_phase(self) -> Index:
        return self.base.chunk_phase


class Overlay(Wrapper, Leaf):
    """A wrapper on its base's grid that steps into reads or writes, to change their result.

    Unlike a view, it is a leaf, and reads or writes its base itself. A subclass overrides
    `read_tasks` or `write_tasks`, and `peek_into` if it can be shown from the cache.
    """

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [partial(self.base.read_into, box, out, cached)]

    def decoded_bytes(self, box: Box) -> int:
        return self.base.decoded_bytes(box)
