"""Coordinates, regions, axes, units and placement. No voxels."""
