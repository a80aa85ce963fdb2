"""Opening, finding and creating datasets. This is where formats meet conventions.

A format turns bytes into a tree of nodes, and a convention says which nodes make a volume and where
it lies. This package joins the two. How a format stores voxels, and what an attribute means, belong
in `formats/` and `conventions/`; copying voxels into a new dataset belongs in `export/`.

To follow `open_ds`, start with `opening.py`, which goes on to `locating.py` and `discovery.py`. To
follow `prepare_ds`, start with `preparing.py`, which goes on to `reusing.py` and `slots/`.
"""
