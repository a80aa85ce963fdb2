"""What a file's metadata means: which arrays make up a volume, and where that volume lies.

Each tool has its own way to write down a voxel size or a pyramid. `dialects/` has a module for
each, and this folder has the rules that combine what they say. Nothing here reads bytes or knows
how voxels are stored: that belongs in `formats/`, which hands over a tree of `Node` objects.

Start with `statement.py`, which defines what a dialect returns, and `registry.py`, which lists the
dialects. `pyramid.py` then builds a volume, by way of `alignment.py` and `placing.py`.
"""
