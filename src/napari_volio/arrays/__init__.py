"""Lazy arrays with a position, and the machinery that reads and writes them chunk by chunk.

Nothing here knows a file format, a metadata convention or napari. Formats build on `node.py`,
`headers.py` and `sources/`, and conventions turn their nodes into an `Array` or a `Multiscale`.

Start with `array.py`, which is what users hold, and go on to `sources/base.py` for how voxels are
read, and to `scheduler.py` for the order in which the screen gets them. To add a format, read
`node.py`, `sources/chunked.py` and `sources/stored.py`.
"""
