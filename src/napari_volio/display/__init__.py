"""What to show of a volume, worked out without napari.

This folder chooses the levels, the window and the contrast limits that keep a layer quick however
large its volume is, and makes thumbnails. Nothing here imports napari or Qt: turning these choices
into layers is the job of `gui.layers`. Start reading at `levels.display_levels`.
"""
