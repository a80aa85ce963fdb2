"""Writing a region of a volume, or its missing levels, as a new pyramid.

This folder decides what to write, cuts the work into blocks, runs them, and lets the result take
its name only when it is whole. What a user selects is in `regions`, and what differs between output
formats is in `destinations`. Encoding chunks belongs in `formats`, and changing a volume that
exists belongs in `editing`.

Start with `exporting.export_roi`. It calls `publishing.publish`, which every output goes through.
"""
