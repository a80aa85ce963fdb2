"""What napari's manifest names, apart from widgets: the reader, writers and sample."""
