"""Drawing our layers in napari without ever waiting for a read.

`napari_private` steps into napari's slicing, and is the only module that uses napari's private
names. `layer_display` decides what one layer shows, and `screen` serves all layers of a window.
Only `screen` and `sign` need Qt.
"""
