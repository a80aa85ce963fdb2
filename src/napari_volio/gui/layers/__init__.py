"""From volumes to napari layers, and from layers back to volumes and regions.

Start reading at `building.build_layers` for the first direction, and at `volumes.volume_of` and
`regions` for the second. `layer_source` is what links the two. This folder uses napari's models,
and must import without a Qt binding: controls belong in `gui.widgets`. What can be worked out
without napari belongs in `display`.
"""
