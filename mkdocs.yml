site_name: napari-volio
nav:
  - Get started:
      - Install: index.md
      - Try the sample: tutorial.md
  - How to:
      - Open volumes: opening.md
      - Move through a volume: navigating.md
      - Browse a container: browsing.md
      - Work with very large volumes: large-volumes.md
      - Export regions: exporting.md
      - Edit labels: editing.md
      - Keep your data safe: safety.md
      - Script it in Python: python.md
      - Move from daisy: daisy.md
      - Use the command line: command-line.md
  - Formats:
      - Zarr: formats/zarr.md
      - N5: formats/n5.md
      - HDF5: formats/hdf5.md
      - TIFF: formats/tiff.md
      - KLB: formats/klb.md
      - File sequences: formats/sequences.md
      - Tar archives: formats/tar.md
      - Reference files: formats/references.md
      - Servers and buckets: formats/remote.md
  - Reference:
      - Python API: api.md
      - Coordinates: coordinates.md
      - What is stored: stored.md
      - Limits: limits.md
      - Performance: performance.md
      - Architecture: architecture.md
      - Changelog: changelog.md

exclude_docs: |
  *.py
  __pycache__/

validation:
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/cache_members.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
