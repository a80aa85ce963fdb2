"""Errors tell the truth: the cause comes first, and a bug of ours is never blamed on the file."""

import ast
import errno
import gc
import itertools
import os
import pickle
import re
import sys
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from convention_cases import dialects, exported, ome
from format_cases import CASES, DATA

import napari_volio as volio
from napari_volio import errors
from napari_volio.arrays import threads
from napari_volio.storage import files, retrying

PACKAGE = Path(volio.__file__).parent
ERRORS = [name for name in volio.__all__ if name.endswith(("Error", "Warning"))]


@pytest.mark.parametrize("name", ERRORS)
def test_a_message_has_its_cause_first_and_survives_pickling(name):
    error = getattr(volio, name)("It is broken", Path("a.h5"), "Mend it.")
    copy = pickle.loads(pickle.dumps(error))
    assert str(error) == str(copy) == "It is broken: a.h5. Mend it."
    assert type(copy) is type(error)


def test_no_cause_in_the_source_has_a_path_in_it():
    """The path is the second argument, so that it comes after the cause."""
    causes = [
        (f"{file.relative_to(PACKAGE)}:{node.lineno}", node.args[0])
        for file in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and node.args
        if re.fullmatch(r"\w+Error|warn|decoding", ast.unparse(node.func))
        if not hasattr(sys.modules["builtins"], ast.unparse(node.func))
    ]
    assert len(causes) > 100
    names_a_file = re.compile(r"(.*\.)?(location|label|path|container|folder|target|file)")
    offenders = [
        place
        for place, cause in causes
        for part in ast.walk(cause)
        if isinstance(part, ast.FormattedValue) and names_a_file.fullmatch(ast.unparse(part.value))
    ]
    assert not offenders, "\n".join(sorted(offenders))


# A bug in a lock's own code would leave it held for the tests that follow. The cache is also called
# when an array is freed, and Python ignores any error then.
SPARED = ("forks.py", "cache.py")


class BugError(TypeError, ValueError, KeyError, IndexError, RuntimeError):
    """All the kinds that a slip in our code would raise."""


def call_site(frame):
    """Where one function of ours calls another. None for any other call."""
    caller = frame.f_back
    files = frame.f_code.co_filename, caller.f_code.co_filename
    if all(file.startswith(str(PACKAGE)) and not file.endswith(SPARED) for file in files):
        place = f"{files[1][len(str(PACKAGE)) + 1 :]}:{caller.f_lineno}"
        return place, frame.f_code.co_qualname
    return None


def traced(work, on_call):
    """Run `work`, and call `on_call` with the site of each call that it makes."""

    def trace(frame, _event, _argument):
        is_resumed = frame.f_lineno != frame.f_code.co_firstlineno
        if not is_resumed and "<" not in frame.f_code.co_name and (site := call_site(frame)):
            on_call(site)

    earlier = sys.gettrace()
    gc.disable()  # or a bug could strike while something of an earlier run is freed
    sys.settrace(trace)
    try:
        with errors.without_warnings():
            work()
    finally:
        sys.settrace(earlier)
        gc.enable()


def outcome_of_bug(work, site):
    """None if the bug comes out as it is, or else what became of it."""
    reached = []

    def raise_there(current):
        if current == site:
            reached.append(site)
            raise BugError

    try:
        traced(work, raise_there)
    except BugError:
        return None
    except Exception as error:
        return f"became {type(error).__name__}"
    return "was swallowed" if reached else None


def read_all(path):
    for name in volio.list_datasets(path):
        volio.open_ds(path, name).to_ndarray()


def test_a_bug_of_ours_is_never_taken_for_bad_data(tmp_path_factory, monkeypatch):
    """Each call between our functions fails in turn, while files are read and written."""
    # Tracing sees one thread, so the pool never starts a task and the caller does them all.
    monkeypatch.setattr(threads, "_pool", lambda: SimpleNamespace(submit=lambda *_: Future()))
    builders = [*(build for _, build in CASES.values()), exported("a.n5"), dialects, ome]
    jobs = [partial(read_all, build(tmp_path_factory.mktemp("case"))) for build in builders]
    source = volio.Array(DATA, volio.Roi((0, 0, 0), DATA.shape), (1, 1, 1))
    folder, numbers = tmp_path_factory.mktemp("outputs"), itertools.count()
    jobs.append(lambda: volio.export_roi(source, None, folder / f"{next(numbers)}.zarr", "a"))
    outcomes = {}
    for work in jobs:
        sites = []
        traced(work, sites.append)
        for site in sites:
            if site not in outcomes:
                outcomes[site] = outcome_of_bug(work, site)
    assert len(outcomes) > 500
    faults = [f"{place} {name}: {what}" for (place, name), what in outcomes.items() if what]
    assert not faults, "\n".join(sorted(faults))


PLANE = volio.Array(DATA[0], volio.Roi((0, 0), DATA[0].shape), (1, 1))
PYRAMID = volio.Multiscale([PLANE])
MISTAKES = {
    "must be an Array": lambda: volio.export_roi(DATA, None, "a.zarr", "a"),
    "indexed by level": lambda: PYRAMID[PLANE.roi],
    "has no channels": lambda: PYRAMID.channel(0),
    "has no level 7": lambda: PYRAMID.level(7),
    "takes voxel indices": lambda: PLANE[0:5, 0:5],
    "is empty": lambda: volio.export_roi(PLANE, volio.Roi((0, 0), (0, 8)), "a.zarr", "a"),
    r"voxel size \(8,\)": lambda: volio.prepare_ds("a.zarr", "a", PLANE.roi, 8, "u1"),
    r"voxel size \(1, 1, 1\)": lambda: volio.Array(DATA, PLANE.roi, (1, 1, 1)),
    r"has this suffix.*\.ome\.tif": lambda: volio.export_roi(PLANE, None, "a.klb", "a"),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_common_mistake_is_named(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(volio.VolioError, match=words):
        MISTAKES[words]()


URL = "http://me:secret@127.0.0.1:9/a.zarr?token=secret"
MISPLACED_URLS = [
    lambda: volio.open_ds([URL, URL]),
    lambda: volio.open_ds(f" {URL}"),
    lambda: volio.open_ds(Path(URL)),
    lambda: volio.open_ds(URL.replace("http", "ftp")),
    lambda: volio.open_ds("http://127.0.0.1:secret/more@127.0.0.1/a.zarr"),
    lambda: volio.TarArchive(URL),
    lambda: volio.read_pose(URL),
]


@pytest.mark.parametrize("call", MISPLACED_URLS)
def test_a_url_that_is_refused_before_any_request_is_not_repeated(call):
    with pytest.raises(volio.OptionError) as caught:
        call()
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("name", ["contiguous", "gzip", "klb-1", "tar", "bdv"])
def test_a_file_that_we_may_not_read(tmp_path, monkeypatch, name):
    def refuse(path, _mode):
        raise PermissionError(errno.EACCES, "Permission denied", os.fspath(path))

    path = CASES[name][1](tmp_path)
    monkeypatch.setattr(files, "io", SimpleNamespace(FileIO=refuse))
    monkeypatch.setattr(retrying, "FILE_IN_USE", retrying.Patience(0, 0, 0))
    with pytest.raises(volio.MetadataError, match=f"Permission denied.*{path.name}"):
        volio.open_ds(path)
