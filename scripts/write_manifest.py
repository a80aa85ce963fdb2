"""Write the file names of the format and destination registries into napari's manifest."""

from pathlib import Path

import yaml

from napari_volio.gui.contributions.patterns import reader_patterns, writer_suffixes

MANIFEST = Path(__file__).parents[1] / "src/napari_volio/napari.yaml"
NOTE = "# `make manifest` writes filename_patterns and filename_extensions. Edit the rest here.\n"

manifest = yaml.safe_load(MANIFEST.read_text(encoding="utf-8"))
(reader,) = manifest["contributions"]["readers"]
reader["filename_patterns"] = reader_patterns()
for writer in manifest["contributions"]["writers"]:
    writer["filename_extensions"] = writer_suffixes(several_layers=len(writer["layer_types"]) > 1)
text = yaml.safe_dump(manifest, sort_keys=False)
MANIFEST.write_text(NOTE + text, encoding="utf-8", newline="\n")
