"""Each convention puts its voxels where the file says."""

import json

import h5py
import numpy as np
import pytest
import writers as w
from checks import finest, outer_edges

import napari_volio as volio
from napari_volio import Roi, export_roi, open_ds, open_multiscale

DATA = w.noise((8, 16, 24))
HALF = DATA[:, ::2, ::2]


def placed(array):
    return array.voxel_size, array.offset, array.translation


@pytest.mark.parametrize("suffix", ["zarr", "n5", "h5"])
def test_daisy_volumes_of_two_resolutions_share_their_edges(tmp_path, drop, suffix):
    write = {"zarr": w.write_zarr, "n5": w.write_n5, "h5": w.write_h5}[suffix]
    order, path = -1 if suffix == "n5" else 1, tmp_path / f"a.{suffix}"
    for name, data, size in [
        ("raw", DATA, [40, 4, 4]),
        ("labels", DATA[:, ::4, ::4], [40, 16, 16]),
    ]:
        write(
            path,
            f"volumes/{name}",
            data,
            {"resolution": size[::order], "offset": [400, 80, 160][::order]},
        )
    raw, labels = drop(path)
    assert (raw.name, type(labels).__name__) == ("raw", "Labels")
    assert (
        outer_edges(raw).tolist()
        == outer_edges(labels).tolist()
        == [[400, 80, 160], [720, 144, 256]]
    )


def test_daisy_floats_are_kept_and_f_order_is_not_reversed(tmp_path):
    attrs = {"resolution": [5.24, 4, 2.5], "offset": [-1, 0.5, 3]}
    array = open_ds(w.write_zarr(tmp_path / "a.zarr", "a", DATA, attrs, order="F"))
    assert placed(array) == ((5.24, 4, 2.5), (-1, 0.5, 3), (1.62, 2.5, 4.25))


def test_a_plain_array_lands_where_napari_puts_it(tmp_path):
    assert placed(open_ds(w.write_h5(tmp_path / "a.h5", "a", DATA))) == (
        (1, 1, 1),
        (0, 0, 0),
        (0, 0, 0),
    )


def test_cremi(tmp_path, drop):
    path = w.write_h5(tmp_path / "a.hdf", "volumes/raw", DATA, {"resolution": [40.0, 4.0, 4.0]})
    attrs = {"resolution": [40.0, 4.0, 4.0], "offset": [80.0, 8.0, 8.0]}
    w.write_h5(path, "volumes/labels/neuron_ids", HALF.astype("u8"), attrs)
    w.write_h5(path, "annotations/locations", np.ones((5, 3)))
    raw, labels = drop(path)
    assert (str(raw.units[0]), labels.translate.tolist()) == ("nanometer", [100, 10, 10])


def test_one_level_of_an_n5_viewer_pyramid(tmp_path, drop):
    path, size = tmp_path / "a.n5", {"dimensions": [4, 5, 6], "unit": "nm"}
    for level in range(3):
        step = 2**level
        attrs = {"pixelResolution": size, "downsamplingFactors": [step] * 3}
        w.write_n5(path, f"c0/s{level}", DATA[::step, ::step, ::step], attrs)
    (whole,), (coarse,) = drop(path), drop(path / "c0/s2")
    assert len(whole.data) == 3 and coarse.scale.tolist() == [24, 20, 16]
    np.testing.assert_allclose(outer_edges(coarse), outer_edges(whole))
    assert open_ds(path, "c0/s2").translation == (9, 7.5, 6)


def test_older_n5_viewer_scales_on_the_group(tmp_path):
    path = w.write_n5(tmp_path / "a.n5", "c0/s0", DATA)
    w.write_n5(path, "c0/s1", DATA[:, ::3, ::3])
    w.write_json(
        path / "attributes.json", {"pixelResolution": [9, 9, 9], "scales": [[1, 1, 1], [3, 3, 1]]}
    )
    w.write_json(path / "c0/attributes.json", {"pixelResolution": [2, 2, 10]})
    assert placed(open_multiscale(path)[1]) == ((10, 6, 6), (0, 0, 0), (0, 2, 2))


@pytest.mark.parametrize("marker", [{}, {"ordering": "F"}, {"order": "F"}])
def test_cosem_in_n5(tmp_path, marker):
    lists = {
        "axes": ["z", "y", "x"],
        "scale": [5.24, 4, 3],
        "translate": [1, 2, 7],
        "units": ["nm"] * 3,
    }
    transform = {key: values[:: -1 if marker else 1] for key, values in lists.items()} | marker
    array = open_ds(w.write_n5(tmp_path / "a.n5", "a", DATA, {"transform": transform}))
    assert placed(array) == ((5.24, 4, 3), (1, 2, 7), (1, 2, 7)) and array.shape == DATA.shape


def test_disagreeing_conventions_warn_and_name_the_one_used(tmp_path):
    attrs = {"resolution": [4, 4, 4], "transform": {"scale": [8, 8, 8], "translate": [0, 0, 0]}}
    with pytest.warns(volio.VolioWarning, match="COSEM metadata disagrees.*using daisy"):
        assert open_ds(w.write_zarr(tmp_path / "a.zarr", "a", DATA, attrs)).voxel_size == (4, 4, 4)


def test_paintera(tmp_path, drop):
    path = tmp_path / "a.n5"
    lists = [[(7, 1), (3, 1)], [(2**63, 5), (1, 2)]]
    w.write_multisets(path / "cells/data/s0", (2, 2, 4), lists, np.indices((2, 2, 4))[2] // 2)
    w.write_n5(
        path, "cells/data/s1", np.ones((2, 1, 2), "u8"), {"downsamplingFactors": [2.0, 2.0, 1.0]}
    )
    w.write_n5(path, "cells/unique-labels/s0", np.ones((2, 2, 4), "u8"))
    w.write_json(path / "cells/attributes.json", {"painteraData": {"type": "label"}})
    group = {"multiScale": True, "resolution": [4, 5, 40], "offset": [8, 10, 80]}
    w.write_json(path / "cells/data/attributes.json", group)
    (layer,) = drop(path)
    assert np.asarray(finest(layer))[0, 0].tolist() == [3, 3, 2**63, 2**63]
    assert placed(open_ds(path, "cells/data/s1")) == ((40, 10, 8), (80, 10, 8), (100, 15, 12))


def test_ilastik_axes_reach_napari_in_order(tmp_path, drop):
    sizes = {"x": 0.5, "y": 0.25, "z": 2, "c": 0}
    tags = json.dumps({"axes": [{"key": key, "resolution": size} for key, size in sizes.items()]})
    data = w.noise((5, 6, 7, 2))
    _, second = drop(w.write_h5(tmp_path / "a.h5", "exported_data", data, {"axistags": tags}))
    assert (second.axis_labels, second.scale.tolist()) == (("z", "y", "x"), [2, 0.25, 0.5])
    np.testing.assert_array_equal(second.data, data[..., 1].T)


def imagej(path, data, size=0.1, **metadata):
    stated = {"axes": "TZYX"[-data.ndim :], "unit": "um", **metadata}
    return w.write_tiff(path, data, imagej=True, resolution=(1 / size, 1 / size), metadata=stated)


def test_imagej_calibration(tmp_path, drop):
    (layer,) = drop(imagej(tmp_path / "a.tif", w.noise((5, 10, 10)), spacing=0.3))
    assert layer.scale.tolist() == [0.3, 0.1, 0.1] and set(map(str, layer.units)) == {"micrometer"}


def test_imagej_origins_and_mixed_units(tmp_path, drop):
    stated = {
        "spacing": 300,
        "zunit": "nm",
        "xorigin": 10,
        "zorigin": -2,
        "finterval": 5,
        "tunit": "min",
    }
    (layer,) = drop(imagej(tmp_path / "a.tif", w.noise((2, 5, 10, 10)), **stated))
    np.testing.assert_allclose(
        [layer.scale, layer.translate], [[5, 0.3, 0.1, 0.1], [0, 0.6, 0, -1]]
    )
    assert list(map(str, layer.units)) == ["minute", *["micrometer"] * 3]


@pytest.mark.parametrize("destination", ["b.zarr", "b.n5", "b.h5", "b.ome.tif"])
def test_a_float_voxel_size_far_from_the_origin(tmp_path, destination):
    data = w.noise((4, 20_000))
    source = open_ds(w.write_ome_zarr(tmp_path / "a.zarr", [data], [0.108335] * 2, axes="yx"))
    roi = Roi((0, 19_990 * 0.108335), (4 * 0.108335, 10 * 0.108335))
    crop = export_roi(source, roi, tmp_path / destination, "end")[0]
    np.testing.assert_array_equal(crop.to_ndarray(), data[:, -10:])
    assert crop.translation == pytest.approx((0, 19_990 * 0.108335), abs=1e-9)


@pytest.mark.parametrize("unit", ["um", "Micrometer", "pixel", None, "absent"])
def test_ome_units_open_and_are_exported_as_the_spec_names_them(tmp_path, drop, unit):
    path = w.write_ome_zarr(tmp_path / "a.zarr", [DATA], [2, 1, 1], unit=unit)
    assert drop(path)[0].scale.tolist() == [2, 1, 1]
    export_roi(open_ds(path), None, tmp_path / "b.zarr", "b")
    axis = json.loads((tmp_path / "b.zarr/b/.zattrs").read_text())["multiscales"][0]["axes"][0]
    assert axis.get("unit", "absent") == (
        "micrometer" if unit in ("um", "Micrometer") else "absent"
    )


def test_ome_transforms_compose_and_levels_share_the_corner(tmp_path):
    path = w.write_ome_zarr(tmp_path / "a.zarr", [DATA, HALF], [2, 1, 1], [1, 2, 3])
    attrs = json.loads((path / ".zattrs").read_text())
    outer = [
        {"type": "scale", "scale": [10, 2, 2]},
        {"type": "translation", "translation": [5, 0, 0]},
    ]
    attrs["multiscales"][0]["coordinateTransformations"] = outer[:1]
    w.write_json(path / ".zattrs", attrs)
    assert placed(open_ds(path, "1")) == ((20, 4, 4), (10, 4, 6), (10, 5, 7))
    attrs["multiscales"][0]["coordinateTransformations"] = outer
    w.write_json(path / ".zattrs", attrs)
    assert placed(open_ds(path)) == ((20, 2, 2), (15, 4, 6), (15, 4, 6))
    assert open_ds(path, "1").translation == (15, 5, 7)


def test_omero_channels_and_label_colours(tmp_path, drop):
    channels = [
        {"label": n, "color": c, "window": {"start": 3, "end": 90}}
        for n, c in [("DAPI", "0000FF"), ("GFP", "12AB34")]
    ]
    data = w.noise((2, 16, 24))
    path = w.write_ome_zarr(
        tmp_path / "a.zarr", [data], [1, 1, 1], axes="cyx", extra={"omero": {"channels": channels}}
    )
    stated = {
        "colors": [{"label-value": 5, "rgba": [255, 0, 0, 255]}],
        "properties": [{"label-value": 5, "kind": "glia"}],
    }
    w.write_ome_zarr(
        path, [data[0]], [1, 1], axes="yx", name="labels/a", extra={"image-label": stated}
    )
    w.zarr_group(path, "labels", {"labels": ["a"]})
    dapi, gfp, labels = drop(path)
    assert (dapi.name, dapi.colormap.name, dapi.contrast_limits) == ("a DAPI", "blue", [3, 90])
    np.testing.assert_allclose(gfp.colormap.colors[-1] * 255, [0x12, 0xAB, 0x34, 255], atol=0.01)
    assert labels.get_color(5).tolist() == [1, 0, 0, 1] and labels.features["kind"].tolist() == [
        "glia"
    ]


def test_a_plate_is_a_grid(tmp_path, drop):
    path, wells = tmp_path / "a.zarr", {"A/1": 1, "A/2": 2, "B/2": 3}
    for well, value in wells.items():
        data = np.full((5, 7), value, "u1")
        w.write_ome_zarr(path, [data, data[::2, ::2]], [1, 1], axes="yx", name=f"{well}/0")
        w.zarr_group(path, well, {"well": {"images": [{"path": "0"}]}})
    named = {"rows": [{"name": n} for n in "AB"], "columns": [{"name": n} for n in "12"]}
    w.zarr_group(path, "", {"plate": {**named, "wells": [{"path": well} for well in wells]}})
    (layer,) = drop(path)
    assert np.asarray(layer.data[0])[::5, ::7].tolist() == [[1, 2], [0, 3]]
    assert np.asarray(layer.data[1])[::3, ::4].tolist() == [[1, 2], [0, 3]]


def scaling(x, y, z, shift=(0, 0, 0)):
    return np.column_stack([np.diag([x, y, z]), shift])


def test_bigdataviewer_time_points_levels_and_high_values(tmp_path, drop):
    data = DATA + np.uint16(60_000)
    views = {(0, 0): data, (0, 2): data + 1, (1, 1): data}
    affines = {view: [scaling(1, 1, 1, (10, 0, 0)), scaling(0.5, 0.5, 2)] for view in views}
    missing = [(0, 1), (1, 0), (1, 2)]
    path = w.write_bdv(tmp_path, views, affines, "0.5 0.5 2", [(1, 1, 1), (2, 2, 1)], missing)
    first, _ = drop(path)
    assert (first.name, first.scale.tolist(), first.translate[-1]) == (
        "view 0",
        [1, 2, 0.5, 0.5],
        10,
    )
    np.testing.assert_array_equal(finest(first), [data, 0 * data, data + 1])
    assert open_ds(path, "t00002/s00/1/cells").translation == (0, 0.25, 10.25)
    np.testing.assert_array_equal(open_ds(tmp_path / "data.h5", "s00").to_ndarray()[2], data + 1)


def test_bigdataviewer_rotated_and_normalised_affines(tmp_path, drop):
    turn = [[0, 0, 1, 8], [0, 1, 0, 0], [-1, 0, 0, 4]]
    path = w.write_bdv(tmp_path, {(0, 0): DATA}, {(0, 0): [turn, scaling(1, 1, 5)]}, "0.4 0.4 2")
    (layer,) = drop(path)
    z, y, x = 3, 2, 1
    np.testing.assert_allclose(
        layer.data_to_world((z, y, x)), 0.4 * np.array([4 - x, y, 5 * z + 8])
    )


def test_bigdataviewer_time_points_that_drift_stay_apart(tmp_path, drop):
    affines = {(0, time): [scaling(1, 1, 1, (3 * time, 0, 0))] for time in range(2)}
    layers = drop(w.write_bdv(tmp_path, dict.fromkeys(affines, DATA), affines))
    assert [layer.translate[-1] for layer in layers] == [0, 3]


def test_imaris_pyramid_time_and_channels(tmp_path, drop):
    def spell(group, **attrs):
        group.attrs.update(
            {key: np.frombuffer(str(text).encode("latin-1"), "S1") for key, text in attrs.items()}
        )

    data = w.noise((2, 11, 3, 10, 15))
    with h5py.File(tmp_path / "a.ims", "w") as file:
        for level, channel, time in np.ndindex(2, 2, 11):
            block = data[channel, time, :, :: level + 1, : 15 - level : level + 1]
            group = file.create_group(
                f"DataSet/ResolutionLevel {level}/TimePoint {time}/Channel {channel}"
            )
            group["Data"] = np.pad(block, (0, 5), constant_values=999)
            spell(
                group,
                **dict(zip(("ImageSizeZ", "ImageSizeY", "ImageSizeX"), block.shape, strict=True)),
            )
        box = {"ExtMin0": 1, "ExtMin1": 2, "ExtMin2": 3, "ExtMax0": 8.5, "ExtMax1": 7, "ExtMax2": 9}
        spell(file.create_group("DataSetInfo/Image"), Unit="µm", **box)
        spell(file.create_group("DataSetInfo/Channel 1"), Color="1.000 0.000 0.000", Name="actin")
        file["Thumbnail/Data"] = np.ones((4, 16), "u1")
    _, actin = drop(tmp_path / "a.ims")
    assert (actin.name, actin.colormap.name, actin.data[1].shape) == (
        "a actin",
        "red",
        (11, 3, 5, 7),
    )
    np.testing.assert_array_equal(actin.data[0], data[1])
    assert outer_edges(actin)[:, 1:].tolist() == [[3, 2, 1], [9, 7, 8.5]]


def test_layers_of_one_drop_get_one_unit_and_matching_axes(tmp_path, drop):
    path = w.write_ome_zarr(tmp_path / "a.zarr", [DATA], [0.1] * 3, name="stack")
    w.write_ome_zarr(path, [DATA], [1, 100, 100], unit="nanometer", axes="tyx", name="video")
    stack, video = drop(path)
    assert video.axis_labels == ("t", "z", "y", "x") and video.units[1:] == stack.units
    np.testing.assert_allclose(video.scale[-2:], stack.scale[-2:])


def test_bigdataviewer_n5_without_its_xml(tmp_path):
    path = tmp_path / "a.n5"
    for time in range(2):
        w.write_n5(path, f"setup0/timepoint{time}/s0", DATA)
        w.write_n5(path, f"setup0/timepoint{time}/s1", HALF)
        w.write_json(
            path / f"setup0/timepoint{time}/attributes.json",
            {"multiScale": True, "resolution": [2, 2, 9]},
        )
    w.write_json(path / "setup0/attributes.json", {"downsamplingFactors": [[1, 1, 1], [2, 2, 1]]})
    assert placed(open_multiscale(path)[1]) == ((1, 9, 4, 4), (0, 0, 0, 0), (0, 0, 1, 1))


def test_an_ome_level_that_has_only_an_affine_keeps_it(tmp_path):
    path = w.write_zarr(tmp_path / "a.zarr", "0", w.noise((4, 4)), version=3)
    swap = {"type": "affine", "affine": [[0, 2, 10], [2, 0, 20]]}
    multiscale = {
        "axes": [{"name": axis, "type": "space"} for axis in "yx"],
        "datasets": [{"path": "0", "coordinateTransformations": [swap]}],
    }
    w.zarr_group(path, attrs={"ome": {"version": "0.6", "multiscales": [multiscale]}}, version=3)
    to_world = open_ds(path).placement.index_to_world()
    assert (to_world @ [1, 0, 1]).tolist() == [10, 22, 1]
