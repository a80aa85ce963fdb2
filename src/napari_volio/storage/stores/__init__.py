"""Where the keys of a Zarr or N5 container live: a folder, a zip, a server or references."""
