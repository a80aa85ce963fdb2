"""Lazy voxels without a position: leaves that read or compute chunks, and views of them."""
