"""Junk anywhere in a tool's metadata ends in a volume, or in an error of ours that names the file.

Each case gives its metadata as one JSON-like document, and a function that saves such a document.
"""

import json
import random
import warnings
from xml.etree.ElementTree import Element, SubElement, tostring

import h5py
import numpy as np
import pytest
import writers as w

import napari_volio as volio

DATA = w.noise((4, 8, 8))
HALF = DATA[:, ::2, ::2]
LEFT_OUT = object()
JUNK = [LEFT_OUT, None, True, -1, 0, 1e-20, 1e308, 10**30, float("nan"), "", "x", "../.."]
JUNK += [[], {}, [[]], [1], ["a"] * 3, [0] * 3, {"a": 1}]
TRIES = 25


def in_folders(path, attributes_file):
    """Save a document that has the attributes of each group, by its path."""

    def save(document):
        for name, attrs in document.items():
            w.write_json(path / name / attributes_file, attrs)
        return path

    return save


def in_hdf5(path, encode):
    """Likewise, in an HDF5 file. `encode` turns a value into one that h5py can store."""

    def save(document):
        with h5py.File(path, "a") as file:
            for name, attrs in document.items():
                item = file[name] if name in file else file.create_group(name)
                item.attrs.clear()
                item.attrs.update({key: encode(value) for key, value in attrs.items()})
        return path

    return save


def as_numbers_or_json(value):
    entries = value if isinstance(value, list) else [value]
    if all(isinstance(entry, int | float) for entry in entries):
        return np.array(value, float)
    return json.dumps(value)


def as_text(value):
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def as_xml(tag, content, parent=None):
    """A key that begins with @ is an attribute, and a list of objects repeats the element."""
    element = Element(tag) if parent is None else SubElement(parent, tag)
    if not isinstance(content, dict):
        element.text = as_text(content)
        return element
    for key, value in content.items():
        if key.startswith("@"):
            element.set(key[1:], as_text(value))
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            for item in value:
                as_xml(key, item, element)
        else:
            as_xml(key, value, element)
    return element


def ome_image(path, name, data=DATA):
    w.write_ome_zarr(path, [data, data[:, ::2, ::2]], [1, 1, 1], name=name)
    return json.loads((path / name / ".zattrs").read_text())


def plate(folder):
    path = folder / "a.zarr"
    for field in ("A/1/0", "A/1/1", "B/2/0", "A/1/0/labels/cells"):
        ome_image(path, field)
    wells = [{"path": "A/1", "rowIndex": 0, "columnIndex": 0}, {"path": "B/2"}]
    names = {"rows": [{"name": name} for name in "AB"], "columns": [{"name": n} for n in "12"]}
    document = {
        "": {"plate": {**names, "wells": wells}},
        "A/1": {"well": {"images": [{"path": "0"}, {"path": "1"}]}},
        "B/2": {"well": {"images": [{"path": "0"}]}},
        "A/1/0/labels": {"labels": ["cells"]},
    }
    for field in ("A/1/0", "B/2/0"):
        document[field] = json.loads((path / field / ".zattrs").read_text())
    return document, in_folders(path, ".zattrs")


def bioformats2raw(folder):
    path = folder / "a.zarr"
    ome_image(path, "0")
    w.zarr_group(path, "OME")
    levels = {"axes": ["z", "y", "x"], "datasets": [{"path": "0"}, {"path": "1"}]}
    document = {
        "": {"bioformats2raw.layout": 3},
        "OME": {"series": ["0"]},
        "0": {"multiscales": [levels]},
    }
    return document, in_folders(path, ".zattrs")


def ome_scene(folder):
    path = folder / "a.zarr"
    ome_image(path, "tile")
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    steps = [
        {"type": "scale", "scale": [1, 2, 2]},
        {"type": "translation", "translation": [0, 0.5, 0.5]},
    ]
    own = [{"type": "scale", "scale": [1, 1, 1]}, {"type": "sequence", "transformations": steps}]
    following = [
        {"type": "scale", "scale": [2, 2, 2], "input": {"name": "own"}, "output": "large"},
        {"type": "rotation", "rotation": [[1, 0, 0], [0, 0, -1], [0, 1, 0]], "input": "large"},
        {"type": "translation", "translation": [1, 2, 3]},
    ]
    multiscale = {
        "coordinateSystems": [{"name": "own", "axes": axes}],
        "datasets": [
            {"path": str(level), "coordinateTransformations": [step | {"output": {"name": "own"}}]}
            for level, step in enumerate(own)
        ],
        "coordinateTransformations": following,
    }
    placing = {"type": "affine", "affine": np.eye(3, 4).tolist(), "input": {"path": "tile"}}
    document = {
        "": {"ome": {"scene": {"coordinateTransformations": [placing]}}},
        "tile": {"ome": {"multiscales": [multiscale]}},
    }
    return document, in_folders(path, ".zattrs")


def bigdataviewer_xml(folder):
    views = {(setup, time): DATA for setup in range(2) for time in range(2)}
    path = w.write_bdv(folder, views, {}, factors=[(1, 1, 1), (2, 2, 1)])
    setups = [
        {"id": id_, "name": "left", "voxelSize": {"unit": "um", "size": [0.5, 0.5, 2]}}
        for id_ in range(2)
    ]
    turn = [0, 0, 4, 8, 0, 1, 0, 0, -1, 0, 0, 4]
    registrations = [
        {"@setup": 0, "@timepoint": time, "ViewTransform": {"affine": list(turn)}}
        for time in range(2)
    ]
    sequence = {
        "ViewSetups": {"ViewSetup": setups},
        "Timepoints": {"@type": "range", "first": 0, "last": 1, "integerpattern": "0-1:1"},
        "MissingViews": {"MissingView": {"@setup": 1, "@timepoint": 1}},
    }

    def save(document):
        root = as_xml("SpimData", {"ViewRegistrations": document["registrations"]})
        described = as_xml("SequenceDescription", document["sequence"], root)
        as_xml("ImageLoader", {"@format": "bdv.hdf5", "hdf5": "data.h5"}, described)
        path.write_bytes(tostring(root))
        return path

    return {"sequence": sequence, "registrations": {"ViewRegistration": registrations}}, save


def bigdataviewer_n5(folder):
    path = folder / "a.n5"
    for time in range(2):
        w.write_n5(path, f"setup0/timepoint{time}/s0", DATA)
        w.write_n5(path, f"setup0/timepoint{time}/s1", HALF)
    document = {
        "setup0": {"downsamplingFactors": [[1, 1, 1], [2, 2, 1]], "dataType": "uint16"},
        "setup0/timepoint0": {"multiScale": True, "resolution": [2, 2, 9]},
    }
    return document, in_folders(path, "attributes.json")


def imaris(folder):
    path = folder / "a.ims"
    box = {f"ExtMin{digit}": 1 for digit in range(3)} | {f"ExtMax{digit}": 9 for digit in range(3)}
    document = {
        "DataSetInfo/Image": {**box, "Unit": "um"},
        "DataSetInfo/Channel 0": {"Name": "actin", "Color": [1, 0, 0], "ColorRange": [0, 255]},
    }
    for level, data in enumerate([DATA, HALF]):
        for channel in range(2):
            name = f"DataSet/ResolutionLevel {level}/TimePoint 0/Channel {channel}"
            w.write_h5(path, f"{name}/Data", np.pad(data, (0, 2)))
            sizes = zip("ZYX", data.shape, strict=True)
            document[name] = {f"ImageSize{axis}": size for axis, size in sizes}
    return document, in_hdf5(path, as_text)


def ilastik(folder):
    path = w.write_h5(folder / "a.h5", "exported_data", DATA)
    tags = {"axes": [{"key": key, "resolution": 2} for key in "xyz"]}
    attrs = {"axistags": tags, "axis_units": dict.fromkeys("xyz", "um")}
    return {"exported_data": attrs}, in_hdf5(path, json.dumps)


def cremi(folder):
    path = w.write_h5(folder / "a.hdf", "volumes/raw", DATA)
    w.write_h5(path, "annotations/locations", np.ones((5, 3)))
    attrs = {"resolution": [40, 4, 4], "offset": [80, 8, 8]}
    return {"/": {"file_format": "0.2"}, "volumes/raw": attrs}, in_hdf5(path, as_numbers_or_json)


def our_record():
    return {
        "version": 1,
        "axes": ["c^", "z", "y", "x"],
        "placed_axes": ["z", "y", "x"],
        "voxel_size": [40, 4, 4],
        "offset": [0, 0, 0],
        "translation": [20, 2, 2],
        "units": ["nanometer"] * 3,
        "affine": np.eye(4).tolist(),
        "labels": True,
        "rgb": False,
        "channels": [{"name": "a", "color": "FF0000", "window": [0, 9]}],
        "label_colors": {"5": [255, 0, 0, 255]},
        "source": {"level": 0},
    }


def edited_record(folder):
    path = w.write_zarr(folder / "a.zarr", "raw", DATA[None])
    attrs = {"volio": our_record(), "resolution": [80, 8, 8], "offset": [80, 8, 8]}
    return {"raw": attrs}, in_folders(path, ".zattrs")


def ome_tiff(folder):
    layout = {"@DimensionOrder": "XYZCT", "@Type": "uint16", "@SizeC": 1, "@SizeT": 1}
    layout |= {"@SizeX": 8, "@SizeY": 8, "@SizeZ": 4}
    sizes = {f"@PhysicalSize{axis}": size for axis, size in zip("ZYX", (40, 4, 4), strict=True)}
    sizes |= {f"@PhysicalSize{axis}Unit": "nm" for axis in "ZYX"} | {"@TimeIncrement": 5}

    def save(document):
        pixels = layout | document["sizes"] | {"Channel": document["channel"], "TiffData": {}}
        image = {"Description": json.dumps(document["description"]), "Pixels": pixels}
        text = tostring(as_xml("OME", {"Image": image}), xml_declaration=True)
        return w.write_tiff(folder / "a.ome.tif", DATA, description=text, metadata=None)

    channel = {"@Name": "DAPI", "@Color": 65535}
    return {"sizes": sizes, "channel": channel, "description": {"volio": our_record()}}, save


def imagej(folder):
    settings = {"unit": "um", "zunit": "nm", "spacing": 300, "finterval": 5, "tunit": "min"}
    settings |= {"xorigin": 10, "zorigin": -2}

    def save(document):
        lines = [f"{key}={as_text(value)}" for key, value in document["settings"].items()]
        text = "\n".join(["ImageJ=1.54f", "images=4", "slices=4", *lines])
        options = {"description": text, "metadata": None, "resolution": (10, 10)}
        return w.write_tiff(folder / "a.tif", DATA, **options)

    return {"settings": settings}, save


CASES = [plate, bioformats2raw, ome_scene, bigdataviewer_xml, bigdataviewer_n5, imaris]
CASES += [ilastik, cremi, edited_record, ome_tiff, imagej]


def places(value, keys=()):
    """The keys that lead to each value within a part of a document."""
    if len(keys) > 1:
        yield keys
    if isinstance(value, dict):
        for key, child in value.items():
            yield from places(child, (*keys, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from places(child, (*keys, index))


def with_junk(document, keys, junk):
    changed = json.loads(json.dumps(document))  # a copy in which no two places share a list
    holder = changed
    for key in keys[:-1]:
        holder = holder[key]
    if junk is LEFT_OUT:
        del holder[keys[-1]]
    else:
        holder[keys[-1]] = junk
    return changed


def read_everything(path):
    for name in volio.list_datasets(path):
        for level in volio.open_multiscale(path, name):
            level.to_ndarray()


@pytest.mark.parametrize("case", CASES)
def test_junk_gives_a_volume_or_names_the_file(tmp_path, case):
    document, save = case(tmp_path)
    read_everything(save(document))  # any warning fails the test
    chance, all_places = random.Random(3), list(places(document))
    for _ in range(TRIES):
        keys, junk = chance.choice(all_places), chance.choice(JUNK)
        path = save(with_junk(document, keys, junk))
        complaints = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", volio.VolioWarning)
            try:
                read_everything(path)
            except volio.VolioError as error:
                # These two would blame the caller for what the file says.
                assert not isinstance(error, volio.OptionError | volio.RoiError), (keys, junk)
                complaints.append(error)
        complaints += [item.message for item in caught if item.category is volio.VolioWarning]
        for complaint in complaints:
            assert str(tmp_path) in str(complaint), (keys, junk)


@pytest.mark.parametrize("junk", ["x", [0, 0, 0], [4, 4], [4, 4, float("nan")]])
def test_junk_in_our_record_leaves_daisys_attributes_to_place_the_array(tmp_path, junk):
    document, save = edited_record(tmp_path)
    path = save(with_junk(document, ("raw", "volio", "voxel_size"), junk))
    with pytest.warns(volio.VolioWarning, match="in its volio metadata: .*raw"):
        array = volio.open_ds(path, "raw")
    assert (array.voxel_size, array.placement.convention) == ((80, 8, 8), "daisy")


@pytest.mark.parametrize("name", ["plate", "well", "scene", "ome", "multiscales"])
def test_an_arrays_attribute_is_not_taken_for_that_of_an_ome_zarr_group(tmp_path, name):
    path = w.write_zarr(tmp_path / "a.zarr", "raw", DATA, {name: "B2"})
    assert volio.open_ds(path, "raw").shape == DATA.shape


def test_a_malformed_coarser_level_ends_the_pyramid(tmp_path):
    document, save = ome_scene(tmp_path)
    level = ("tile", "ome", "multiscales", 0, "datasets", 1, "coordinateTransformations")
    path = save(with_junk(document, level, "x"))
    with pytest.warns(volio.VolioWarning, match="not a list: .*tile.*Level 1 .* left out"):
        assert len(volio.open_multiscale(path, "tile")) == 1
