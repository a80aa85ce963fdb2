"""What holds for the package as a whole: its layout, its imports and its manifest."""

import ast
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest
from npe2 import PluginManifest
from writers import noise, write_zarr

import napari_volio
from napari_volio.conventions.registry import CONVENTIONS
from napari_volio.export.destinations.base import Destination
from napari_volio.export.destinations.registry import OUTPUT_FORMATS
from napari_volio.gui.contributions.patterns import reader_patterns, writer_suffixes

PACKAGE = Path(napari_volio.__file__).parent
FOLDERS = sorted({file.parent for file in PACKAGE.rglob("*.py")})
FORMAT_LIBRARIES = {"h5py", "hdf5plugin", "tifffile", "PIL", "zarr", "tensorstore"}
CODEC_LIBRARIES = {"imagecodecs", "numcodecs", "google_crc32c"}


def libraries_loaded_by(code):
    report = "import sys; print(*{name.partition('.')[0] for name in sys.modules})"
    output = subprocess.check_output([sys.executable, "-c", f"{code}; {report}"], text=True)
    return set(output.split())


def test_importing_loads_no_format_library_and_no_gui():
    loaded = libraries_loaded_by("import napari_volio.cli; from napari_volio import *")
    assert "numpy" in loaded
    assert not loaded & {*FORMAT_LIBRARIES, *CODEC_LIBRARIES, "dask", "requests", "napari", "qtpy"}


def test_reading_one_format_loads_no_other_formats_library(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", "a", noise((4, 4)))
    loaded = libraries_loaded_by(f"import napari_volio as v; v.open_ds({str(path)!r}).to_ndarray()")
    assert loaded & CODEC_LIBRARIES and not loaded & FORMAT_LIBRARIES


def test_the_manifest_follows_from_the_registries():
    """If this fails, run `make manifest`."""
    contributions = PluginManifest.from_file(PACKAGE / "napari.yaml").contributions
    (reader,) = contributions.readers
    assert reader.filename_patterns == reader_patterns()
    assert [writer.filename_extensions for writer in contributions.writers] == [
        writer_suffixes(several_layers=several) for several in (False, False, True)
    ]


def test_every_row_names_something_that_exists():
    for row in CONVENTIONS:
        for name in filter(None, (row.statement, row.contents)):
            assert callable(pkgutil.resolve_name(f"napari_volio.conventions.{name}"))
    for row in OUTPUT_FORMATS:
        assert issubclass(row.load(), Destination)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_folder_is_small_and_says_what_belongs_in_it(folder):
    modules = [file for file in folder.glob("*.py") if file.name != "__init__.py"]
    assert len(modules) <= 15
    assert ast.get_docstring(ast.parse((folder / "__init__.py").read_text(encoding="utf-8")))
