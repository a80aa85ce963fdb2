"""Everything that knows of napari: reader, writer and widgets."""
