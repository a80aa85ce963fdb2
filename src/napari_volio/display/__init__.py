"""What to show of a volume, worked out without napari.

`levels` gives a layer its levels, and `views` chooses which voxels of them are drawn for what the
user is looking at. A `viewport.Viewport` then keeps the picture sharpening as chunks arrive: start
reading there. This folder also estimates contrast limits and makes thumbnails. Nothing here imports
napari or Qt, which is the job of `gui.layers` and `gui.drawing`.
"""
