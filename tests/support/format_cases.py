"""The same small volume in every format and variant, and containers in many conventions."""

import shutil

import h5py
import hdf5plugin
import numcodecs
import tifffile
import tifffile.zarr
import writers as w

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
    "Zarr": {
        "v2": zarr_with(),
        "v2-F-big-endian": zarr_with(dtype=">u2", order="F", compressors=numcodecs.GZip(-1)),
        "v2-filters": zarr_with(filters=[numcodecs.Delta("u2")], compressors=numcodecs.LZ4()),
        "v3": zarr_with(3),
        "v3-sharded": zarr_with(3, shards=(6, 32, 32)),
        "v3-numcodecs": zarr_with(3, compressors={"name": "numcodecs.bz2", "configuration": {}}),
    },
    "N5": {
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
