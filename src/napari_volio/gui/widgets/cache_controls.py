"""The browser's controls for the cache."""

from __future__ import annotations

from magicgui.widgets import Container, SpinBox
from qtpy.QtCore import QTimer

from napari_volio.arrays.cache import cache
from napari_volio.datasets.listing import format_size
from napari_volio.gui.widgets.controls import button, plain_label
from napari_volio.limits import MIB

_USE_REFRESH_MILLISECONDS = 1000


class CacheControls(Container):
    """Shows how full the chunk cache is, and sets its budget for this run.

    Attributes
    ----------
    budget
        The field for the budget, in MiB.
    used
        The label that shows how much is in use.
    """

    def __init__(self) -> None:
        self.budget = SpinBox(label="Cache, MiB", max=2**24, step=256, value=cache.budget // MIB)
        # Otherwise typing 4096 would set a budget of 4 on the way, and empty the cache.
        self.budget.native.setKeyboardTracking(False)
        self.budget.changed.connect(self._set_budget)
        self.used = plain_label()
        self.used.label = "In use"
        super().__init__(widgets=[self.budget, self.used, button("Empty the cache", cache.clear)])
        self.margins = (0, 0, 0, 0)

        timer = QTimer(self.native)
        timer.timeout.connect(self._show_use)
        timer.start(_USE_REFRESH_MILLISECONDS)
        self._show_use()

    def _set_budget(self, mebibytes: int) -> None:
        cache.budget = mebibytes * MIB

    def _show_use(self) -> None:
        self.used.value = format_size(cache.used)
