"""The functions that napari's manifest names: the reader, the writers and the sample.

They only adapt napari's calling conventions, and must import without a Qt binding. The work is
done in `gui.layers` and below, and the manifest's widgets are in `gui.widgets`. `patterns` works
out the file names that the manifest lists. Start reading at `reader.get_reader`.
"""
