import os

os.environ["NAPARI_CONFIG"] = ""  # keeps napari from loading or saving the user's settings

import pytest
from gating import Gate
from hypothesis import HealthCheck, settings
from napari.components import ViewerModel
from napari.plugins import _initialize_plugins

from napari_volio import cache
from napari_volio.arrays.scheduler import scheduler
from napari_volio.arrays.sources.chunked import Chunked

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """No test sees the user's cache or credentials, or looks for any."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("VOLIO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    budget = cache.budget
    yield
    scheduler().wait_until_idle()
    cache.budget = budget
    cache.clear()


@pytest.fixture
def model():
    """napari without a window."""
    _initialize_plugins()
    return ViewerModel()


@pytest.fixture
def drop(model):
    def open_(path, **options):
        paths = list(map(str, path)) if isinstance(path, list) else str(path)
        return model.open(paths, plugin="napari-volio", **options)

    return open_


@pytest.fixture
def server(tmp_path):
    from serving import web_server  # slow to import

    with web_server(tmp_path) as started:
        yield started


@pytest.fixture
def reads(monkeypatch):
    """(dataset label, chunk index) for each chunk that is decoded or computed."""
    seen, fetch = [], Chunked._fetch

    def counted(self, cuts, out, cached):
        seen.extend((str(self.location), index) for index, _, _ in cuts)
        fetch(self, cuts, out, cached)

    monkeypatch.setattr(Chunked, "_fetch", counted)
    return seen


@pytest.fixture
def gate(monkeypatch, reads):
    """Holds loads back. They show in `reads` once they have passed it."""
    gate = Gate(monkeypatch)
    yield gate
    gate.open()
