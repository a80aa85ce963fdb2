"""What is chosen and loaded for a view. None of this needs a window."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import writers as w

import napari_volio as volio
from napari_volio.arrays import scheduler as scheduling
from napari_volio.arrays.scheduler import Urgency, scheduler
from napari_volio.display import viewport as viewports
from napari_volio.display.levels import display_levels
from napari_volio.display.viewport import Viewport
from napari_volio.display.views import View
from napari_volio.gui.drawing import napari_private


def plane(z, side, level=0):
    box = (slice(z, z + 1), slice(0, side), slice(0, side))
    return View(box, (1, 2), (0,), (z, side // 2, side // 2), level, False, "none")


@pytest.fixture
def pyramid(tmp_path):
    levels = [np.ones((40, 144, 144), "u1"), np.ones((40, 36, 36), "u1")]
    return w.write_pyramid(tmp_path / "a.zarr", levels, [(1, 1, 1), (1, 4, 4)], (1, 16, 16))


def test_coarse_comes_first_then_the_centre_then_the_next_planes(pyramid, reads, monkeypatch):
    monkeypatch.setattr(scheduling, "_LOCAL_SLOTS", dict.fromkeys(Urgency, 1))
    monkeypatch.setattr("napari_volio.display.tiles._LOCAL_TILE_BYTES", 0)
    levels, viewport = display_levels(volio.open_multiscale(pyramid)), Viewport()
    for z in (9, 10):
        reads.clear()
        viewport.show(levels, plane(z, 144), (0, 1))
        scheduler().wait_until_idle()
    order = [(name[-2:], index[0]) for name, index in reads]
    assert order == [("s1", 10)] * 9 + [("s0", z) for z in range(10, 15) for _ in range(81)]
    distances = [np.hypot(y - 4, x - 4) for _, (_, y, x) in reads[9:90]]
    assert distances == sorted(distances)


def test_a_fast_scroll_asks_a_server_for_coarse_chunks_only(pyramid, server, gate, monkeypatch):
    monkeypatch.setattr(viewports, "_SETTLING_SECONDS", 60)
    levels, viewport = display_levels(volio.open_multiscale(f"{server.url}/a.zarr")), Viewport()
    gate.hold("s0")
    for z in range(10):
        viewport.show(levels, plane(z, 144), (0, 1))
        while not viewport.progress.levels:
            time.sleep(0.005)
    assert {index[0] for _, index in gate.waiting} <= {0}
    gate.open()
    viewport.finish()
    assert viewport.frame.is_exact and viewport.frame.voxels.all()
    viewport.clear()


@pytest.mark.parametrize(
    ("factor", "offset", "count"),
    [(2, 0, 17), (8, 0, 5), (3, 0, 12), (2.5, 0, 14), (8, 0, 4), (4, -3, 10), (4, 3, 8)],
    ids=["2", "8", "3", "2.5", "rounded down", "starts before", "starts after"],
)
def test_every_plane_shows_the_slab_that_holds_it(tmp_path, model, drop, factor, offset, count):
    def planes(values, side):
        return np.broadcast_to(values[:, None, None], (len(values), side, side)).astype("u1")

    levels = [planes(np.arange(34), 8), planes(100 + np.arange(count), 4)]
    factors, offsets = [(1, 1, 1), (factor, 2, 2)], [(0, 0, 0), (offset, 0, 0)]
    (layer,) = drop(w.write_pyramid(tmp_path / "a.zarr", levels, factors, (3, 4, 4), offsets))
    for z in range(34):
        model.dims.set_current_step(0, z)
        slab = int((z + 0.5 - offset) // factor)
        level, value = (1, 100 + slab) if 0 <= slab < count else (0, z)
        assert (layer._slice.image.raw == value).all(), z
        assert layer.get_value((z, 3, 3)) == (level, value)


def test_a_computed_level_has_no_false_zeros(tmp_path, drop):
    array = w.empty_zarr(tmp_path / "a.zarr", "a", (300, 4096, 4096), (60, 64, 64))
    array[:, :64, :64] = 1 + np.arange(300)[:, None, None] % 200
    (layer,) = drop(tmp_path / "a.zarr")
    np.testing.assert_array_equal(layer.data[-1][:, 5, 5], 1 + np.arange(300) % 200)


def test_a_huge_volume_is_bounded_without_a_window_too(tmp_path, model, drop, reads):
    w.empty_zarr(tmp_path / "a.zarr", "a", (100_000,) * 3, (64,) * 3)[:128, :128, :128] = 9
    (layer,) = drop(tmp_path / "a.zarr")
    assert layer.data[-1][0, 0, 0] == 9 and layer.data.shape == (100_000,) * 3
    assert sum(name.endswith("/a") for name, _ in reads) < 2500
    with pytest.raises(volio.LimitError, match=r"(?s)a\.zarr.*build the pyramid"):
        np.asarray(layer.data[-1])


def test_a_name_that_napari_has_moved_is_named(monkeypatch):
    from napari.layers._scalar_field import scalar_field

    assert napari_private.changed_names() == []
    monkeypatch.delattr(scalar_field.ScalarFieldBase, "_get_value_ray")
    monkeypatch.setattr(scalar_field.ScalarFieldBase, "_get_value", lambda self, where: None)
    assert napari_private.changed_names() == [
        "napari.layers:Image._get_value",
        "napari.layers:Image._get_value_ray",
    ]


WITHOUT_THE_HOOK = """
import sys
from napari.components import ViewerModel
from napari_volio.gui.contributions.reader import read
from napari_volio.gui.drawing import napari_private

napari_private._CALLABLES["napari.layers:Image._moved"] = "self"
[(data, options, _)] = read(sys.argv[1])
layer = ViewerModel().add_image(data, **options)
assert "_get_value" not in vars(layer) and layer.get_value((19, 5, 5)) == (1, 1)
"""


def test_layers_work_if_the_hook_cannot_attach(pyramid):
    subprocess.run([sys.executable, "-c", WITHOUT_THE_HOOK, pyramid], check=True)


def test_no_other_module_uses_napari_s_private_names():
    users = set()
    for file in (Path(volio.__file__).parent / "gui").rglob("*.py"):
        text = file.read_text(encoding="utf-8")
        if re.search(
            r"(?<!self)(?<!cls)(?<!super\(\))\._(?!replace)[a-z]|napari[\w.]* import _", text
        ):
            users.add(file.name)
    assert users == {"napari_private.py"}
