"""What is missing or damaged is an error, never zeros or fewer planes. What is merely odd opens."""

import json
import logging
import os
import shutil
import struct
import tarfile
import tracemalloc
import zlib

import h5py
import imagecodecs
import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pytest
import tifffile
import writers as w
import zarr
from killing import start_script

import napari_volio as volio
from napari_volio import Roi, open_ds

DATA = w.noise((6, 32, 32))


def virtual(folder, name="all.h5"):
    layout = h5py.VirtualLayout(DATA.shape, "u2")
    for index, plane in enumerate(DATA):
        w.write_h5(folder / f"part{index}.h5", "a", plane)
        layout[index] = h5py.VirtualSource(f"part{index}.h5", "a", plane.shape)
    with h5py.File(folder / name, "w") as file:
        file.create_virtual_dataset("a", layout)
    return folder / name


def rename_dataset(path):
    with h5py.File(path, "r+") as file:
        file.move("a", "b")


def shrink_dataset(path):
    os.remove(path)
    w.write_h5(path, "a", DATA[0, :5])


@pytest.mark.parametrize("damage", [os.remove, rename_dataset, shrink_dataset])
@pytest.mark.parametrize("nested", [False, True])
def test_a_virtual_datasets_part_is_gone(tmp_path, damage, nested):
    path = virtual(tmp_path)
    if nested:
        layout = h5py.VirtualLayout(DATA.shape, "u2")
        layout[...] = h5py.VirtualSource("all.h5", "a", DATA.shape)
        path = tmp_path / "outer.h5"
        with h5py.File(path, "w") as file:
            file.create_virtual_dataset("a", layout)
    array = open_ds(path)
    np.testing.assert_array_equal(array.to_ndarray(), DATA)
    damage(tmp_path / "part2.h5")
    for read in (array.to_ndarray, lambda: open_ds(path).to_ndarray()):
        with pytest.raises(volio.CorruptDataError, match=r"part2\.h5"):
            read()


def test_numbered_virtual_parts_with_a_gap(tmp_path):
    for index, plane in enumerate(DATA):
        w.write_h5(tmp_path / f"part{index}.h5", "a", plane)
    space = h5py.h5s.create_simple((0, 32, 32), (h5py.h5s.UNLIMITED, 32, 32))
    space.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), (1, 1, 1), (1, 32, 32))
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_virtual(space, b"part%b.h5", b"a", h5py.h5s.create_simple((32, 32)))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5py.h5d.create(file.id, b"a", h5py.h5t.NATIVE_UINT16, space, settings)
    np.testing.assert_array_equal(open_ds(tmp_path / "all.h5").to_ndarray(), DATA)
    os.remove(tmp_path / "part2.h5")
    with pytest.raises(volio.CorruptDataError, match=r"part2\.h5"):
        open_ds(tmp_path / "all.h5").to_ndarray()


def test_more_virtual_parts_than_are_opened_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_volio.formats.hdf5.voxels._PARTS_AT_ONCE", 2)
    np.testing.assert_array_equal(open_ds(virtual(tmp_path)).to_ndarray(), DATA)


def test_an_external_raw_file_is_found_beside_its_hdf5_file(tmp_path, monkeypatch):
    with monkeypatch.context() as there:
        there.chdir(tmp_path)
        w.write_h5("a.h5", "a", DATA, external="voxels.raw")
    np.testing.assert_array_equal(open_ds(tmp_path / "a.h5").to_ndarray(), DATA)


def test_an_external_raw_file_that_lacks_planes(tmp_path):
    path = w.write_h5(tmp_path / "a.h5", "a", DATA, external=str(tmp_path / "voxels.raw"))
    os.truncate(tmp_path / "voxels.raw", DATA.nbytes // 2)
    np.testing.assert_array_equal(open_ds(path).data[:3], DATA[:3])
    with pytest.raises(volio.CorruptDataError, match=r"voxels\.raw"):
        open_ds(path).to_ndarray()


@pytest.mark.parametrize("tag", ["StripOffsets", "StripByteCounts"])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"rowsperstrip": 32}])
def test_a_strip_without_its_offset_or_length(tmp_path, tag, options):
    path = w.write_tiff(tmp_path / "a.tif", DATA[0], **{"rowsperstrip": 8, **options})
    with tifffile.TiffFile(path, mode="r+") as file:
        stated = file.pages[0].tags[tag]
        stated.overwrite([*stated.value[:-1], 0])
    with pytest.raises(volio.CorruptDataError, match=r"a\.tif"):
        open_ds(path).to_ndarray()


TIFFS = {
    "imagej": {"imagej": True, "metadata": {"axes": "ZYX"}},
    "imagej of one directory": {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
    "compressed imagej": {"imagej": True, "compression": "zlib", "metadata": {"axes": "ZYX"}},
    "ome": {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 3}},
    "shaped": {},
    "compressed shaped": {"compression": "zlib"},
    "plain": {"metadata": None},
    "compressed plain": {"metadata": None, "compression": "zlib"},
}


@pytest.mark.parametrize("kind", TIFFS)
def test_a_tiff_that_is_cut_anywhere_is_whole_or_an_error(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(logging.getLogger("tifffile"), "disabled", True)
    whole = open_ds(w.write_tiff(tmp_path / "whole.tif", DATA, **TIFFS[kind]))
    content, refusals = (tmp_path / "whole.tif").read_bytes(), {}
    for percent in range(3, 100, 2):
        path = tmp_path / f"{percent}.tif"
        path.write_bytes(content[: len(content) * percent // 100])
        try:
            cut = open_ds(path)
            np.testing.assert_array_equal(cut.to_ndarray(), DATA)
            assert cut.voxel_size == whole.voxel_size
        except (volio.CorruptDataError, volio.MetadataError) as error:
            refusals[percent] = type(error)
        except volio.VolioWarning:
            # Cut just after its first plane, it looks like a whole file of one plane with padding.
            with tifffile.TiffFile(path) as file:
                end_of_plane = file.pages.first.dataoffsets[0] + DATA[0].nbytes
            assert 0 <= path.stat().st_size - end_of_plane <= 16
    assert refusals[75] is volio.CorruptDataError


@pytest.mark.parametrize("damage", ["cut in a header", "cut before a header", "flipped bit"])
def test_a_tar_that_breaks_off(tmp_path, damage):
    path = w.write_tar(tmp_path / "a.tar", {f"{index}.png": DATA[0] for index in range(10)})
    with tarfile.open(path) as archive:
        fifth = archive.getmembers()[4].offset
    content = bytearray(path.read_bytes())
    content[fifth + 3] ^= 1
    end = {"cut in a header": fifth + 100, "cut before a header": fifth}.get(damage)
    path.write_bytes(content[:end])
    with pytest.raises(volio.CorruptDataError, match=r"a\.tar"):
        open_ds(path)


@pytest.mark.parametrize("folder", ["a", "a/1"])
def test_a_link_to_chunks_on_a_disk_that_is_gone(tmp_path, folder):
    if os.name == "nt":
        pytest.skip("links need privileges")
    path = w.write_n5(tmp_path / "a.n5", "a", DATA)
    (path / folder).rename(tmp_path / "disk")
    (path / folder).symlink_to(tmp_path / "disk")
    array = open_ds(path)
    np.testing.assert_array_equal(array.to_ndarray(), DATA)
    shutil.rmtree(tmp_path / "disk")
    with pytest.raises(volio.VolioError, match=r"a missing file|no longer there"):
        array.to_ndarray()


@pytest.mark.parametrize(("version", "file"), [(2, ".zarray"), (3, "zarr.json")])
@pytest.mark.parametrize("fill", [300, -1, 0.5, "NaN"])
def test_a_fill_value_that_the_type_cannot_hold(tmp_path, version, file, fill):
    path = w.write_zarr(tmp_path / "a.zarr", "a", DATA.astype("u1"), version=version) / "a" / file
    w.write_json(path, json.loads(path.read_text()) | {"fill_value": fill})
    with pytest.raises(volio.MetadataError, match="fill value"):
        open_ds(tmp_path / "a.zarr", "a")


def zarr_with_chunk(folder, chunk, version=2, **options):
    path = w.write_zarr(
        folder / "a.zarr", "a", DATA[:2], None, version, chunks=(2, 32, 32), **options
    )
    (path / ("a/0.0.0" if version == 2 else "a/c/0/0/0")).write_bytes(chunk)
    return path


def hdf5_with_chunk(folder, chunk):
    with h5py.File(folder / "a.h5", "w") as file:
        options = {"chunks": (2, 32, 32), "compression": "gzip", "scaleoffset": 0}
        file.create_dataset("a", data=DATA[:2], **options).id.write_direct_chunk((0, 0, 0), chunk)
    return folder / "a.h5"


LARGE = 2**27
INFLATING = {
    "lz4": lambda d: zarr_with_chunk(
        d, numcodecs.LZ4().encode(bytes(LARGE)), compressors=numcodecs.LZ4()
    ),
    "lzma": lambda d: zarr_with_chunk(
        d, imagecodecs.lzma_encode(bytes(LARGE), 0), compressors=numcodecs.LZMA()
    ),
    "with a filter": lambda d: zarr_with_chunk(
        d, zlib.compress(bytes(LARGE)), compressors=numcodecs.Zlib(), filters=numcodecs.Delta("u2")
    ),
    "v3": lambda d: zarr_with_chunk(d, imagecodecs.zstd_encode(bytes(LARGE)), 3),
    "v3 through zarr-python": lambda d: zarr_with_chunk(
        d,
        zlib.compress(bytes(LARGE)),
        3,
        compressors={"name": "numcodecs.zlib", "configuration": {}},
    ),
    "hdf5 with a filter": lambda d: hdf5_with_chunk(d, zlib.compress(bytes(LARGE))),
}


@pytest.mark.parametrize("kind", INFLATING)
def test_a_chunk_that_inflates_beyond_its_size(tmp_path, kind):
    array = open_ds(INFLATING[kind](tmp_path))
    tracemalloc.start()
    try:
        with pytest.raises(volio.CorruptDataError):
            array.to_ndarray()
        assert tracemalloc.get_traced_memory()[1] < LARGE // 8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("base", "offset"), [("STD_I16LE", 0), ("STD_U16LE", 4), ("STD_I16BE", 2)])
def test_deflated_integers_of_twelve_bits(tmp_path, base, offset):
    kind = getattr(h5py.h5t, base).copy()
    kind.set_precision(12)
    kind.set_offset(offset)
    values = DATA.astype("i2") - (60 if "I16" in base else 0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": (2, 32, 32), "compression": "gzip"}
        file.create_dataset("a", DATA.shape, h5py.Datatype(kind), **options)[...] = values
    array = open_ds(tmp_path / "a.h5", mode="r+")
    np.testing.assert_array_equal(array.to_ndarray(), values)
    array[Roi((0, 0, 0), (2, 32, 32))] = values[2:4]
    with h5py.File(tmp_path / "a.h5", "r") as file:
        np.testing.assert_array_equal(file["a"][:2], values[2:4])


def test_an_empty_attribute(tmp_path):
    path = w.write_h5(tmp_path / "a.h5", "a", DATA, {"TITLE": h5py.Empty("S1")})
    np.testing.assert_array_equal(open_ds(path).to_ndarray(), DATA)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_the_user_holds_a_links_target_or_a_virtual_part(tmp_path, mode):
    path = virtual(tmp_path)
    with h5py.File(path, "r+") as file:
        file["link"] = h5py.ExternalLink("part2.h5", "a")
    with h5py.File(tmp_path / "part2.h5", mode):
        np.testing.assert_array_equal(open_ds(path, "link").to_ndarray(), DATA[2])
        np.testing.assert_array_equal(open_ds(path, "a").to_ndarray(), DATA)


ACQUIRING = """
import h5py
with h5py.File(sys.argv[1], "w", libver="latest") as file:
    frames = file.create_dataset("a", (2, 8, 8), "u1", maxshape=(None, 8, 8), chunks=(1, 8, 8))
    frames[...] = 5
    file.flush()
    print(flush=True); input()
    file.swmr_mode = True
    print(flush=True); input()
    frames.resize(3, 0)
    frames[2] = 6
    frames.flush()
    print(flush=True); input()
"""


def test_a_file_that_is_being_written_is_busy_or_opens_under_swmr(tmp_path):
    path = tmp_path / "a.h5"
    with start_script(ACQUIRING, path) as writer:

        def next_stage():
            print(file=writer.stdin, flush=True)
            writer.stdout.readline()

        writer.stdout.readline()
        with pytest.raises(volio.VolioError, match="busy"):
            open_ds(path)
        next_stage()
        early = open_ds(path)
        next_stage()
        assert early.to_ndarray()[:, 0, 0].tolist() == [5, 5]
        assert open_ds(path).to_ndarray()[:, 0, 0].tolist() == [5, 5, 6]
        writer.communicate("\n")


@pytest.mark.parametrize("codec", ["Png", "Jpeg"])
def test_an_image_codecs_chunk_keeps_its_shape(tmp_path, codec):
    imagecodecs.numcodecs.register_codecs(verbose=False)
    options = {"chunks": (1, 256, 256), "compressors": getattr(imagecodecs.numcodecs, codec)()}
    path = w.write_zarr(tmp_path / "a.zarr", "a", np.ones((1, 256, 256), "u1"), **options)
    open_ds(path, mode="r+")[Roi((0, 0, 0), (1, 128, 256))] = 200
    image = getattr(imagecodecs, f"{codec.lower()}_decode")((path / "a/0.0.0").read_bytes())
    assert (image.shape, image[0, 0], image[-1, -1]) == ((256, 256), 200, 1)
    assert zarr.open_array(path / "a", mode="r")[0, 5, 5] == 200


def test_a_truncated_shard_is_neither_read_nor_written_into(tmp_path):
    path = w.write_zarr(
        tmp_path / "a.zarr", "a", DATA, version=3, chunks=(2, 8, 8), shards=DATA.shape
    )
    shard = path / "a/c/0/0/0"
    shard.write_bytes(shard.read_bytes()[: -struct.calcsize("Q")])
    array, before = open_ds(path, mode="r+"), shard.read_bytes()
    for use in (array.to_ndarray, lambda: array.__setitem__(Roi((0, 0, 0), (2, 8, 8)), 1)):
        with pytest.raises(volio.CorruptDataError, match="checksum"):
            use()
    assert shard.read_bytes() == before


def test_a_plane_that_was_saved_with_the_description_of_its_stack(tmp_path):
    description = "ImageJ=1.54f\nimages=6\nslices=6\n"
    tifffile.imwrite(tmp_path / "a.tif", DATA[0], description=description, metadata=None)
    with pytest.warns(volio.VolioWarning, match="1 of the 6 planes"):
        np.testing.assert_array_equal(open_ds(tmp_path / "a.tif").to_ndarray(), DATA[0])


def test_an_array_keeps_its_axes_when_bigdataviewers_xml_points_at_it(tmp_path):
    from napari_volio.formats import spimdata
    from napari_volio.storage.locations import Location

    w.write_zarr(tmp_path / "a.zarr", "", DATA, version=3, dimension_names=("t", "y", "x"))
    (tmp_path / "a.xml").write_text(
        '<SpimData><SequenceDescription><ImageLoader format="bdv.n5"><n5>a.zarr</n5>'
        "</ImageLoader></SequenceDescription></SpimData>"
    )
    assert spimdata.open_file(Location.of(tmp_path / "a.xml")).header.axes == ("t", "y", "x")


def test_a_chunk_that_is_marked_as_uncompressed(tmp_path):
    data = w.noise((16, 16))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, stored in (("true", data.tobytes()), ("false", zlib.compress(data.tobytes()))):
            dataset = file.create_dataset(name, (16, 16), "u2", chunks=(16, 16), compression="gzip")
            dataset.id.write_direct_chunk((0, 0), stored, filter_mask=1)
    np.testing.assert_array_equal(open_ds(tmp_path / "a.h5", "true").to_ndarray(), data)
    with pytest.raises(volio.CorruptDataError, match="damaged"):
        open_ds(tmp_path / "a.h5", "false").to_ndarray()
