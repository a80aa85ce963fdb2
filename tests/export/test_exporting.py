"""What an export holds, as we and others read it."""

import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import writers as w
import yaozarrs
import z5py
import zarr
from checks import assert_lies_over, finest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_volio as volio
from napari_volio import Array, Roi, export_roi, open_ds, open_multiscale
from napari_volio.arrays.sources.downsample import downsample
from napari_volio.export import plan as blocks
from napari_volio.formats.keyed_arrays import InStore

DATA = w.noise((8, 24, 40))
COARSE = DATA[:, ::2, ::2]
DESTINATIONS = {
    "v2.zarr": {},
    "v3.zarr": {"zarr_format": 3},
    "sharded.zarr": {"chunks": 4, "shards": 8},
    "a.n5": {},
    "a.h5": {},
    "a.ome.tif": {},
}


def daisy(write, name, order=1):
    def build(folder, size, offset):
        for level, data in enumerate((DATA, COARSE)):
            scaled = [size[0], *(side * 2**level for side in size[1:])]
            write(
                folder / name,
                f"a/s{level}",
                data,
                {"resolution": scaled[::order], "offset": offset[::order]},
            )
        return folder / name

    return build


def cosem(folder, size, offset):
    for level, data in enumerate((DATA, COARSE)):
        scale = [size[0], *(side * 2**level for side in size[1:])]
        translate = (offset + (np.array(scale) - size) / 2).tolist()
        transform = {
            "axes": ["z", "y", "x"],
            "units": ["nm"] * 3,
            "scale": scale,
            "translate": translate,
        }
        w.write_n5(folder / "in.n5", f"a/s{level}", data, {"transform": transform})
    return folder / "in.n5"


def n5_viewer(folder, size, offset):
    for level, data in enumerate((DATA, COARSE)):
        attrs = {"pixelResolution": size[::-1], "downsamplingFactors": [2**level, 2**level, 1]}
        w.write_n5(folder / "in.n5", f"a/s{level}", data, attrs)
    return folder / "in.n5"


SOURCES = [
    daisy(w.write_zarr, "in.zarr"),
    daisy(w.write_n5, "in.n5", -1),
    daisy(w.write_h5, "in.h5"),
    cosem,
    n5_viewer,
    lambda folder, size, offset: w.write_ome_zarr(folder / "in.zarr", [DATA, COARSE], size, offset),
    lambda folder, size, offset: w.write_klb(folder / "in.klb", DATA, size=(1, 1, *size)),
]


def three(strategy):
    return st.lists(strategy, min_size=3, max_size=3)


@settings(max_examples=120)
@given(
    build=st.sampled_from(SOURCES),
    size=three(st.sampled_from([1, 4, 40, 5.24, 0.108335, 0.3])),
    offset=three(st.sampled_from([0, -7, 400, 0.1, 12345.678])),
    begin=three(st.floats(-0.2, 0.9)),
    extent=three(st.floats(0.25, 1.2)),
    level=st.integers(0, 1),
    name=st.sampled_from(list(DESTINATIONS)),
)
def test_an_export_reopens_exactly_over_its_source(build, size, offset, begin, extent, level, name):
    with tempfile.TemporaryDirectory() as text:
        folder = Path(text)
        source = open_multiscale(build(folder, size, offset))
        level = min(level, len(source) - 1)
        roi = Roi(source.roi.offset + source.roi.shape * begin, source.roi.shape * extent)
        export_roi(source, roi, folder / name, "crop", level=level, **DESTINATIONS[name])
        result = open_ds(folder / name)
        assert_lies_over(result, source[level])
        assert result.roi == source[level].snap(roi).intersect(source[level].roi)


@pytest.fixture
def channels(tmp_path):
    """t, c, z, y, x, and wide enough for two levels."""
    stated = [{"label": "<DAPI> & co", "color": "0000FF"}, {"label": "GFP", "color": "00FF00"}]
    data = w.noise((2, 2, 3, 20, 600))
    extra = {"omero": {"channels": stated}}
    path = w.write_ome_zarr(
        tmp_path / "in.zarr",
        [data],
        [1, 1, 2, 0.5, 0.5],
        [0, 0, 4, 1, 3],
        axes="tczyx",
        extra=extra,
    )
    return open_ds(path), data


@pytest.mark.parametrize("name", DESTINATIONS)
def test_channels_and_provenance_are_kept(tmp_path, channels, name):
    options = {"shards": 512} if "sharded" in name else DESTINATIONS[name]
    result = export_roi(channels[0], None, tmp_path / name, "crop", **options)
    assert_lies_over(result[0], channels[0])
    assert [(c.name, c.color) for c in result.info.channels] == [
        ("<DAPI> & co", "0000FF"),
        ("GFP", "00FF00"),
    ]
    assert result.info.provenance["path"] == "in.zarr"
    assert (result[1].voxel_size, result[1].translation) == ((1, 2, 1, 1), (0, 4, 1.25, 3.25))


@pytest.mark.parametrize("options", [{}, {"zarr_format": 3}, {"shards": 512}])
@pytest.mark.parametrize("labels", [False, True])
def test_our_ome_zarr_is_valid_and_opens_in_napari_ome_zarr(
    tmp_path, channels, model, options, labels
):
    export_roi(channels[0], None, tmp_path / "out.zarr", "crop", labels=labels, **options)
    yaozarrs.validate_zarr_store(str(tmp_path / "out.zarr/crop"))
    np.testing.assert_array_equal(
        zarr.open_array(tmp_path / "out.zarr/crop/s0", mode="r")[:], channels[1]
    )
    if not labels:
        _, second = model.open(str(tmp_path / "out.zarr/crop"), plugin="napari-ome-zarr")
        assert second.scale.tolist() == [1, 2, 0.5, 0.5]
        np.testing.assert_array_equal(finest(second), channels[1][:, 1])


def test_other_libraries_read_the_other_outputs(tmp_path, channels):
    source, data = channels
    for name in ("a.n5", "a.h5", "a.ome.tif"):
        export_roi(source, None, tmp_path / name, "crop")
    np.testing.assert_array_equal(
        z5py.File(str(tmp_path / "a.n5"), "r")["crop/s0"][:], data.swapaxes(0, 1)
    )
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["crop/s0"], data.swapaxes(0, 1))
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as file:
        series, image = file.series[0], tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        np.testing.assert_array_equal(series.asarray(), data.swapaxes(0, 1))
        assert (series.name, series.axes, len(series.levels), series.keyframe.is_tiled) == (
            "crop",
            "CTZYX",
            2,
            True,
        )
    assert (image["Pixels"]["PhysicalSizeZ"], image["Pixels"]["Channel"][0]["Name"]) == (
        2,
        "<DAPI> & co",
    )


def test_n5_attributes_start_with_x(tmp_path):
    attrs = {"resolution": [2, 3, 5], "offset": [20, 60, 50]}
    source = open_ds(w.write_n5(tmp_path / "in.n5", "a", DATA, attrs))
    for name in ("out.n5", "out.zarr"):
        assert_lies_over(
            export_roi(source, Roi((55, 63, 24), (10, 9, 8)), tmp_path / name, "a")[0], source
        )
    stored = json.loads((tmp_path / "out.n5/a/s0/attributes.json").read_text())
    assert (stored["resolution"], stored["offset"], stored["dimensions"]) == (
        [2, 3, 5],
        [24, 63, 55],
        [4, 3, 2],
    )
    assert (stored["pixelResolution"]["dimensions"], stored["transform"]["translate"]) == (
        [2, 3, 5],
        [57.5, 64.5, 25],
    )


@pytest.mark.parametrize("name", DESTINATIONS)
@pytest.mark.parametrize("side", [1, 5])
def test_tiny_crops_have_no_empty_level(tmp_path, side, name):
    source = open_multiscale(cosem(tmp_path, [4, 4, 4], [0, 0, 0]))
    result = export_roi(source, Roi((4, 4, 4), (4, 4 * side, 4 * side)), tmp_path / name, "a")
    assert [level.shape for level in result] == [(1, side, side)]
    assert_lies_over(result[0], source[0])


@pytest.mark.parametrize("name", ["a.zarr", "a.n5", "a.h5", "a.ome.tif"])
def test_rgb(tmp_path, drop, name):
    data = w.noise((20, 600, 3), "u1")
    export_roi(
        open_ds(w.write_tiff(tmp_path / "in.tif", data, photometric="rgb")),
        None,
        tmp_path / name,
        "a",
    )
    (layer,) = drop(tmp_path / name)
    assert layer.rgb and np.array_equal(np.asarray(layer.data[0]), data)


@pytest.mark.parametrize("block_bytes", [2**12, 2**16, 2**26])
@pytest.mark.parametrize("options", [{"chunks": (3, 50, 70)}, {"chunks": 16, "shards": 64}])
def test_levels_do_not_depend_on_the_block_plan(tmp_path, monkeypatch, block_bytes, options):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    data = w.noise((6, 70, 2102), "f4")
    source = open_ds(
        w.write_zarr(tmp_path / "in.zarr", "a", data, {"resolution": [4, 1, 1]}, chunks=(2, 9, 100))
    )
    result = export_roi(
        source, Roi((4, 1, 1), (99, 99, 9999)), tmp_path / "out.zarr", "a", **options
    )
    assert [level.voxel_size for level in result] == [(4, 1, 1), (4, 2, 2), (4, 4, 4), (8, 8, 8)]
    expected = data[1:, 1:, 1:]
    for level, step in zip(result, [(1, 1, 1), (1, 2, 2), (1, 2, 2), (2, 2, 2)], strict=True):
        padded = np.pad(
            expected,
            [(0, -n % f) for n, f in zip(expected.shape, step, strict=True)],
            constant_values=np.nan,
        )
        split = [n for size, f in zip(padded.shape, step, strict=True) for n in (size // f, f)]
        expected = np.nanmean(padded.reshape(split), axis=(1, 3, 5))
        np.testing.assert_allclose(level.to_ndarray(), expected, rtol=1e-6)


def test_each_chunk_has_one_writer_and_empty_ones_none(tmp_path, monkeypatch):
    written, write = [], InStore.write_unit_parts
    monkeypatch.setattr(
        InStore,
        "write_unit_parts",
        lambda self, index, parts: written.append(index) or write(self, index, parts),
    )
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**10)
    data = np.zeros((65, 65), "u1")
    data[:33] = w.noise((33, 65))
    source = open_ds(w.write_zarr(tmp_path / "in.zarr", "a", data, chunks=(5, 5)))
    result = export_roi(source, Roi((1, 1), (64, 64)), tmp_path / "out.zarr", "a", chunks=16)
    assert len(written) == len(set(written)) == 8
    assert_lies_over(result[0], source)


def test_label_levels_hold_only_existing_ids(tmp_path):
    ids = np.array([0, 5, 2**63 + 1, 2**64 - 1], "u8")
    data = ids[w.noise((9, 1100)) % 4]
    result = export_roi(
        Array(data, Roi((0, 0), data.shape), (1, 1)), None, tmp_path / "a.n5", "cells"
    )
    assert result.info.is_labels and len(result) == 3
    assert set(np.unique(result[2].to_ndarray())) <= set(ids)
    assert downsample(np.array([[7, 3], [3, 9]]), (2, 2), labels=True).item() == 3


def test_integer_means_do_not_overflow():
    for dtype in ("u1", "i1", "u2", "i4", "u4"):
        for value in (np.iinfo(dtype).min, np.iinfo(dtype).max):
            assert (downsample(np.full((3, 4, 5), value, dtype), (2, 2, 2), False) == value).all()


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    array = Array(np.ones((4, 4), "u8"), Roi((0, 0), (4, 4)), (1, 1))
    with pytest.raises(volio.OptionError, match="no uint64"):
        export_roi(array, None, tmp_path / "a.ome.tif", "a")
    with pytest.raises(volio.OptionError, match="shards"):
        export_roi(array, None, tmp_path / "a.n5", "a", shards=4)
    with pytest.raises(volio.RoiError, match="outside"):
        export_roi(array, Roi((4, 0), (2, 2)), tmp_path / "a.zarr", "a")
    assert not list(tmp_path.iterdir())


def test_a_source_of_whole_planes_is_decoded_once(tmp_path, reads):
    w.empty_zarr(tmp_path / "in.zarr", "a", (70, 2048, 2048), (1, 2048, 2048), "u2")
    export_roi(open_ds(tmp_path / "in.zarr"), None, tmp_path / "out.zarr", "a", pyramid=False)
    assert sum(label.endswith("in.zarr/a") for label, _ in reads) == 70
