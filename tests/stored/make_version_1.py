"""How version_1.zip was made. It must be run with commit b7205f5 installed, in an empty folder."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import zarr
from napari_volio.export.journal import Journal
from napari_volio.export.region_files import save_regions

import napari_volio as volio
from napari_volio.export.regions import Region

# A built pyramid holds a hash of its source's file times, which a zip does not keep.
SOURCE_TIME = 1_700_000_000

Path("files").mkdir()
os.chdir("files")
z, y, x = np.indices((4, 8, 600))
ids = (1 + z // 2 + y // 4 * 2 + x // 50 * 4).astype("u2")
attrs = {"resolution": [40, 4, 4], "offset": [80, 8, -4], "units": ["nm"] * 3}
options = {"data": ids, "chunks": (4, 8, 300), "attributes": attrs, "zarr_format": 2}
zarr.create_array("source.zarr", name="ids", **options)
with h5py.File("source.h5", "w") as file:
    file.create_dataset("ids", data=ids, chunks=(4, 8, 300), compression="gzip").attrs.update(attrs)
for path in Path().rglob("*"):
    os.utime(path, (SOURCE_TIME, SOURCE_TIME))

source = volio.open_ds("source.zarr")
volio.build_pyramid(source)
volio.build_pyramid(volio.open_ds("source.h5"))
for name in ("v2.zarr", "export.n5", "export.h5", "export.ome.tif"):
    volio.export_roi(source, None, name, "ids")
volio.export_roi(source, None, "v3.zarr", "ids", zarr_format=3)
volio.export_roi(source, None, "sharded.zarr", "ids", chunks=(2, 8, 128), shards=(4, 8, 512))

for name in ("edited.zarr", "edited.h5", "interrupted.zarr"):
    volume = volio.export_roi(source, None, name, "ids")
    checkout = volio.check_out(volume, volio.Roi((80, 8, 396), (80, 16, 80)))
    checkout.voxels[...] = 999
    if name == "interrupted.zarr":
        Journal.finish = lambda self: None
    volio.write_back(checkout)

regions = [
    Region("soma", {"z": (80, 160), "x": (0, 400)}, "nanometer"),
    Region("=plane", {"z": (1, 2)}, "voxel"),
]
save_regions(regions, "rois.csv")
save_regions(regions, "rois.json")
shutil.make_archive("../version_1", "zip")
