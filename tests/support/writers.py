"""Test inputs, written without any of the product's code."""

import bz2
import hashlib
import io
import itertools
import json
import shutil
import struct
import tarfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import tensorstore
import tifffile
import zarr
from PIL import Image

KLB_TYPES = ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8"]


def noise(shape, dtype="u2", seed=0):
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def snapshot(folder):
    """Every name and byte under `folder`."""
    return {
        path: hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None
        for path in Path(folder).rglob("*")
    }


def copy_tree(source, target):
    """With its times. Not by `shutil.copy2`, which needs a call that Wine lacks."""

    def copy(old, new):
        shutil.copystat(old, shutil.copyfile(old, new))

    return shutil.copytree(source, target, copy_function=copy)


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def write_zarr(path, name, data, attrs=None, version=2, **options):
    options.setdefault("chunks", tuple(-(-size // 3) for size in data.shape))
    zarr.create_array(
        str(path), name=name, data=data, attributes=attrs, zarr_format=version, **options
    )
    return path


def zarr_group(path, name="", attrs=None, version=2):
    zarr.open_group(str(path), path=name, mode="a", zarr_format=version).attrs.update(attrs or {})
    return path


def empty_zarr(path, name, shape, chunks, dtype="u1", attrs=None):
    options = {"shape": shape, "chunks": chunks, "dtype": dtype, "attributes": attrs}
    return zarr.create_array(str(path), name=name, zarr_format=2, **options)


def write_n5(path, name, data, attrs=None, compression=None, block=None):
    metadata = {
        "dimensions": data.shape[::-1],
        "blockSize": (block or [-(-size // 3) for size in data.shape])[::-1],
        "dataType": data.dtype.name,
        "compression": compression or {"type": "gzip"},
        **(attrs or {}),
    }
    spec = {"driver": "n5", "kvstore": {"driver": "file", "path": f"{path / name}/"}}
    tensorstore.open({**spec, "metadata": metadata}, create=True).result()[...] = data.T
    if name and not (path / "attributes.json").exists():
        write_json(path / "attributes.json", {"n5": "2.0.0"})
    return path


def n5_block(path, shape, payload, mode=0, count=None):
    header = struct.pack(f">HH{len(shape)}I", mode, len(shape), *shape[::-1])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + (struct.pack(">I", count) if mode else b"") + payload)


def write_n5_lz4(path, data):
    from numcodecs import lz4

    plain = data.astype(data.dtype.newbyteorder(">")).tobytes()
    stream = b""
    for start in range(0, len(plain), 256):
        piece = plain[start : start + 256]
        packed, token = (piece, 0x10) if start % 512 else (lz4.compress(piece)[4:], 0x20)
        stream += b"LZ4Block" + struct.pack("<BIII", token, len(packed), len(piece), 0) + packed
    stream += b"LZ4Block" + struct.pack("<BIII", 0x10, 0, 0, 0)
    shape = data.shape[::-1]
    attrs = {"dimensions": shape, "blockSize": shape, "dataType": data.dtype.name}
    write_json(path / "attributes.json", {**attrs, "compression": {"type": "lz4"}})
    n5_block(path.joinpath(*"0" * data.ndim), data.shape, stream)
    return path


def write_multisets(path, shape, lists, which):
    """One block. `lists` holds (label, count) pairs, and `which` picks a list for each voxel."""
    packed = [
        struct.pack("<i", len(pairs)) + b"".join(struct.pack("<Qi", *pair) for pair in pairs)
        for pairs in lists
    ]
    offsets = np.cumsum([0, *map(len, packed)])[np.ravel(which)]
    payload = struct.pack(">i", 0) + offsets.astype(">i4").tobytes() + b"".join(packed)
    attrs = {"dimensions": shape[::-1], "blockSize": shape[::-1], "dataType": "uint8"}
    attrs |= {"compression": {"type": "raw"}, "isLabelMultiset": True}
    write_json(path / "attributes.json", attrs)
    n5_block(path.joinpath(*"0" * len(shape)), shape, payload, mode=1, count=len(payload))
    return path


def write_h5(path, name, data, attrs=None, **options):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=data, **options).attrs.update(attrs or {})
    return path


def write_klb(path, data, block=(4, 8, 8), size=(1, 1, 1, 1, 1), codec=2):
    """`size` is t, c, z, y, x."""
    data = data.reshape((1,) * (5 - data.ndim) + data.shape)
    block = np.minimum((1,) * (5 - len(block)) + block, data.shape).tolist()
    starts = itertools.product(*map(range, [0] * 5, data.shape, block))
    pack = [bytes, bz2.compress, zlib.compress][codec]
    blocks = [pack(data[tuple(map(slice, at, np.add(at, block)))].tobytes()) for at in starts]
    header = b"\2" + np.array(data.shape[::-1], "<u4").tobytes()
    header += np.array(size[::-1], "<f4").tobytes()
    header += bytes([KLB_TYPES.index(data.dtype.str[1:]), codec]) + bytes(256)
    header += np.array(block[::-1], "<u4").tobytes()
    table = np.cumsum([len(item) for item in blocks]).astype("<u8").tobytes()
    Path(path).write_bytes(header + table + b"".join(blocks))
    return path


def write_tiff(path, data, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, data, **{"photometric": "minisblack", **options})
    return path


def write_tar(path, images):
    with tarfile.open(path, "w") as archive:
        for name, pixels in images.items():
            content = io.BytesIO()
            if name.endswith(".tif"):
                tifffile.imwrite(content, pixels)
            else:
                Image.fromarray(pixels).save(content, "PNG" if name.endswith(".png") else "JPEG")
            info = tarfile.TarInfo(name)
            info.size = content.tell()
            archive.addfile(info, io.BytesIO(content.getvalue()))
    return path


def write_ome_zarr(
    path, levels, scale, translation=None, unit="micrometer", axes="zyx", name="", extra=None
):
    """0.4. Levels halve y and x, and state no shift of their own."""
    kinds = {"t": "time", "c": "channel"}
    datasets = []
    for index, level in enumerate(levels):
        write_zarr(path, f"{name}/{index}".lstrip("/"), level)
        size = [*scale[:-2], *(side * 2**index for side in scale[-2:])]
        datasets.append(
            {"path": str(index), "coordinateTransformations": [{"type": "scale", "scale": size}]}
        )
    described = [{"name": axis, "type": kinds.get(axis, "space")} for axis in axes]
    for axis in described:
        axis |= {"unit": unit} if axis["type"] == "space" and unit != "absent" else {}
    multiscale = {"version": "0.4", "axes": described, "datasets": datasets}
    if translation:
        shift = {"type": "translation", "translation": translation}
        datasets[0]["coordinateTransformations"].append(shift)
    return zarr_group(path, name, {"multiscales": [multiscale], **(extra or {})})


def write_bdv(folder, views, affines, voxel_size="1 1 1", factors=((1, 1, 1),), missing=()):
    """`views` maps (setup, time) to uint16 voxels, and `affines` to a list of 3x4 matrices."""
    setups, times = (sorted({view[at] for view in (*views, *missing)}) for at in (0, 1))
    with h5py.File(folder / "data.h5", "w") as file:
        for setup in setups:
            file[f"s{setup:02d}/resolutions"] = np.array(factors, float)
            file[f"s{setup:02d}/subdivisions"] = np.full((len(factors), 3), 4)
        for (setup, time), data in views.items():
            for level, (x, y, z) in enumerate(factors):
                file[f"t{time:05d}/s{setup:02d}/{level}/cells"] = data[::z, ::y, ::x].view("i2")
    described = "".join(
        f"<ViewSetup><id>{setup}</id><name>view {setup}</name><voxelSize><unit>µm</unit>"
        f"<size>{voxel_size}</size></voxelSize></ViewSetup>"
        for setup in setups
    )
    absent = "".join(f'<MissingView timepoint="{t}" setup="{s}"/>' for s, t in missing)
    registered = "".join(
        f'<ViewRegistration timepoint="{time}" setup="{setup}">'
        + "".join(
            f'<ViewTransform type="affine"><affine>{" ".join(map(str, np.ravel(matrix)))}</affine>'
            "</ViewTransform>"
            for matrix in matrices
        )
        + "</ViewRegistration>"
        for (setup, time), matrices in affines.items()
    )
    (folder / "set.xml").write_text(
        '<?xml version="1.0" encoding="UTF-8"?><SpimData version="0.2"><BasePath>.</BasePath>'
        '<SequenceDescription><ImageLoader format="bdv.hdf5"><hdf5>data.h5</hdf5></ImageLoader>'
        f'<ViewSetups>{described}</ViewSetups><Timepoints type="range"><first>{times[0]}</first>'
        f"<last>{times[-1]}</last></Timepoints><MissingViews>{absent}</MissingViews>"
        f"</SequenceDescription><ViewRegistrations>{registered}</ViewRegistrations></SpimData>",
        encoding="utf-8",
    )
    return folder / "set.xml"


def write_pyramid(path, levels, factors, chunks, offsets=None):
    for number, (voxels, factor) in enumerate(zip(levels, factors, strict=True)):
        offset = offsets[number] if offsets else [0] * len(factor)
        attrs = {"resolution": list(factor), "offset": list(offset)}
        write_zarr(path, f"s{number}", voxels, attrs, chunks=chunks)
    return path
