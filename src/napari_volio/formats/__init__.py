"""File formats: from bytes to a tree of nodes, each with its raw attributes and its voxels.

Code belongs here if it depends on how a format lays out its bytes. What attributes mean, such as
where a volume lies in the world, belongs in `conventions`. How bytes are fetched, locked and
replaced belongs in `storage`.

Start with `registry`, which has one row for each format. `klb` is the smallest complete format,
and the one to copy when you add your own.
"""
