"""A container that goes through random operations, beside a numpy model of what it must hold.

The tests interrupt each operation with injected faults, and the soak with real ones.
"""

import random
import warnings
from dataclasses import dataclass, replace

import h5py
import numpy as np
import pytest
import z5py
import zarr

import napari_volio as volio
from napari_volio import Roi
from napari_volio.datasets.built_levels import with_built_levels
from napari_volio.editing.interruptions import was_interrupted

FORMATS = {"v2": "a.zarr", "sharded": "a.zarr", "n5": "a.n5", "hdf5": "a.h5"}


@dataclass(frozen=True)
class Dataset:
    """`undo` has the voxels before and after the last write-back."""

    voxels: np.ndarray
    offset: tuple
    undo: tuple | None = None

    def roi_of(self, box):
        return Roi([s.start for s in box], [s.stop - s.start for s in box]) + self.offset


@dataclass(frozen=True)
class Operation:
    """It turns the dataset `name` from `old`, which may be None, into `new`."""

    kind: str
    name: str
    old: Dataset | None
    new: Dataset
    box: tuple = ()


def commonest(voxels, factors):
    """Of each window, and the first of them on a tie."""
    shape = [n for size, by in zip(voxels.shape, factors, strict=True) for n in (size // by, by)]
    windows = voxels.reshape(shape).transpose(0, 2, 4, 1, 3, 5).reshape(*shape[::2], -1)
    votes = (windows[..., :, None] == windows[..., None, :]).sum(axis=-1)
    return np.take_along_axis(windows, votes.argmax(axis=-1)[..., None], -1)[..., 0]


class Machine:
    """`ids` is a plain array, which may get a built pyramid. `g/labels` is an exported pyramid."""

    def __init__(self, folder, format_, seed, shape, chunks):
        self.path, self.format, self.shape = folder / FORMATS[format_], format_, shape
        self.options = {"chunks": chunks}
        if format_ == "sharded":
            self.options["shards"] = (*chunks[:2], 2 * chunks[2])
        self.chance, self.datasets = random.Random(seed), {}

    def possible(self):
        """Pairs of a kind of operation and a dataset."""
        pairs = [("overwrite" if "g/labels" in self.datasets else "export", "g/labels")]
        pairs += [("create", "ids"), *[("build", "ids")] * ("ids" in self.datasets)]
        for name, dataset in self.datasets.items():
            pairs += [("write", name), ("write back", name)]
            if dataset.undo:
                before, after = dataset.undo
                # Where most of the voxels around it have changed too, an undo may be refused.
                is_near = (dataset.voxels == after)[after != 0].mean() > 0.9
                if is_near and (dataset.voxels == after)[before != after].all():
                    pairs.append(("undo", name))
        return pairs

    def plan(self, kind, name):
        old = self.datasets.get(name)
        ids = np.random.default_rng(self.chance.getrandbits(32)).integers(1, 4, self.shape, "u4")
        ids += 10 * self.chance.randrange(1, 10**6)
        if kind in ("create", "export", "overwrite"):
            offset = (0, 0, (old.offset[2] if old else 0) + self.chance.randint(1, 9))
            return Operation(kind, name, old, Dataset(0 * ids if kind == "create" else ids, offset))
        if kind == "build":
            return Operation(kind, name, old, old)
        if kind == "undo":
            before, after = old.undo
            voxels = np.where(before != after, before, old.voxels)
            return Operation(kind, name, old, Dataset(voxels, old.offset))
        box = tuple(slice(*sorted(self.chance.sample(range(n + 1), 2))) for n in self.shape)
        voxels = old.voxels.copy()
        voxels[box] = ids[box]
        undo = (old.voxels, voxels) if kind == "write back" else old.undo
        return Operation(kind, name, old, replace(old, voxels=voxels, undo=undo), box)

    def run(self, operation):
        kind, name, new, box = operation.kind, operation.name, operation.new, operation.box
        roi = Roi(new.offset, self.shape)
        if kind == "create":
            volio.prepare_ds(self.path, name, roi, (1, 1, 1), "u4", delete=True, **self.options)
        elif kind in ("export", "overwrite"):
            source = volio.Array(new.voxels, roi, (1, 1, 1))
            volio.export_roi(source, None, self.path, name, overwrite=True, **self.options)
        elif kind == "write":
            volio.open_ds(self.path, name, "r+")[new.roi_of(box)] = new.voxels[box]
        elif kind == "write back":
            checkout = volio.check_out(volio.open_multiscale(self.path, name), new.roi_of(box))
            checkout.voxels[...] = new.voxels[box]
            volio.write_back(checkout)
        elif kind == "undo":
            volio.undo_write_back(volio.open_multiscale(self.path, name))
        else:
            volio.build_pyramid(volio.open_ds(self.path, name))

    def accept(self, operation):
        """Check that `operation` has been carried out, and go on from there."""
        self.datasets[operation.name] = operation.new
        for name, dataset in self.datasets.items():
            self.require(name, dataset)
        if operation.kind == "build":
            assert len(with_built_levels(volio.open_multiscale(self.path, operation.name))) > 1

    def judge_interrupted(self, operation):
        """Check what an interruption left, and recover by the manual. Returns "old" or "new"."""
        name, old, new = operation.name, operation.old, operation.new
        for other, dataset in self.datasets.items():
            if other != name:
                self.require(other, dataset)
        if old and operation.kind in ("create", "overwrite") and not self.has(name):
            self.run(operation)  # the kill came between two renames
            self.require(name, new)
            return "new"
        if not self.has(name):
            assert old is None
            return "old"
        volume = volio.open_multiscale(self.path, name)
        if was_interrupted(volume):
            with pytest.raises(volio.ConflictError, match="Undo"):
                volio.export_roi(volume, None, self.path.with_name("refused.zarr"), "a")
            volio.undo_write_back(volume)
            self.require(name, new if operation.kind == "undo" else old)
            return "new" if operation.kind == "undo" else "old"
        voxels = volume[0].to_ndarray()
        if operation.kind == "write" and self.format != "hdf5":  # only each chunk is atomic
            assert ((voxels == old.voxels) | (voxels == new.voxels)).all()
            self.run(operation)
            self.require(name, new)
            return "new"
        is_old = old and volume.roi.offset == old.offset and np.array_equal(voxels, old.voxels)
        self.require(name, old if is_old else new)
        return "old" if is_old else "new"

    def forget_undo(self, name):
        """After an interruption, the model cannot know which write-back is the last."""
        self.datasets[name] = replace(self.datasets[name], undo=None)

    def has(self, name):
        return self.path.exists() and name in volio.list_datasets(self.path)

    def require(self, name, dataset):
        """Reopen it, and compare all its levels with the model. Another library reads it too."""
        volume = with_built_levels(volio.open_multiscale(self.path, name))
        assert volume.roi == Roi(dataset.offset, self.shape)
        assert len(volume) > 1 or name == "ids"
        expected, size = dataset.voxels, volume.voxel_size
        for level in volume:
            expected, size = commonest(expected, level.voxel_size / size), level.voxel_size
            np.testing.assert_array_equal(level.to_ndarray(), expected)
        theirs = self.read_independently(name if name == "ids" else f"{name}/s0")
        np.testing.assert_array_equal(theirs, dataset.voxels)

    def read_independently(self, name):
        if self.format == "hdf5":
            with h5py.File(self.path, "r") as file:
                return file[name][...]
        if self.format == "n5":
            return z5py.File(str(self.path), "r")[name][...]
        with warnings.catch_warnings(action="ignore"):
            return zarr.open_group(self.path, mode="r")[name][...]
