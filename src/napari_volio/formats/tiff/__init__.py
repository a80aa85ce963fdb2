"""TIFF files: their series, their pages, and noticing that they are cut short.

Start with `tree`, which opens a file or a set of OME files. tifffile parses the directories, and
`series` takes checked values from it. `pages` reads and writes the voxels with those. What tags and
descriptions say about voxel sizes belongs in `conventions`, and new files are made in `export`.
"""
