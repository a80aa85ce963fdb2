"""These tests need a display, and fail without one."""

import napari
import pytest
from napari.utils.notifications import notification_manager
from qtpy.QtCore import QMimeData, QPoint, QPointF, Qt, QTimer, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtWidgets import QApplication, QMessageBox

from napari_volio.gui.widgets.preferences import prefer_our_reader


class User:
    """Works a real napari window with the mouse."""

    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot = viewer, qtbot
        self.questions = []
        notification_manager.records.clear()

    @property
    def notifications(self):
        return [str(record.message) for record in notification_manager.records]

    def widget(self, name):
        return self.viewer.window.add_plugin_dock_widget("napari-volio", name, tabify=True)[1]

    def drop(self, path, on=None):
        data, count = QMimeData(), len(self.viewer.layers)
        data.setUrls([QUrl.fromLocalFile(str(path))])
        plain = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
        event = QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, data, *plain)
        (on or self.viewer.window._qt_viewer).dropEvent(event)
        return list(self.viewer.layers)[count:]

    def drag(self, start, end):
        """Between two (y, x) world positions."""
        canvas, camera = self.viewer.window._qt_viewer.canvas.native, self.viewer.scene.camera

        def pixel(position):
            y, x = (
                (a - b) * camera.zoom for a, b in zip(position, camera.center[-2:], strict=True)
            )
            return QPoint(round(canvas.width() / 2 + x), round(canvas.height() / 2 + y))

        self.qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=pixel(start))
        for point in ((pixel(start) + pixel(end)) / 2, pixel(end)):
            self.qtbot.wait(30)
            self.qtbot.mouseMove(canvas, point)
        self.qtbot.wait(30)
        self.qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=pixel(end))

    def press(self, button, job=None, answer=None):
        """`answer` is for the question that the press must bring up."""

        def reply():
            box = QApplication.activeModalWidget()
            if isinstance(box, QMessageBox):
                self.questions.append(box.text())
                box.button(getattr(QMessageBox.StandardButton, answer or "No")).click()

        asked, timer = len(self.questions), QTimer(interval=20, timeout=reply)
        timer.start()
        getattr(button, "native", button).click()
        timer.stop()
        assert len(self.questions) == asked + bool(answer), self.notifications
        if job is not None:
            self.qtbot.waitUntil(lambda: not job.busy, timeout=60_000)


@pytest.fixture
def user(qtbot):
    settings = napari.settings.get_settings()
    assert settings.config_path is None, "tests must not change the user's napari settings"
    prefer_our_reader()
    viewer = napari.Viewer()
    viewer.window.resize(1280, 720)
    qtbot.wait(50)
    yield User(viewer, qtbot)
    viewer.close()
    settings.experimental.async_ = False
    settings.plugins.extension2reader = {}


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def either_slicing(request):
    experimental = napari.settings.get_settings().experimental
    experimental.async_ = request.param
    yield
    experimental.async_ = False
