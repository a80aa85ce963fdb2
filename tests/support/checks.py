"""Assertions that several test files share."""

import numpy as np


def finest(layer):
    return layer.data[0] if layer.multiscale else layer.data


def assert_lies_over(result, source):
    """Each voxel of `result` is the source's voxel at the same world position."""
    ratio = np.array(result.voxel_size) / source.voxel_size
    np.testing.assert_allclose(ratio, 1, rtol=1e-12)
    start = (np.array(result.translation) - source.translation) / source.voxel_size
    np.testing.assert_allclose(start, np.rint(start), atol=1e-6)
    extent = result.shape[result.n_channel_dims :]
    box = [slice(round(at), round(at) + size) for at, size in zip(start, extent, strict=True)]
    np.testing.assert_array_equal(result.to_ndarray(), source.to_ndarray()[(..., *box)])
    np.testing.assert_array_equal(result.to_ndarray(), source[result.roi].to_ndarray())
    assert (result.units, result.placement.axes) == (source.units, source.placement.axes)


def leftovers(folder):
    """Our hidden files and logs, less the journals and records that are meant to stay."""
    found = [path for path in folder.rglob("*volio*") if "volio-pyramid" not in path.name]
    return [path for path in found if not path.name.endswith(("volio-journal", "volio-source"))]


def outer_edges(layer):
    shape = np.array(finest(layer).shape[: layer.ndim])
    return np.array([layer.data_to_world(at) for at in (0 * shape - 0.5, shape - 0.5)])
