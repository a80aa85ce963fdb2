"""A container as a Qt tree that loads as it expands, off the GUI thread."""

from __future__ import annotations

import itertools
import queue
import threading
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTreeWidget, QTreeWidgetItem

from napari_volio.datasets.listing import Entry, entries_below, entry_at, format_numbers
from napari_volio.datasets.locating import ContainerPath, locate
from napari_volio.gui.widgets.jobs import report_failure
from napari_volio.storage.locations import without_credentials

_ROWS_PER_TICK = 200


class Item(QTreeWidgetItem):
    def __init__(self, entry: Entry, name: str):
        array = entry.volume[0] if entry.volume else None
        columns = (
            [format_numbers(array.shape, "×"), str(array.dtype)]
            if array
            else ["unreadable"] * bool(entry.error)
        )
        super().__init__([name, *columns])
        self.entry, self.loaded = entry, False
        if entry.has_more:
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)


class ContainerTree(QTreeWidget):
    def __init__(self, on_opened: Callable[[str], None]):
        super().__init__()
        self.setHeaderLabels(["Name", "Shape", "Type"])
        self.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.setUniformRowHeights(True)
        self.setIndentation(12)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.setColumnWidth(1, 105)
        self.setColumnWidth(2, 55)
        self.itemExpanded.connect(self._load_below)
        self._on_opened = on_opened
        self._location: ContainerPath | None = None
        self._wanted = ""
        self._loading = 0
        self._stale = threading.Event()
        self._arrivals: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._take_arrivals)

    @property
    def busy(self) -> bool:
        return self._loading > 0

    def selected_entries(self) -> list[Entry]:
        return [item.entry for item in self.selectedItems()]

    def open(self, filename: str) -> None:
        self._stale.set()
        self._stale = threading.Event()
        self.clear()

        def find() -> Iterable[tuple[ContainerPath, Entry]]:
            place = locate(filename)
            yield place, entry_at(place)

        def show(found: tuple[ContainerPath, Entry]) -> None:
            self._location, entry = found
            root = Item(entry, PurePath(without_credentials(filename)).name)
            self.addTopLevelItem(root)
            self.setCurrentItem(root)
            root.setExpanded(True)
            self._on_opened(filename)

        self.in_background(find, show)

    def _load_below(self, parent: Item) -> None:
        place, path = self._location, parent.entry.path
        if parent.loaded or place is None or not parent.entry.has_more:
            return
        parent.loaded = True

        def add(entry: Entry) -> None:
            item = Item(entry, entry.path.removeprefix(path).lstrip("/"))
            parent.addChild(item)
            if self._wanted:
                self._filter(item)

        self.in_background(lambda: entries_below(place, path), add)

    def in_background(
        self, produce: Callable[[], Iterable[Any]], consume: Callable[[Any], None]
    ) -> None:
        """`consume` gets each result on the GUI thread, until another container is opened."""
        stale = self._stale

        def deliver(action: Callable[[Any], None], value: Any) -> None:
            self._arrivals.put(lambda: None if stale.is_set() else action(value))

        def work() -> None:
            try:
                for value in itertools.takewhile(lambda _: not stale.is_set(), produce()):
                    deliver(consume, value)
            except Exception as error:
                deliver(report_failure, error)
            self._arrivals.put(self._one_finished)

        self._loading += 1
        threading.Thread(target=work, name="volio-browse", daemon=True).start()
        self._timer.start(20)

    def _one_finished(self) -> None:
        self._loading -= 1
        if not self._loading:
            self._timer.stop()

    def _take_arrivals(self) -> None:
        for _ in range(min(_ROWS_PER_TICK, self._arrivals.qsize())):
            self._arrivals.get()()

    def show_only(self, text: str) -> None:
        self._wanted = text.casefold()
        if self.topLevelItemCount():
            self._filter(self.topLevelItem(0))

    def _filter(self, item: Item) -> bool:
        """Groups that are not loaded yet stay, since they may hold a match."""
        below = [self._filter(item.child(index)) for index in range(item.childCount())]
        unknown = item.entry.has_more and not item.loaded
        shown = (
            self._wanted in item.entry.path.casefold() or any(below) or unknown or not item.parent()
        )
        item.setHidden(not shown)
        return shown
