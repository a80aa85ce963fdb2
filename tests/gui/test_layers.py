"""From any layer and any marked region to the right voxels."""

import dask.array as da
import numpy as np
import pytest
import writers as w
from checks import finest

import napari_volio as volio
from napari_volio import export_roi, open_ds
from napari_volio.export.batch import plan_outputs
from napari_volio.export.regions.region import VOXEL, Region
from napari_volio.gui.layers.regions import ViewerAxes, point_regions, shape_regions
from napari_volio.gui.layers.volumes import volume_of

DATA = w.noise((6, 40, 50))


def under(model, layer, shapes, mask=False, ranges=None):
    (region,) = shape_regions(shapes, ViewerAxes.of(model, [layer]), ranges or {}, mask)
    return region.cut(volume_of(layer))


def test_one_rectangle_selects_the_same_voxels_in_two_units(tmp_path, model, drop):
    (micro,) = drop(w.write_ome_zarr(tmp_path / "a.zarr", [DATA], [0.1] * 3, [1, 2, 3]))
    (nano,) = drop(
        w.write_ome_zarr(tmp_path / "b.zarr", [DATA], [100] * 3, [1000, 2000, 3000], "nanometer")
    )
    np.testing.assert_allclose(model.layers.extent.world, [[1000, 2000, 3000], [1500, 5900, 7900]])
    shapes = model.add_shapes([[[2.45, 3.95], [3.45, 5.95]]], units="um")
    for layer in (micro, nano):
        np.testing.assert_array_equal(under(model, layer, shapes), DATA[:, 5:15, 10:30])


def test_a_shapes_layer_with_its_own_scale_translate_and_unit(model):
    layer = model.add_image(DATA, scale=(1, 0.5, 0.5), translate=(0, 10, 20), units="um")
    corners = (np.array([[12.25, 24.75], [17.25, 34.75]]) * 1000 - 300) / 7
    shapes = model.add_shapes([corners], scale=(7, 7), translate=(300, 300), units="nm")
    cut = under(model, layer, shapes, ranges={"z": (500, 2500)})
    np.testing.assert_array_equal(cut, DATA[1:3, 5:15, 10:30])
    assert cut.translation == (1, 12.5, 25)


def test_units_are_ignored_when_napari_ignores_them(model):
    layer = model.add_image(DATA, scale=(4, 4, 4), units="nm")
    shapes = model.add_shapes([[[2, 2], [10, 18]]])
    np.testing.assert_array_equal(under(model, layer, shapes), DATA[:, 1:3, 1:5])


@pytest.mark.parametrize("kind", ["ellipse", "polygon"])
def test_shapes_can_mask(model, kind):
    layer, (y, x) = model.add_image(DATA), np.indices(DATA.shape[1:])
    if kind == "ellipse":
        vertices, inside = (
            [[20, 25], [10.3, 15.3]],
            ((y - 20) / 10.3) ** 2 + ((x - 25) / 15.3) ** 2 < 1,
        )
    else:
        vertices, inside = (
            [[9.6, 9.6], [30.4, 9.6], [9.6, 40.3]],
            (y > 9.6) & (x > 9.6) & ((y - 9.6) / 20.8 + (x - 9.6) / 30.7 < 1),
        )
    shapes = model.add_shapes([np.array(vertices)], shape_type=kind)
    np.testing.assert_array_equal(under(model, layer, shapes), DATA[:, 10:31, 10:41])
    np.testing.assert_array_equal(
        under(model, layer, shapes, mask=True), (DATA * inside)[:, 10:31, 10:41]
    )


def test_a_rectangle_drawn_on_a_side_view(model):
    layer = model.add_image(DATA)
    shapes = model.add_shapes([[[0.6, 7, 4.6], [0.6, 7, 9.4], [3.4, 7, 9.4], [3.4, 7, 4.6]]])
    np.testing.assert_array_equal(under(model, layer, shapes), DATA[1:4, :, 5:10])


def test_boxes_around_points(model):
    layer = model.add_image(DATA, scale=(2, 1, 1))
    points = model.add_points([[2, 10, 20], [0, 0, 0]], scale=(2, 1, 1))
    regions = point_regions(points, ViewerAxes.of(model, [layer]), {}, {"z": 6, "y": 5, "x": 5})
    inner, corner = (region.cut(volume_of(layer)) for region in regions)
    assert np.array_equal(inner, DATA[1:4, 8:13, 18:23]) and np.array_equal(
        corner, DATA[:2, :3, :3]
    )


@pytest.mark.parametrize("name", ["b.zarr", "b.n5", "b.h5", "b.ome.tif"])
@pytest.mark.parametrize(
    "change",
    [
        {"translate": (5, -3, 0.25)},
        {"scale": (3, 2, 1)},
        {"rotate": 30},
        {"shear": (0, 0, 0.5)},
        {"scale": (1, -2, 1)},
    ],
    ids=str,
)
def test_a_layer_is_exported_as_it_now_stands(tmp_path, drop, name, change):
    (layer,) = drop(
        w.write_zarr(tmp_path / "a.zarr", "a", DATA, {"resolution": [4, 2, 2], "offset": [8, 0, 6]})
    )
    for key, value in change.items():
        setattr(layer, key, value)
    cut = Region("a", {"z": (1, 4), "y": (10, 20), "x": (5, 9)}, VOXEL).cut(volume_of(layer))
    export_roi(cut, None, tmp_path / name, "crop")
    (crop,) = drop(tmp_path / name)
    np.testing.assert_array_equal(crop.data, DATA[1:4, 10:20, 5:9])
    for index in ((0, 0, 0), (2, 9, 3)):
        np.testing.assert_allclose(
            crop.data_to_world(index), layer.data_to_world(np.add(index, (1, 10, 5))), atol=1e-9
        )


def test_a_rectangle_over_a_rotated_layer_is_covered(model):
    layer = model.add_image(DATA[0], rotate=90, translate=(49, 0))
    shapes = model.add_shapes([[[9.5, 4.5], [19.5, 7.5]]])
    np.testing.assert_array_equal(under(model, layer, shapes), DATA[0, 5:8, 30:40])


def test_many_regions_times_many_layers(tmp_path, model):
    fine = model.add_image(DATA, name="raw / <b>")
    coarse = model.add_labels(
        DATA[:, ::2, ::2], name="ids", scale=(1, 2, 2), translate=(0, 0.5, 20.5)
    )
    volumes = {layer.name: volume_of(layer) for layer in (fine, coarse)}
    regions = [Region("left", {"x": (-0.5, 9.5)}), Region("../right", {"x": (29.5, 39.5)})]
    outputs, missed = plan_outputs(volumes, regions, tmp_path / "a.zarr")
    assert [(o.name, o.array.shape[-1]) for o in outputs] == [
        ("left/raw_b", 10),
        ("right/raw_b", 10),
        ("right/ids", 5),
    ]
    assert len(missed) == 1
    assert (
        plan_outputs(volumes, regions, tmp_path / "a.ome.tif")[0][2].filename.name
        == "a_right_ids.ome.tif"
    )
    for template in ("{roi}", "{roi.__class__}"):
        with pytest.raises(volio.OptionError):
            plan_outputs(volumes, regions, tmp_path / "a.zarr", template)


@pytest.mark.parametrize("name", ["a.zarr", "a.n5", "a.h5", "a.ome.tif"])
def test_save_layer_writes_full_resolution_in_blocks(tmp_path, model, drop, monkeypatch, name):
    monkeypatch.setattr("napari_volio.export.plan.BLOCK_BYTES", 2**20)
    data, asked = w.noise((4, 1200, 1200), "u1"), []

    class Watched:
        shape, dtype, ndim, size = data.shape, data.dtype, 3, data.size

        def __getitem__(self, key):
            asked.append(data[key].size)
            return data[key]

    levels = [Watched(), da.from_array(data[:, ::4, ::4])]
    layer = model.add_image(
        levels, name="em", scale=(9, 2, 2), translate=(1, 2, 3), units="nm", colormap="red"
    )
    asked.clear()
    assert layer.save(str(tmp_path / name), plugin="napari-volio")
    (saved,) = drop(tmp_path / name)
    assert max(asked) < data.size / 2 and np.array_equal(np.asarray(finest(saved)), data)
    assert (saved.translate.tolist(), saved.units, saved.colormap.name) == (
        [1, 2, 3],
        layer.units,
        "red",
    )


def test_saving_several_layers_and_never_over_the_source(tmp_path, model, drop):
    (ours,) = drop(w.write_zarr(tmp_path / "a.zarr", "raw", DATA))
    model.add_labels(DATA > 60, name="mask")
    model.layers.save(str(tmp_path / "b.zarr"), plugin="napari-volio")
    assert open_ds(tmp_path / "b.zarr", "mask").info.is_labels and volio.list_datasets(
        tmp_path / "b.zarr"
    ) == ["mask", "raw"]
    with pytest.raises(volio.DestinationError, match="source"):
        ours.save(str(tmp_path / "a.zarr"), plugin="napari-volio")
