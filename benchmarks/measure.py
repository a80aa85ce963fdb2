"""Take one measurement in a process of its own: `measure.py JOB FOLDER FILE TOOL` prints JSON.

Every job takes the data folder, the name of a file in it, and the tool to measure. It returns its
figures in seconds and bytes. Reads and exports first run on a tiny volume, so no import is timed.
"""

import itertools
import json
import multiprocessing
import shutil
import statistics
import sys
import threading
import time
import warnings
from pathlib import Path

import bare
import dask.array as da
import h5py
import numcodecs
import numpy as np
import psutil
import tensorstore
import tifffile
import zarr

import napari_volio as volio

COLD_PLANE = 100
ROI_COUNT = 1000
GZIP = {"compression": "gzip", "compression_opts": 5}


def timed(function, *arguments):
    """Call `function` and return the seconds that it took."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


class Memory:
    """Sample this process's resident memory every 10 ms from now on, and keep the peak."""

    def __init__(self):
        self._process = psutil.Process()
        self._idle = self._peak = self._process.memory_info().rss
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        while True:
            self._peak = max(self._peak, self._process.memory_info().rss)
            time.sleep(0.01)

    def figures(self):
        peak = max(self._peak, self._process.memory_info().rss)
        return {"above_idle": peak - self._idle, "peak": peak}


def written_bytes():
    """Count the bytes that this process has handed to the operating system for writing."""
    counters = psutil.Process().io_counters()
    return getattr(counters, "write_chars", counters.write_bytes)


# Driving napari


def new_viewer():
    from napari.components import ViewerModel
    from napari.plugins import _initialize_plugins

    _initialize_plugins()
    return ViewerModel()


def warmed_viewer(folder, name, tool):
    """Return an empty viewer, after another one has shown the tiny volume."""
    viewer = new_viewer()
    show(viewer, folder / "tiny" / name, tool)
    go_to(viewer, 1)
    return new_viewer()


def show(viewer, path, tool):
    if tool == "dask":
        viewer.add_image(open_with_dask(path))
    elif tool == "napari-n5":
        viewer.open(str(path / "0"), plugin=tool)
        viewer.dims.order = (2, 1, 0)  # it puts x first, and must show the same plane as the others
    else:
        viewer.open(str(path), plugin=tool)


def go_to(viewer, z):
    viewer.dims.set_current_step(viewer.dims.order[0], z)


def open_with_dask(path):
    if path.suffix == ".h5":
        dataset = h5py.File(path)["0"]
        return da.from_array(dataset, dataset.chunks)
    if path.suffix == ".tif":
        store = WholeChunkStore(tifffile.imread(path, aszarr=True))
        return da.from_zarr(zarr.open(store, mode="r"))
    return da.from_zarr(str(path / "0"))


class WholeChunkStore(zarr.storage.WrapperStore):
    """Serve byte ranges from whole chunks. zarr asks for ranges, which tifffile's store refuses."""

    async def get(self, key, prototype, byte_range=None):
        data = await self._store.get(key, prototype)
        if data is None or byte_range is None:
            return data
        return data[byte_range.start : byte_range.end]


# Jobs that read


def browse(folder, name, tool):
    """Open a volume, jump to a plane whose chunks are not loaded, and step on from there."""
    viewer = warmed_viewer(folder, name, tool)
    memory = Memory()
    first = timed(show, viewer, folder / "full" / name, tool)
    go_to(viewer, COLD_PLANE)
    steps = [timed(go_to, viewer, COLD_PLANE + step) for step in range(1, 12)]
    return {"first": first, "step": statistics.median(steps), **memory.figures()}


def cold(folder, name, tool):
    """Read one uncached plane. napari is left out, because the bare read does without it too."""
    if tool == "bare":
        read = bare.reader(folder / "full" / name, COLD_PLANE)
        before = time.process_time()
        return {"time": timed(read), "processor": time.process_time() - before}
    np.asarray(volio.open_ds(folder / "tiny" / name).to_dask()[0])
    view = volio.open_ds(folder / "full" / name).to_dask()
    return {"time": timed(lambda: np.asarray(view[COLD_PLANE]))}


def whole(folder, name, tool):
    """Read a whole KLB file into memory."""
    if tool == "pyklb":
        from pyklb import readfull as read
    else:
        read = read_with_volio
    read(str(folder / "tiny" / name))
    return {"time": timed(read, str(folder / "full" / name))}


def read_with_volio(path):
    return volio.open_ds(path).to_ndarray()


def tile(folder, name, tool):
    """Open a pyramid in napari, and read one tile of its finest level."""
    viewer = warmed_viewer(folder, "lz4.zarr", tool)
    memory = Memory()

    def open_and_show():
        show(viewer, folder / "full" / name, tool)
        finest = viewer.layers[0].data[0]
        np.asarray(finest[finest.shape[0] // 2, 128:640, 128:640])

    return {"time": timed(open_and_show), **memory.figures()}


# Jobs that write


def export(folder, name, tool):
    """Export all but a margin, so that the region is not aligned with the source's chunks."""
    write = export_with_dask if tool == "dask" else export_with_volio
    out = folder / "out.zarr"
    shutil.rmtree(out, ignore_errors=True)
    write(folder / "tiny/lz4.zarr/0", out)

    memory = Memory()
    shutil.rmtree(out)
    figures = {"time": timed(write, folder / "full" / name, out), **memory.figures()}
    shutil.rmtree(out)
    return figures


def export_with_dask(path, out):
    region = da.from_zarr(str(path))[5:-5, 30:-30, 30:-30].rechunk((64, 128, 128))
    target = zarr.create_array(
        out,
        shape=region.shape,
        dtype=region.dtype,
        chunks=region.chunksize,
        compressors=numcodecs.Blosc("zstd", clevel=1, shuffle=1),  # the default of our exports
        zarr_format=2,
    )
    region.store(target, lock=False)


def export_with_volio(path, out):
    source = volio.open_ds(path)
    volio.export_roi(source, source.roi.grow((-5, -30, -30), (-5, -30, -30)), out, "a")


def many_rois(folder, name, tool):
    """Export many small regions into one HDF5 file. The bytes include drafts and undo logs."""
    source = volio.open_ds(folder / "full" / name)
    out = folder / "out.h5"
    out.unlink(missing_ok=True)
    corners = itertools.product(range(0, 128, 16), range(0, 2048, 64), range(0, 2048, 64))
    rois = [volio.Roi(corner, (16, 64, 64)) + source.offset for corner in corners][:ROI_COUNT]

    def write_all():
        for index, roi in enumerate(rois):
            if tool == "h5py":
                with h5py.File(out, "a") as file:
                    file.create_dataset(f"roi_{index}", data=source.to_ndarray(roi), **GZIP)
            else:
                volio.export_roi(source, roi, out, f"roi_{index}")

    written_before = written_bytes()
    seconds = timed(write_all)
    written = written_bytes() - written_before
    out.unlink()
    return {"time": seconds, "written": written, "size": sum(roi.size for roi in rois)}


def hdf5_blocks(folder, name, tool):
    """Have two processes fill one HDF5 dataset, with blocks of 16 MB that they hold in memory."""
    source = folder / "full" / name
    out = folder / "out.h5"
    out.unlink(missing_ok=True)
    with h5py.File(out, "w") as file:
        file.create_dataset("a", (64, 2048, 2048), "u1", chunks=(64, 64, 64), **GZIP)
    sides = [slice(start, start + 512) for start in range(0, 2048, 512)]
    boxes = [(slice(0, 64), y, x) for y in sides for x in sides]

    file_lock = multiprocessing.Lock()
    barrier = multiprocessing.Barrier(3)  # the two workers and this process
    workers = []
    for share in (boxes[0::2], boxes[1::2]):
        arguments = (source, out, share, tool, file_lock, barrier)
        worker = multiprocessing.Process(target=write_blocks, args=arguments)
        worker.start()
        workers.append(worker)
    barrier.wait(timeout=600)  # the workers have loaded their blocks
    seconds = timed(lambda: barrier.wait(timeout=600))  # they have written them
    for worker in workers:
        worker.join()

    with h5py.File(out, "r") as file:
        assert np.array_equal(file["a"][40], volio.open_ds(source).data[40])
    out.unlink()
    return {"time": seconds}


def write_blocks(source, out, boxes, tool, file_lock, barrier):
    """Do one worker's share of `hdf5_blocks`."""
    blocks = [(box, volio.open_ds(source).data[box]) for box in boxes]
    if tool == "h5py":
        barrier.wait()
        for box, block in blocks:
            with file_lock, h5py.File(out, "r+") as file:  # h5py refuses a second writer
                file["a"][box] = block
    else:
        array = volio.open_ds(out, "a", "r+")
        barrier.wait()
        for box, block in blocks:
            array[array.roi_of(box)] = block
    barrier.wait()


def shards(folder, name, tool):
    """Write half of the volume from memory into zstd shards of 16 MB."""
    voxels = volio.open_ds(folder / "full" / name).data[:64]
    out = folder / "out.zarr"
    shutil.rmtree(out, ignore_errors=True)
    roi = volio.Roi((0, 0, 0), voxels.shape)
    array = volio.prepare_ds(
        out, "a", roi, (1, 1, 1), "u1", chunks=64, shards=(64, 512, 512), compressor="zstd"
    )
    if tool == "tensorstore":
        spec = {
            "driver": "zarr3",
            "kvstore": f"file://{out}/a/",
            "context": {"file_io_sync": False},  # napari-volio does not wait for the disk either
        }
        store = tensorstore.open(spec).result()
        seconds = timed(lambda: store.write(voxels).result())
    else:
        seconds = timed(array.__setitem__, roi, voxels)
    shutil.rmtree(out)
    return {"time": seconds}


JOBS = {
    "browse": browse,
    "cold": cold,
    "whole": whole,
    "tile": tile,
    "export": export,
    "many_rois": many_rois,
    "hdf5_blocks": hdf5_blocks,
    "shards": shards,
}


def main():
    warnings.simplefilter("ignore")
    job, folder, name, tool = sys.argv[1:]
    print(json.dumps(JOBS[job](Path(folder), name, tool)))


if __name__ == "__main__":
    main()
