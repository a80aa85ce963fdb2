"""Everything that knows of napari. No other folder imports napari, magicgui or Qt.

`contributions` has the reader, the writers and the sample that the manifest names. `layers` turns
volumes into layers and back. Both work without a Qt binding. `drawing` keeps those layers' pictures
sharpening, `widgets` has the dock widgets, and `launch` opens a window with them. Reading and
writing files is not done here, but in the folders that this one calls. Start reading at
`contributions.reader.read`, which is what a drop runs.
"""
