"""Regions to export: what they cut out of a volume, and how users type and store them.

Start with `region.Region`. `masking` blanks what is outside a region's outline, `lists` reads and
writes CSV and JSON files of regions, and `ranges` parses what users type. Nothing here writes
voxels or knows of napari. Regions are made from napari's shapes and points in `gui.layers`.
"""
