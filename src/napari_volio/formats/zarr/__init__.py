"""Zarr v2 and v3: their metadata, chunks and shards, for reading and for writing."""
