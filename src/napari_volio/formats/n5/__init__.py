"""N5: its attributes and blocks, for reading and for writing."""
