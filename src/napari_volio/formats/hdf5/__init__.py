"""HDF5 files: their tree, their voxels, and writing to them in transactions.

Start with `tree`, which gives the groups and datasets, and go on to `voxels`, which reads and
writes one dataset. Both open their files through `files`. What attributes mean belongs in
`conventions`, and the locks and the undo log of a transaction belong in `storage`.

h5py parses a file only as each property is asked for, and raises any kind of exception if the file
is damaged. So every call that reads from a file is in a block that turns this into our own error.
"""
