"""Putting a new dataset into a container without endangering what is there.

A slot is a name in a container. It knows what has that name, whether that may be replaced, and how
to put a finished draft in its place. What the dataset holds is no concern of this package.

Start with `base.py`. `folder.py` and `hdf5.py` are the two kinds of slot, and `finding.py` chooses
between them.
"""
