"""Zarr v2 and v3: their metadata, chunks and shards, for reading and for writing.

Only Zarr itself belongs here. What it shares with N5 is in `formats.containers` and
`formats.keyed_arrays`. OME-Zarr is a convention for attributes, and so is in `conventions`.

Start with `v2`, which is the simpler version. `v3` reads and writes the metadata of version 3,
and leaves its chunks and shards to `v3_arrays` and `v3_codecs`.
"""
