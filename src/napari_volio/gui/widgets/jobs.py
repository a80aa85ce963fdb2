"""Long work that writes, done off the GUI thread with a progress bar and Cancel."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from napari.utils.notifications import notification_manager
from qtpy.QtCore import QCoreApplication, QObject, Signal
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QWidget
from superqt.utils import create_worker

from napari_volio.errors import OptionError
from napari_volio.gui.messages import show_error
from napari_volio.gui.widgets.controls import button

Result = TypeVar("Result")

_STEPS = 1000


class _ProgressSignals(QObject):
    """A job emits from this and not from the bar, which may be deleted while the job runs."""

    advanced = Signal(int)


class JobBar(QWidget):
    """Runs one job at a time, and is visible while it does.

    A job touches no widget. It calls `report`, and looks at `cancel` wherever it can stop safely.
    Quitting napari sets `cancel` and then waits for the job, so that none is ever cut off. If the
    bar is deleted, its job runs on to the end and the result is dropped.

    Attributes
    ----------
    cancel
        It is set to ask the job to stop. A worker's own `quit` would not let the job clean up.
    cancel_button
        The button that sets it.
    ended
        A signal, for when a job has ended in any way.
    """

    ended = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.cancel = threading.Event()
        self.cancel_button = button("Cancel", self.cancel.set)
        self._bar = QProgressBar(maximum=_STEPS)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._bar)
        layout.addWidget(self.cancel_button.native)
        self.hide()

        self._worker: Any = None
        self._on_result: Callable[[Any], None] | None = None
        self._reported_step = 0
        self._progress = _ProgressSignals()
        self._progress.advanced.connect(self._bar.setValue)
        QCoreApplication.instance().aboutToQuit.connect(self.cancel.set)

    @property
    def busy(self) -> bool:
        """Whether a job is running."""
        return self._worker is not None

    def start(
        self,
        work: Callable[[], Result],
        on_result: Callable[[Result], None],
        *,
        cancellable: bool = True,
    ) -> None:
        """Start a job. If it fails, its error becomes a notification.

        Parameters
        ----------
        work
            The job, which is called on another thread.
        on_result
            It is called on the GUI thread, with what `work` has returned.
        cancellable
            Whether `work` looks at `cancel`. If not, the button is disabled.

        Raises
        ------
        OptionError
            If a job is running already.
        """
        if self.busy:
            raise OptionError("Another job is running", advice="Wait for it, or cancel it.")
        self.cancel.clear()
        self.cancel_button.enabled = cancellable
        self._reported_step = 0
        self._bar.setValue(0)
        self.show()

        self._on_result = on_result
        slots = {"returned": self._returned, "errored": self._failed, "warned": self._warned}
        self._worker = create_worker(work, _connect=slots, _start_thread=False)
        # `worker.start()` would use Qt's global pool. There the job could be queued behind slow
        # reads, and on quitting napari would wait for it before `cancel` had been set.
        thread = threading.Thread(target=self._worker.run, name="volio-job")
        thread.start()
        QCoreApplication.instance().aboutToQuit.connect(thread.join)

    def report(self, done: float, total: float) -> None:
        """Move the progress bar. This may be called on any thread.

        Parameters
        ----------
        done, total
            How much of the job is done, and how much there is, in any one unit.
        """
        step = min(_STEPS, int(done / total * _STEPS))
        if step != self._reported_step:  # so that many small blocks do not flood the event loop
            self._reported_step = step
            self._progress.advanced.emit(step)

    def _returned(self, result: Any) -> None:
        on_result = self._on_result
        assert on_result is not None
        self._become_idle()
        try:
            on_result(result)
        except Exception as error:
            show_error(error)

    def _failed(self, error: Exception) -> None:
        self._become_idle()
        show_error(error)

    def _warned(self, showwarning_arguments: tuple[Any, ...]) -> None:
        notification_manager.receive_warning(*showwarning_arguments)

    def _become_idle(self) -> None:
        self._worker = None
        self._on_result = None
        self.hide()
        self.ended.emit()
