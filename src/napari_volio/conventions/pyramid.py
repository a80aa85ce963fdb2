"""Turning arrays of a container into the placed levels of one volume."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.info import Origin, VolumeInfo
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import rearranged
from napari_volio.conventions.alignment import check_statement, name_axes, placed_axes
from napari_volio.conventions.placing import (
    guess_factors,
    merge,
    place,
    place_level,
    warn_of_disagreement,
)
from napari_volio.conventions.registry import statements_of
from napari_volio.conventions.statement import CheckedStatement, Statement
from napari_volio.errors import MetadataError, RemoteError, VolioError, warn
from napari_volio.geometry.axes import is_channel, standard_order
from napari_volio.geometry.placement import Placement

_RGB_LENGTHS = (3, 4)  # without and with alpha


class Level(NamedTuple):
    """One array of a pyramid.

    Attributes
    ----------
    node
        The array.
    stated
        What the group that lists the array says about it, if anything.
    """

    node: Node
    stated: Statement | None = None


def build_volume(levels: Iterable[Callable[[], Level]]) -> Multiscale:
    """Open and place the levels of a volume.

    A broken coarser level ends the pyramid with a warning, so that the finer ones can still be
    used. That is why each level is given as a function: finding it may be what fails.

    Parameters
    ----------
    levels
        For each level, from the finest to the coarsest, a function that finds it.

    Returns
    -------
    Multiscale
        Its arrays have their channel axes first, and then t, z, y and x.

    Raises
    ------
    VolioError
        If there is no level, or the finest one is broken.
    RemoteError
        If a server fails, at any level. That says nothing about the level itself.
    """
    finders = list(levels)
    if not finders:
        raise MetadataError("No level is listed")
    find_finest, *coarser_finders = finders
    finest = find_finest()
    pyramid = _Pyramid(finest)
    for number, find_level in enumerate(coarser_finders, start=1):
        try:
            pyramid.add_coarser(find_level())
        except RemoteError:
            raise
        except VolioError as error:
            advice = f"Level {number} of the pyramid and all coarser ones are left out."
            warn(error.cause, error.location or finest.node.location, advice)
            break
    return Multiscale(pyramid.arrays)


def single_level_volume(node: Node, stated: Statement | None = None) -> Multiscale:
    """Open and place one array, as a volume by itself.

    Parameters
    ----------
    node, stated
        As for `Level`.

    Returns
    -------
    Multiscale
        With one level.

    Raises
    ------
    VolioError
        If the array cannot be opened.
    """
    return Multiscale(_Pyramid(Level(node, stated)).arrays)


class _Pyramid:
    """A volume that is being built. Its finest level decides the axes, the frame and the info."""

    def __init__(self, finest: Level):
        node = finest.node
        statements = statements_of(node, finest.stated)
        self._axes = name_axes(statements, node.source.ndim, node.location)
        self._order = standard_order(self._axes)
        # A trailing ^ is what marks an axis as a channel axis. An Array's own names have none.
        self._channel_names = [axis.removesuffix("^") for axis in self._axes if is_channel(axis)]
        source = rearranged(node.source, self._order)

        self._finest_stated, disagreeing = self._merge(statements, node, source)
        if disagreeing:
            warn_of_disagreement(self._finest_stated.convention, disagreeing, node.location)
        self._info = _merge_info(statements, self._channel_shape(source))

        placement = place(self._finest_stated, placed_axes(self._axes))
        self.arrays = [self._array(node, source, placement)]

    def add_coarser(self, level: Level) -> None:
        node = level.node
        finest = self.arrays[0]
        previous = self.arrays[-1]
        if node.source.ndim != len(self._axes):
            raise MetadataError("A level has other axes than the level above", node.location)
        source = rearranged(node.source, self._order)
        if self._channel_shape(source) != self._channel_shape(finest):
            raise MetadataError("A level has other channels than the level above", node.location)

        # Conventions that disagree are reported for the finest level only.
        stated, _ = self._merge(statements_of(node, level.stated), node, source)
        step = guess_factors(self._physical_shape(previous), self._physical_shape(source))
        guessed_factors = previous.voxel_size / finest.voxel_size * step
        placement = place_level(stated, self._finest_stated, finest.placement, guessed_factors)
        self.arrays.append(self._array(node, source, placement))

    def _merge(
        self, statements: Sequence[Statement], node: Node, source: Source
    ) -> tuple[CheckedStatement, list[str]]:
        checked = [check_statement(item, self._axes, node.location) for item in statements]
        return merge(checked, self._physical_shape(source))

    def _channel_shape(self, voxels: Source | Array) -> Shape:
        return voxels.shape[: len(self._channel_names)]

    def _physical_shape(self, voxels: Source | Array) -> Shape:
        return voxels.shape[len(self._channel_names) :]

    def _array(self, node: Node, source: Source, placement: Placement) -> Array:
        origin = Origin(node.location, disk_paths=node.disk_paths)
        return Array.placed(source, placement, self._channel_names, self._info, origin)


def _merge_info(statements: Sequence[Statement], channel_shape: Shape) -> VolumeInfo:
    """Take each field from the first statement that has it."""
    fields: dict[str, Any] = {}
    for statement in reversed(statements):
        fields.update(statement.info)
    info = VolumeInfo(**fields)
    can_be_rgb = len(channel_shape) > 0 and channel_shape[-1] in _RGB_LENGTHS
    if info.rgb and not can_be_rgb:
        return replace(info, rgb=False)
    return info
