"""Lazy voxel sources, the chunk cache, and the Array and Multiscale built on them."""
