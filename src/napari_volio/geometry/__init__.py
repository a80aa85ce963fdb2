"""Positions and sizes in the world: coordinates, regions, axes, units and placement.

Nothing here touches voxels or knows a file format. Start with `coordinate.py` and `roi.py`, which
users work with. `placement.py` says where a grid of voxels lies, and `rounding.py` is the one place
where a distance becomes a number of voxels.
"""
