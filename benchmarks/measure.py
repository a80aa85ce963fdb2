"""One measurement, in a process of its own: `measure.py JOB FOLDER FILE WHO` prints JSON.

Each job first runs on a tiny volume of the same format, so that no import is timed.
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
from napari_volio.formats.codecs import BLOSC_ZSTD

COLD_PLANE = 100
ROI_COUNT = 1000
GZIP = {"compression": "gzip", "compression_opts": 5}


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class Memory:
    """Peak resident memory above what there was at the start, sampled every 10 ms."""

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


def new_viewer():
    from napari.components import ViewerModel
    from napari.plugins import _initialize_plugins

    _initialize_plugins()
    return ViewerModel()


def show(viewer, path, who):
    if who == "dask":
        viewer.add_image(lazily(path))
    else:
        viewer.open(str(path / "0" if who == "napari-n5" else path), plugin=who)
    if who == "napari-n5":  # it puts x first; the same plane must be shown
        viewer.dims.order = (2, 1, 0)


def go_to(viewer, z):
    viewer.dims.set_current_step(viewer.dims.order[0], z)


def lazily(path):
    if path.suffix == ".h5":
        dataset = h5py.File(path)["0"]
        return da.from_array(dataset, dataset.chunks)
    if path.suffix == ".tif":
        return da.from_zarr(zarr.open(WholeChunks(tifffile.imread(path, aszarr=True)), mode="r"))
    return da.from_zarr(str(path / "0"))


class WholeChunks(zarr.storage.WrapperStore):
    """Newer zarr asks for byte ranges, which tifffile's store refuses."""

    async def get(self, key, prototype, byte_range=None):
        data = await self._store.get(key, prototype)
        return (
            data if data is None or byte_range is None else data[byte_range.start : byte_range.end]
        )


def warmed_viewer(folder, name, who):
    viewer = new_viewer()
    show(viewer, folder / "tiny" / name, who)
    go_to(viewer, 1)
    return new_viewer()


def browse(folder, name, who):
    viewer, memory = warmed_viewer(folder, name, who), Memory()
    first = timed(lambda: show(viewer, folder / "full" / name, who))
    cold = timed(lambda: go_to(viewer, COLD_PLANE))
    steps = [timed(lambda z=z: go_to(viewer, z)) for z in range(101, 112)]
    return {"first": first, "cold": cold, "step": statistics.median(steps), **memory.figures()}


def cold(folder, name, who):
    """Without napari's own work on the plane, which a bare read does not do either."""
    if who == "bare":
        return {"time": timed(bare.reader(folder / "full" / name, COLD_PLANE))}
    np.asarray(volio.open_ds(folder / "tiny" / name).to_dask()[0])
    view = volio.open_ds(folder / "full" / name).to_dask()
    return {"time": timed(lambda: np.asarray(view[COLD_PLANE]))}


def scroll(folder, name, who):
    viewer = warmed_viewer(folder, name, who)
    show(viewer, folder / "full" / name, who)
    go_to(viewer, 0)
    steps = []
    for z in range(1, viewer.dims.nsteps[0]):
        steps.append(timed(lambda z=z: go_to(viewer, z)))
        time.sleep(max(0, 0.05 - steps[-1]))
    return {"slowest": max(steps)}


def whole(folder, name, who):
    if who == "pyklb":
        from pyklb import readfull as read
    else:

        def read(path):
            return volio.open_ds(path).to_ndarray()

    read(str(folder / "tiny" / name))
    return {"time": timed(lambda: read(str(folder / "full" / name)))}


def tile(folder, name, who):
    viewer, memory = warmed_viewer(folder, "lz4.zarr", who), Memory()

    def open_and_show():
        show(viewer, folder / "full" / name, who)
        finest = viewer.layers[0].data[0]
        np.asarray(finest[finest.shape[0] // 2, 128:640, 128:640])

    return {"time": timed(open_and_show), **memory.figures()}


def export(folder, name, who):
    """All but a margin, so that the region is off the source's chunk grid."""
    out = folder / "out.zarr"

    def write(path):
        shutil.rmtree(out, ignore_errors=True)
        start = time.perf_counter()
        if who == "dask":
            part = da.from_zarr(str(path))[5:-5, 30:-30, 30:-30].rechunk((64, 128, 128))
            options = {"compressors": numcodecs.get_codec(BLOSC_ZSTD), "zarr_format": 2}
            target = zarr.create_array(
                out, shape=part.shape, dtype=part.dtype, chunks=part.chunksize, **options
            )
            part.store(target, lock=False)
        else:
            source = volio.open_ds(path)
            volio.export_roi(source, source.roi.grow((-5, -30, -30), (-5, -30, -30)), out, "a")
        return time.perf_counter() - start

    write(folder / "tiny/lz4.zarr/0")
    memory = Memory()
    figures = {"time": write(folder / "full" / name), **memory.figures()}
    shutil.rmtree(out)
    return figures


def many_rois(folder, name, who):
    """The bytes that are handed to the system, drafts and logs included."""
    out, source = folder / "out.h5", volio.open_ds(folder / "full" / name)
    out.unlink(missing_ok=True)
    corners = itertools.product(range(0, 128, 16), range(0, 2048, 64), range(0, 2048, 64))
    rois = [volio.Roi(corner, (16, 64, 64)) + source.offset for corner in corners][:ROI_COUNT]
    before, start = written_bytes(), time.perf_counter()
    for index, roi in enumerate(rois):
        if who == "h5py":
            with h5py.File(out, "a") as file:
                file.create_dataset(f"roi_{index}", data=source.to_ndarray(roi), **GZIP)
        else:
            volio.export_roi(source, roi, out, f"roi_{index}")
    figures = {"time": time.perf_counter() - start, "written": written_bytes() - before}
    out.unlink()
    return {**figures, "size": sum(roi.size for roi in rois)}


def written_bytes():
    counters = psutil.Process().io_counters()
    return getattr(counters, "write_chars", counters.write_bytes)


def write_blocks(source, out, boxes, who, turn, ready):
    blocks = [(box, volio.open_ds(source).data[box]) for box in boxes]
    array = None if who == "h5py" else volio.open_ds(out, "a", "r+")
    ready.wait()
    for box, block in blocks:
        if who == "h5py":
            with turn, h5py.File(out, "r+") as file:  # it refuses a second writer
                file["a"][box] = block
        else:
            array[array.roi_of(box)] = block
    ready.wait()


def hdf5_blocks(folder, name, who):
    """Two processes fill one dataset, in blocks of 16 MB that they hold in memory."""
    source, out = folder / "full" / name, folder / "out.h5"
    out.unlink(missing_ok=True)
    with h5py.File(out, "w") as file:
        file.create_dataset("a", (64, 2048, 2048), "u1", chunks=(64, 64, 64), **GZIP)
    sides = [slice(start, start + 512) for start in range(0, 2048, 512)]
    boxes = list(itertools.product([slice(0, 64)], sides, sides))
    turn, ready = multiprocessing.Lock(), multiprocessing.Barrier(3)
    jobs = [(source, out, boxes[worker::2], who, turn, ready) for worker in range(2)]
    workers = [multiprocessing.Process(target=write_blocks, args=job) for job in jobs]
    for worker in workers:
        worker.start()
    ready.wait(timeout=600)
    figures = {"time": timed(lambda: ready.wait(timeout=600))}
    for worker in workers:
        worker.join()
    with h5py.File(out, "r") as file:
        assert np.array_equal(file["a"][40], volio.open_ds(source).data[40])
    out.unlink()
    return figures


def shards(folder, name, who):
    """Half of the volume, from memory into zstd shards of 16 MB."""
    out, voxels = folder / "out.zarr", volio.open_ds(folder / "full" / name).data[:64]
    shutil.rmtree(out, ignore_errors=True)
    options = {"chunks": 64, "shards": (64, 512, 512), "compressor": "zstd"}
    roi = volio.Roi((0, 0, 0), voxels.shape)
    array = volio.prepare_ds(out, "a", roi, (1, 1, 1), "u1", **options)
    if who == "tensorstore":
        spec = {
            "driver": "zarr3",
            "kvstore": f"file://{out}/a/",
            "context": {"file_io_sync": False},  # we do not wait for the disk here either
        }
        theirs = tensorstore.open(spec).result()
        figures = {"time": timed(lambda: theirs.write(voxels).result())}
    else:
        figures = {"time": timed(lambda: array.__setitem__(roi, voxels))}
    shutil.rmtree(out)
    return figures


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job, folder, name, who = sys.argv[1:]
    reading, writing = (browse, cold, scroll, whole, tile), (export, many_rois, hdf5_blocks, shards)
    jobs = {item.__name__: item for item in (*reading, *writing)}
    print(json.dumps(jobs[job](Path(folder), name, who)))
