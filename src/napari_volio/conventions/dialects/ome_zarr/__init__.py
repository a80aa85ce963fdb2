"""OME-Zarr, from version 0.1 to 0.6.

Start with `images.py`, which reads one image and the groups that lead to images. `transforms.py`
combines an image's coordinate transformations, `plates.py` shows a plate's wells as one image, and
`writing.py` makes the metadata of our exports. How Zarr stores voxels belongs in `formats/zarr/`.
"""
