"""What to show of a volume, worked out without napari: levels, contrast and thumbnails."""
