"""Where bytes are, how to get them, and how to change them without ever losing any.

Nothing here knows of arrays, voxels or a format's layout. That belongs in `arrays` and `formats`.

For reading, start with `locations`, which names a file or URL, and `stores`, which gets the bytes
of a Zarr or N5 container. `documents` parses JSON and XML, and `watching` notices changed files.
`background` lets several requests wait for a server at once.

For writing, there are three ways, by what is written:

- A small file, such as a chunk, is replaced in one step by `files`, under a lock from `locks`.
- A new dataset is built out of sight and then given its name, by `staging`.
- An HDF5 file is changed in place. `shared_files` decides whose turn it is, `transactions` holds
  the changes back until they are complete, and `undo_log` can take them back after a kill.
"""
