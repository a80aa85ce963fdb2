"""A container as a Qt tree that loads as it expands, off the GUI thread."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import PurePath

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTreeWidget, QTreeWidgetItem

from napari_volio.datasets.listing import Entry, entries_below, entry_at, format_numbers
from napari_volio.datasets.locating import ContainerPath, locate
from napari_volio.gui.widgets.loading import Loader
from napari_volio.storage.locations import without_credentials

_NAME_COLUMN, _SHAPE_COLUMN, _TYPE_COLUMN = range(3)


class EntryItem(QTreeWidgetItem):
    """One row of the tree: a volume, a group, or something that cannot be read.

    Parameters
    ----------
    entry
        What the row stands for.
    name
        The text of its first column.

    Attributes
    ----------
    entry
        As it was given.
    has_unloaded_children
        Whether there is more below it, which has not been asked for yet.
    """

    def __init__(self, entry: Entry, name: str):
        columns = [name]
        if entry.volume is not None:
            finest = entry.volume[0]
            columns += [format_numbers(finest.shape, "×"), str(finest.dtype)]
        elif entry.error:
            columns.append("unreadable")
        super().__init__(columns)
        self.entry = entry
        self.has_unloaded_children = entry.has_more
        if entry.has_more:
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)


class ContainerTree(QTreeWidget):
    """The groups and volumes of one container. A group is read when it is first expanded.

    Attributes
    ----------
    opened
        A signal that is emitted with the path or URL, once `open` has found a container there.
    loader
        It does the reading. Its loads are abandoned whenever another container is opened.
    """

    opened = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.loader = Loader(self)
        self._container: ContainerPath | None = None
        self._filter_text = ""

        self.setHeaderLabels(["Name", "Shape", "Type"])
        self.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.setUniformRowHeights(True)  # which spares Qt from measuring thousands of rows
        self.setIndentation(12)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(_NAME_COLUMN, QHeaderView.ResizeMode.Stretch)
        self.setColumnWidth(_SHAPE_COLUMN, 105)
        self.setColumnWidth(_TYPE_COLUMN, 55)
        self.itemExpanded.connect(self._load_children)

    @property
    def busy(self) -> bool:
        """Whether anything is being loaded."""
        return self.loader.busy

    def open(self, filename: str) -> None:
        """Empty the tree, and start to load another container into it.

        Parameters
        ----------
        filename
            A path or URL. If it cannot be opened, the user gets a notification.
        """
        self.loader.abandon_all()
        self.clear()
        self.loader.start(partial(_find_root, filename), partial(self._add_root, filename))

    def selected_entries(self) -> list[Entry]:
        """List what the user has selected.

        Returns
        -------
        list of Entry
            They may be groups as well as volumes.
        """
        return [item.entry for item in self.selectedItems()]

    def show_only(self, text: str) -> None:
        """Hide the rows whose paths lack some text, also those that are loaded later.

        Parameters
        ----------
        text
            Its case is ignored. Empty text shows all rows.
        """
        self._filter_text = text.casefold()
        if self.topLevelItemCount() > 0:
            self._apply_filter(self.topLevelItem(0))

    def _add_root(self, filename: str, found: tuple[ContainerPath, Entry]) -> None:
        self._container, entry = found
        root = EntryItem(entry, PurePath(without_credentials(filename)).name)
        self.addTopLevelItem(root)
        self.setCurrentItem(root)
        root.setExpanded(True)
        self.opened.emit(filename)

    def _load_children(self, parent: EntryItem) -> None:
        if self._container is None or not parent.has_unloaded_children:
            return
        parent.has_unloaded_children = False
        self.loader.start(
            partial(entries_below, self._container, parent.entry.path),
            partial(self._add_child, parent),
        )

    def _add_child(self, parent: EntryItem, entry: Entry) -> None:
        item = EntryItem(entry, entry.path.removeprefix(parent.entry.path).lstrip("/"))
        parent.addChild(item)
        if self._filter_text:
            self._apply_filter(item)

    def _apply_filter(self, item: EntryItem) -> bool:
        """Show or hide a row and those below it, and return whether it is shown."""
        children_shown = [self._apply_filter(item.child(at)) for at in range(item.childCount())]
        is_shown = (
            self._filter_text in item.entry.path.casefold()
            or any(children_shown)
            or item.has_unloaded_children  # they may hold a match
            or item.parent() is None
        )
        item.setHidden(not is_shown)
        return is_shown


def _find_root(filename: str) -> Iterator[tuple[ContainerPath, Entry]]:
    container = locate(filename)
    yield container, entry_at(container)
