"""From volumes to napari layers, and from any layer back to a volume."""
