"""Long work off the GUI thread, with a progress bar and Cancel."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from magicgui.widgets import Container, ProgressBar
from napari.utils.notifications import notification_manager
from qtpy.QtCore import QCoreApplication, QTimer

from napari_volio.errors import CancelledError, OptionError, VolioError
from napari_volio.gui.messages import show_error, show_info
from napari_volio.gui.widgets.controls import button

_STEPS = 1000


def report_failure(error: BaseException) -> None:
    if isinstance(error, VolioError):
        (show_info if isinstance(error, CancelledError) else show_error)(str(error))
    else:
        notification_manager.receive_error(type(error), error, error.__traceback__)


class JobBar(Container):
    """Runs one job at a time. The job touches no widget: it calls `report` and heeds `cancel`."""

    def __init__(self) -> None:
        self.cancel = threading.Event()
        self._bar = ProgressBar(max=_STEPS)
        self.cancel_button = button("Cancel", self.cancel.set)
        super().__init__(widgets=[self._bar, self.cancel_button], layout="horizontal", labels=False)
        self.margins = (0, 0, 0, 0)
        self.visible = False
        self._fraction = 0.0
        self._job: tuple[Future[Any], Callable[[Any], None]] | None = None
        self._timer = QTimer(self.native)
        self._timer.timeout.connect(self._poll)
        QCoreApplication.instance().aboutToQuit.connect(self.cancel.set)

    @property
    def busy(self) -> bool:
        return self._job is not None

    def report(self, done: float, total: float) -> None:
        self._fraction = done / total

    def start(
        self, work: Callable[[], Any], then: Callable[[Any], None], cancellable: bool = True
    ) -> None:
        if self.busy:
            raise OptionError("wait for the running job, or cancel it")
        self.cancel.clear()
        self._fraction, self._bar.value = 0, 0
        self.visible, self.cancel_button.enabled = True, cancellable
        executor = ThreadPoolExecutor(1, "volio-job")
        self._job = executor.submit(work), then
        executor.shutdown(wait=False)
        self._timer.start(30)

    def _poll(self) -> None:
        self._bar.value = min(_STEPS, int(self._fraction * _STEPS))
        if self._job is None or not self._job[0].done():
            return
        (future, then), self._job = self._job, None
        self._timer.stop()
        self.visible = False
        try:
            then(future.result())
        except Exception as error:
            report_failure(error)
