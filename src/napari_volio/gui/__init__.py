"""Everything that knows of napari: reader, writer and widgets."""

from napari_volio.gui.notifications import keep_notifications_plain

keep_notifications_plain()
