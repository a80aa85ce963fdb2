"""HDF5: its tree, its voxels, and writing to it in transactions."""
