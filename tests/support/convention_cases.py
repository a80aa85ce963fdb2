"""Small containers that use as much of the conventions' metadata as they can."""

import writers as w

import napari_volio as volio

DATA = w.noise((4, 8, 8))


def exported(name, **options):
    def build(folder):
        array = volio.Array(w.noise((2, 2, 8, 600)), volio.Roi((0, 0, 0), (2, 8, 600)), (1, 1, 1))
        volio.export_roi(array, None, folder / name, "a", **options)
        return folder / name

    return build


def dialects(folder):
    transform = {
        "axes": ["z", "y", "x"],
        "scale": [1, 1, 1],
        "translate": [0, 0, 0],
        "units": ["nm"] * 3,
    }
    attrs = {"transform": transform, "pixelResolution": {"dimensions": [1, 1, 1], "unit": "nm"}}
    attrs |= {
        "axes": ["x", "y", "z"],
        "element_size_um": [1, 1, 1],
        "downsamplingFactors": [1, 1, 1],
    }
    attrs |= {"axistags": {"axes": [{"key": key} for key in "zyx"]}, "axis_names": ["z", "y", "x"]}
    path = w.write_n5(folder / "a.n5", "g/data/s0", DATA, attrs)
    w.write_json(path / "g/attributes.json", {"painteraData": {"type": "raw"}})
    w.write_json(
        path / "g/data/attributes.json",
        {"multiScale": True, "resolution": [1, 1, 1], "offset": [0, 0, 0]},
    )
    return path


def ome(folder):
    channel = {"label": "a", "color": "FF0000", "window": {"start": 0, "end": 9}}
    path = w.write_ome_zarr(
        folder / "a.zarr",
        [DATA, DATA[:, ::2, ::2]],
        [1, 1, 1],
        [0, 0, 0],
        extra={"omero": {"channels": [channel]}},
    )
    stated = {
        "colors": [{"label-value": 1, "rgba": [1, 2, 3, 4]}],
        "properties": [{"label-value": 1, "a": 2}],
    }
    w.write_ome_zarr(path, [DATA], [1, 1, 1], name="labels/a", extra={"image-label": stated})
    return w.zarr_group(path, "labels", {"labels": ["a"]})
