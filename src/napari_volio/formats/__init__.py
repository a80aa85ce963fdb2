"""From bytes to a tree of nodes with raw attributes and voxels. Knows no metadata convention."""
