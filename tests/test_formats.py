"""One contract for every row of the format table."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import dask
import h5py
import hdf5plugin
import numcodecs
import numpy as np
import psutil
import pytest
import tifffile
import tifffile.zarr
import writers as w
import zarr
from checks import finest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import napari_volio as volio
from napari_volio.arrays.prefetch import prefetcher
from napari_volio.formats.registry import FORMATS, format_of

DATA = w.noise((7, 37, 45))
CHUNKS = (3, 16, 16)


def zarr_with(version=2, dtype="u2", **options):
    return lambda d: w.write_zarr(
        d / "a.zarr", "a", DATA.astype(dtype), None, version, chunks=CHUNKS, **options
    )


def n5_with(**compression):
    return lambda d: w.write_n5(d / "a.n5", "a", DATA, compression=compression)


def h5_with(dtype="u2", **options):
    return lambda d: w.write_h5(d / "a.h5", "a", DATA.astype(dtype), **options)


def tiff_with(**options):
    return lambda d: w.write_tiff(d / "a.tif", DATA, **options)


def virtual(folder):
    layout = h5py.VirtualLayout(DATA.shape, "u2")
    for index, plane in enumerate(DATA):
        w.write_h5(folder / f"{index}.h5", "a", plane)
        layout[index] = h5py.VirtualSource(f"{index}.h5", "a", plane.shape)
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_virtual_dataset("a", layout)
    return folder / "all.h5"


def linked(folder):
    w.write_h5(folder / "far.h5", "a", DATA, chunks=CHUNKS)
    with h5py.File(folder / "near.h5", "w") as file:
        file["a"] = h5py.ExternalLink("far.h5", "a")
    return folder / "near.h5"


def planes(write, suffix):
    def build(folder):
        (folder / "stack").mkdir()
        for index, plane in enumerate(DATA):
            write(folder / "stack" / f"z{index + 7}{suffix}", plane)
        return folder / "stack"

    return build


def zipped(version):
    return lambda d: d / shutil.make_archive(d / "a", "zip", zarr_with(version)(d))


def references(folder):
    with tifffile.TiffFile(tiff_with(tile=(16, 16), compression="zlib")(folder)) as file:
        file.aszarr().write_fsspec(folder / "a.json", folder.as_uri())
    return folder / "a.json"


def companion(folder):
    parts = ""
    for index, plane in enumerate(DATA):
        pointer = f'<OME UUID="urn:uuid:{index}"><BinaryOnly MetadataFile="a.companion.ome"/></OME>'
        w.write_tiff(
            folder / f"{index}.ome.tif",
            plane,
            description=f'<?xml version="1.0"?>{pointer}',
            metadata=None,
        )
        parts += f'<TiffData FirstZ="{index}" IFD="0" PlaneCount="1">'
        parts += f'<UUID FileName="{index}.ome.tif">urn:uuid:{index}</UUID></TiffData>'
    (folder / "a.companion.ome").write_text(
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
        '<Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="45" SizeY="37" '
        f'SizeZ="7" SizeC="1" SizeT="1"><Channel SamplesPerPixel="1"/>{parts}'
        "</Pixels></Image></OME>"
    )
    return folder / "a.companion.ome"


BUILDERS = {
    "Zarr or N5": {
        "v2": zarr_with(),
        "v2-F-big-endian": zarr_with(dtype=">u2", order="F", compressors=numcodecs.GZip(-1)),
        "v2-filters": zarr_with(filters=[numcodecs.Delta("u2")], compressors=numcodecs.LZ4()),
        "v3": zarr_with(3),
        "v3-sharded": zarr_with(3, shards=(6, 32, 32)),
        "v3-numcodecs": zarr_with(3, compressors={"name": "numcodecs.bz2", "configuration": {}}),
        **{f"n5-{name}": n5_with(type=name) for name in ("raw", "gzip", "bzip2", "xz", "zstd")},
        "n5-zlib": n5_with(type="gzip", useZlib=True),
        "n5-blosc": n5_with(type="blosc", cname="zstd", clevel=1, shuffle=1),
        "n5-lz4": lambda d: w.write_n5_lz4(d / "a.n5", DATA),
    },
    "TIFF or KLB sequence": {
        "tiffs": planes(w.write_tiff, ".tif"),
        "klbs": planes(w.write_klb, ".klb"),
    },
    "TIFF": {
        "contiguous": tiff_with(),
        "big-endian-strips": tiff_with(
            byteorder=">", rowsperstrip=5, compression="lzw", predictor=True
        ),
        "bigtiff-tiles": tiff_with(bigtiff=True, tile=(16, 16), compression="zstd"),
        "plain-tiles": tiff_with(tile=(16, 16)),
        "one-directory": tiff_with(imagej=True, truncate=True, metadata={"axes": "ZYX"}),
    },
    "HDF5": {
        "contiguous-big-endian": h5_with(">u2"),
        "gzip-shuffle": h5_with(">u2", chunks=CHUNKS, compression="gzip", shuffle=True),
        "gzip": h5_with(chunks=CHUNKS, compression="gzip"),
        "checksums": h5_with(chunks=CHUNKS, fletcher32=True, compression="lzf"),
        "scale-offset": h5_with(chunks=CHUNKS, scaleoffset=0),
        **{
            f"h5-{f.__name__}": h5_with(chunks=CHUNKS, **f())
            for f in (hdf5plugin.Blosc, hdf5plugin.Zstd, hdf5plugin.LZ4)
        },
        "virtual": virtual,
        "link": linked,
    },
    "zipped Zarr": {"zip-v2": zipped(2), "zip-v3": zipped(3)},
    "tar of images": {
        "tar": lambda d: w.write_tar(d / "a.tar", {f"{i}.png": p for i, p in enumerate(DATA)})
    },
    "BigDataViewer XML": {"bdv": lambda d: w.write_bdv(d, {(0, 0): DATA}, {})},
    "reference JSON": {"references": references},
    "OME companion": {"companion": companion},
    "KLB": {
        f"klb-{codec}": lambda d, c=codec: w.write_klb(d / "a.klb", DATA, codec=c)
        for codec in range(3)
    },
}
CASES = {
    name: (row, build) for row, builders in BUILDERS.items() for name, build in builders.items()
}
WRITABLE = [
    "v2",
    "v2-F-big-endian",
    "v2-filters",
    "v3",
    "v3-sharded",
    "n5-gzip",
    "n5-xz",
    "n5-blosc",
]
WRITABLE += ["contiguous", "plain-tiles", "one-directory", "tiffs"]
WRITABLE += ["contiguous-big-endian", "gzip", "gzip-shuffle", "link"]
UNWRITABLE = ["n5-lz4", "klbs", "bigtiff-tiles", "zip-v2", "tar", "references", "klb-1"]


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    row, build = CASES[request.param]
    folder = tmp_path_factory.mktemp("format")
    return row, build(folder), folder


def test_every_format_has_a_case():
    assert set(BUILDERS) == {row.name for row in FORMATS}


def test_recognised_and_opened_without_reading_voxels(case, reads):
    row, path, _ = case
    assert format_of(path).name == row
    array = volio.open_ds(path)
    assert (array.shape, array.dtype, reads) == (DATA.shape, np.dtype("u2"), [])


@settings(max_examples=15)
@given(key=basic_indices(DATA.shape), roi=st.tuples(*(st.integers(0, n - 1) for n in DATA.shape)))
def test_random_slices_match_numpy(case, key, roi):
    array = volio.open_ds(case[1])
    np.testing.assert_array_equal(array.to_dask()[key], DATA[key])
    part = array.intersect(volio.Roi(roi, (3, 20, 20)) + array.offset)
    np.testing.assert_array_equal(
        part.to_ndarray(), DATA[tuple(map(slice, roi, np.add(roi, (3, 20, 20))))]
    )


def test_pickles_and_reads_from_sixteen_threads(case):
    array = pickle.loads(pickle.dumps(volio.open_ds(case[1])))
    view = array.to_dask()
    with ThreadPoolExecutor(16) as pool:
        columns = list(pool.map(lambda x: np.asarray(view[..., x]), range(45)))
    np.testing.assert_array_equal(np.stack(columns, -1), DATA)


def test_a_drop_is_lazy_exact_and_changes_nothing(case, drop):
    _, path, folder = case
    before = w.snapshot(folder)
    (layer,) = drop(path)
    assert dask.is_dask_collection(finest(layer)) and layer.axis_labels == ("z", "y", "x")
    np.testing.assert_array_equal(finest(layer), DATA)
    assert w.snapshot(folder) == before
    prefetcher().wait_until_idle()
    held = [
        file.path for file in psutil.Process().open_files() if file.path.startswith(str(folder))
    ]
    assert not held


@pytest.mark.parametrize("name", WRITABLE)
def test_writing_in_place(tmp_path, name):
    path, expected = CASES[name][1](tmp_path), DATA.copy()
    shown = volio.open_ds(path).to_dask()
    np.asarray(shown)
    volio.open_ds(path, mode="r+")[volio.Roi((1, 10, 30), (4, 27, 9))] = 500
    expected[1:5, 10:, 30:39] = 500
    np.testing.assert_array_equal(shown, expected)
    independent = {
        ".zarr": lambda: zarr.open_array(path / "a", mode="r")[:],
        ".tif": lambda: tifffile.imread(path),
        ".h5": lambda: h5py.File(path)["a"][:],
    }
    np.testing.assert_array_equal(
        independent.get(path.suffix, volio.open_ds(path).to_ndarray)(), expected
    )


@pytest.mark.parametrize("name", UNWRITABLE)
def test_what_cannot_be_written_says_so(tmp_path, name):
    with pytest.raises(volio.ReadOnlyError, match="cannot be written"):
        volio.open_ds(CASES[name][1](tmp_path), mode="r+")


@pytest.mark.parametrize("name", ["v2", "v3-sharded", "gzip", "bigtiff-tiles"])
def test_a_slice_reads_only_its_chunks(tmp_path, name, reads):
    volio.open_ds(CASES[name][1](tmp_path))[volio.Roi((4, 17, 15), (1, 3, 3))].to_ndarray()
    assert len(reads) == 2


@pytest.mark.parametrize("dtype", w.KLB_TYPES)
def test_klb_types_in_five_dimensions(tmp_path, dtype):
    data = w.noise((3, 2, 5, 9, 11), dtype)
    array = volio.open_ds(
        w.write_klb(tmp_path / "a.klb", data, (2, 1, 2, 4, 4), (30, 1, 2, 0.5, 0.25))
    )
    assert (array.axis_names, array.voxel_size) == (("c", "t", "z", "y", "x"), (30, 2, 0.5, 0.25))
    assert array.dtype == dtype and np.array_equal(array.to_ndarray(), data.swapaxes(0, 1))


def test_klb_time_points_with_an_attribute_file(tmp_path):
    for time in range(11):
        w.write_klb(tmp_path / f"TM{time}.klb", DATA + time)
    stated = {"resolution": [1, 5, 2, 2], "offset": [3, 10, 0, 0], "shape": [11, 7, 37, 40]}
    w.write_json(tmp_path / "attributes.json", stated)
    array = volio.open_ds(tmp_path / "TM*.klb", attr_filename="attributes.json")
    assert array.roi == volio.Roi((3, 10, 0, 0), (11, 35, 74, 80))
    assert array[13, 10, 0, 0] == DATA[0, 0, 0] + 10


def test_unwritten_chunks_hold_the_fill_value(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (8, 8), "u1", chunks=(4, 4), compression="gzip", fillvalue=9)[
            :4, :4
        ] = 1
    assert volio.open_ds(tmp_path / "a.h5").to_ndarray()[::4, ::4].tolist() == [[1, 9], [9, 9]]


@pytest.mark.skipif(
    not hasattr(tifffile.zarr, "register_codec"), reason="this tifffile has no codec"
)
def test_zarr_with_the_tifffile_codec(tmp_path):
    tifffile.zarr.register_codec()
    path = zarr_with(3, serializer={"name": "tifffile", "configuration": {}}, compressors=None)(
        tmp_path
    )
    np.testing.assert_array_equal(volio.open_ds(path).to_ndarray(), DATA)


def test_files_are_recognised_by_content(tmp_path):
    for index, name in enumerate(["contiguous", "gzip", "klb-2", "v2"]):
        renamed = CASES[name][1](tmp_path).rename(tmp_path / f"{index}.dat")
        np.testing.assert_array_equal(volio.open_ds(renamed).to_ndarray(), DATA)
