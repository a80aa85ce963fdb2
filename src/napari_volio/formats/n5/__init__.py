"""N5: its attributes and blocks, for reading and for writing.

Only N5 itself belongs here. What it shares with Zarr is in `formats.containers` and
`formats.keyed_arrays`. The attributes of n5-viewer, COSEM and Paintera are read in `conventions`.

Start with `blocks`. `label_multisets` decodes the one special kind of block, which is Paintera's.
"""
