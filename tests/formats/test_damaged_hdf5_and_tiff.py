"""h5py and tifffile fail in many ways on a damaged file. Each must end in an error of ours.

Set VOLIO_MUTATIONS to try more damaged copies of each TIFF than the default.
"""

import logging
import math
import os
import random
import struct

import h5py
import numpy as np
import pytest
import tifffile
import writers as w
from killing import run_script

import napari_volio as volio
from napari_volio.formats.registry import TIFF
from napari_volio.storage.locations import Location

pytestmark = pytest.mark.filterwarnings("ignore::napari_volio.VolioWarning")
MUTATIONS = int(os.environ.get("VOLIO_MUTATIONS", 60))
DATA = w.noise((3, 32, 32))


@pytest.fixture(autouse=True)
def quiet_tifffile(monkeypatch):
    monkeypatch.setattr(logging.getLogger("tifffile"), "disabled", True)


def damaged(content, positions, seed):
    """Change up to three of the bytes at `positions`, and now and then cut off the end."""
    chance = random.Random(seed)
    data = bytearray(content)
    for at in chance.sample(positions, chance.randint(1, 3)):
        flipped = data[at] ^ (1 << chance.randrange(8))
        data[at] = chance.choice([0, 255, flipped, chance.randrange(19), chance.randrange(256)])
    if chance.random() < 0.1:
        del data[chance.choice(positions) :]
    return bytes(data)


def write_pyramid(path):
    options = {"tile": (16, 16), "photometric": "minisblack"}
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        file.write(DATA[0], subifds=1, **options)
        file.write(DATA[0, ::2, ::2], subfiletype=1, **options)


TIFFS = {
    "plain": lambda path: w.write_tiff(path, DATA, metadata=None, rowsperstrip=16),
    "tiled": lambda path: w.write_tiff(path, DATA, tile=(16, 16), compression="zlib"),
    "imagej": lambda path: w.write_tiff(path, DATA, imagej=True, metadata={"axes": "ZYX"}),
    "ome": lambda path: w.write_tiff(path, DATA, ome=True, metadata={"axes": "ZYX", "UUID": "1"}),
    "pyramid": write_pyramid,
}


def tiff_structure(path):
    """List the positions of all bytes that are not voxels."""
    positions = set(range(path.stat().st_size))
    with tifffile.TiffFile(path) as tiff:
        for level in tiff.series[0].levels:
            for page in level:
                for offset, length in zip(page.dataoffsets, page.databytecounts, strict=True):
                    positions -= set(range(offset, offset + length))
    return sorted(positions)


def read_corners(source):
    """Read at both ends, since a damaged shape may be far too large to read whole."""
    source.read(tuple(slice(0, min(size, 20)) for size in source.shape))
    source.read(tuple(slice(max(size - 2, 0), size) for size in source.shape))
    for leaf, _ in source.leaves(tuple(slice(0, min(size, 1)) for size in source.shape)):
        list(leaf.occupied())


def read_tiff(path):
    """Read every level, and check the types that conventions rely on."""
    for node in TIFF.open(Location.of(path)).children.values():
        assert type(node.header.resolution_unit) is int
        for ratio in node.header.resolution:
            assert ratio is None or (len(ratio) == 2 and all(map(math.isfinite, ratio)))
        for level in (node, *node.levels):
            read_corners(level.source)


@pytest.mark.parametrize("kind", TIFFS)
def test_a_damaged_tiff(tmp_path, kind):
    whole = tmp_path / "whole.tif"
    TIFFS[kind](whole)
    content, positions = whole.read_bytes(), tiff_structure(whole)
    refused = 0
    for seed in range(MUTATIONS):
        path = tmp_path / f"{seed}.tif"
        path.write_bytes(damaged(content, positions, seed))
        try:
            read_tiff(path)
        except volio.VolioError as error:
            assert error.location.startswith(str(path)), error
            refused += 1
    assert 0 < refused < MUTATIONS


@pytest.mark.parametrize("kind", ["plain", "tiled"])
def test_each_tag_with_each_type_of_value(tmp_path, kind):
    """tifffile then gives text, fractions or bytes in place of numbers."""
    whole = tmp_path / "whole.tif"
    TIFFS[kind](whole)
    with tifffile.TiffFile(whole) as tiff:
        entries = [tag.offset for tag in tiff.pages.first.tags]
        type_format = f"{tiff.byteorder}H"
    for entry in entries:
        for value_type in tifffile.DATATYPE:
            content = bytearray(whole.read_bytes())
            struct.pack_into(type_format, content, entry + 2, value_type)  # it follows the code
            path = tmp_path / f"{entry}-{value_type}.tif"
            path.write_bytes(content)
            try:
                read_tiff(path)
            except volio.VolioError as error:
                assert error.location.startswith(str(path)), error


HDF5_OPTIONS = {
    "contiguous": {},
    "chunked": {"chunks": (2, 16, 16), "compression": "gzip", "shuffle": True},
}
READ_HDF5 = """
from napari_volio.formats.registry import HDF5
from napari_volio.storage.locations import Location

def read(node):
    if node.is_array:
        node.source.read(tuple(slice(0, min(size, 20)) for size in node.source.shape))
        list(node.source.occupied())
    for name in node.names():
        child = node.get(name)
        if child is not None and child.identity not in [above.identity for above in node.lineage()]:
            read(child)

for path in sys.argv[1:]:
    try:
        read(HDF5.open(Location.of(path)))
        print("read", flush=True)
    except volio.VolioError as error:
        assert error.location.startswith(path), error
        print("refused", flush=True)
"""


def write_hdf5(path, kind):
    """Write the same bytes each time, and list the positions of the structure among them."""
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("volumes/raw", data=DATA, **HDF5_OPTIONS[kind])
        dataset.attrs["resolution"] = [40.0, 4.0, 4.0]
        file["link"] = h5py.SoftLink("/volumes/raw")
        if dataset.chunks:
            stored = []
            dataset.id.chunk_iter(lambda chunk: stored.append((chunk.byte_offset, chunk.size)))
        else:
            stored = [(dataset.id.get_offset(), dataset.nbytes)]
    # Most of the structure is unused room, which is all zeros.
    content = path.read_bytes()
    positions = {at for at in range(len(content)) if any(content[max(at - 3, 0) : at + 1])}
    for offset, length in stored:
        positions -= set(range(offset + 4, offset + length))  # a chunk keeps its first bytes
    return sorted(positions)


@pytest.mark.parametrize("kind", HDF5_OPTIONS)
def test_a_damaged_hdf5_file(tmp_path, kind):
    """HDF5 itself crashes or hangs on some damage, so this runs apart, with seeds that it bears."""
    positions = write_hdf5(tmp_path / "whole.h5", kind)
    content = (tmp_path / "whole.h5").read_bytes()
    paths = [tmp_path / f"{seed}.h5" for seed in range(60)]
    for seed, path in enumerate(paths):
        path.write_bytes(damaged(content, positions, seed))
    run = run_script(READ_HDF5, *paths)
    assert run.returncode == 0, run.stderr
    assert set(run.stdout.split()) == {"read", "refused"}


def test_a_set_of_ome_files_is_found_beside_the_target_of_a_link(tmp_path):
    if os.name == "nt":
        pytest.skip("links need privileges")
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{z}.ome.tif">{z}</UUID></TiffData>'
        for z in range(len(DATA))
    )
    for z, plane in enumerate(DATA):
        description = (
            f'<?xml version="1.0"?><OME UUID="{z}"><Image ID="Image:0"><Pixels Type="uint16" '
            'DimensionOrder="XYZCT" SizeX="32" SizeY="32" SizeZ="3" SizeC="1" SizeT="1">'
            f'<Channel SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        w.write_tiff(tmp_path / f"set/{z}.ome.tif", plane, description=description, metadata=None)
    (tmp_path / "link.ome.tif").symlink_to(tmp_path / "set/1.ome.tif")
    np.testing.assert_array_equal(volio.open_ds(tmp_path / "link.ome.tif").to_ndarray(), DATA)
