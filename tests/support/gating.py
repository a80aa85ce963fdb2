"""Holding loads back, so that a test decides when chunks arrive."""

import threading

from napari_volio.arrays.sources.chunked import Chunked


class Gate:
    """Holds back the loads of the datasets whose names end in given ways, like a slow disk."""

    def __init__(self, monkeypatch):
        self.waiting, self.on_gui_thread = [], []
        self._endings, self._changed = (), threading.Condition()
        fetch = Chunked._fetch

        def held(leaf, cuts, out, cached):
            name = str(leaf.location)
            if threading.current_thread() is threading.main_thread():
                self.on_gui_thread.append(name)
            with self._changed:
                if name.endswith(self._endings):
                    self.waiting += [(name, index) for index, _, _ in cuts]
                assert self._changed.wait_for(lambda: not name.endswith(self._endings), 30)
            fetch(leaf, cuts, out, cached)

        monkeypatch.setattr(Chunked, "_fetch", held)

    def hold(self, *endings):
        with self._changed:
            self._endings = endings
            self._changed.notify_all()

    def open(self):
        self.hold()

    def open_soon(self):
        """For a call that must wait."""
        threading.Timer(0.2, self.open).start()
