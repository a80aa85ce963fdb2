"""Lazy voxels without a position: leaves that read or compute chunks, and views of them.

Everything here counts in voxels. World units belong to `Array`, and the bytes of a particular
format to `formats/`.

Start with `base.py`, which defines `Source`. A format's array is a `Stored` (`stored.py`), which
builds on `Chunked` (`chunked.py`). Crops, transposes and mosaics are in `views.py`.
"""
