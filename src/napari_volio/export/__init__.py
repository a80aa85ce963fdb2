"""Writing voxels out: regions, pyramids and write-back."""
