# `make manifest` writes filename_patterns and filename_extensions. Edit the rest here.
name: napari-volio
display_name: Volio
visibility: public
categories:
- IO
- Visualization
contributions:
  commands:
  - id: napari-volio.read
    title: Open a volume
    python_name: napari_volio.gui.contributions.reader:get_reader
  - id: napari-volio.write_image
    title: Save an image with its position
    python_name: napari_volio.gui.contributions.writer:write_image
  - id: napari-volio.write_labels
    title: Save labels with their position
    python_name: napari_volio.gui.contributions.writer:write_labels
  - id: napari-volio.write_layers
    title: Save layers with their positions
    python_name: napari_volio.gui.contributions.writer:write_layers
  - id: napari-volio.sample
    title: Make the sample volume
    python_name: napari_volio.gui.contributions.sample:sample_layers
  - id: napari-volio.export
    title: Export ROI
    python_name: napari_volio.gui.widgets.export:ExportWidget
  - id: napari-volio.edit
    title: Edit region
    python_name: napari_volio.gui.widgets.edit:EditWidget
  - id: napari-volio.browse
    title: Browse volumes
    python_name: napari_volio.gui.widgets.browser:Browser
  - id: napari-volio.go_to
    title: Go to
    python_name: napari_volio.gui.widgets.go_to:GoToWidget
  - id: napari-volio.pose
    title: Show pose
    python_name: napari_volio.gui.widgets.pose:PoseWidget
  readers:
  - command: napari-volio.read
    accepts_directories: true
    filename_patterns:
    - '*.zarr'
    - '*.zr'
    - '*zarr.json'
    - '*.zarray'
    - '*.zgroup'
    - '*.zattrs'
    - '*.zmetadata'
    - '*.zarr/*'
    - '*.zr/*'
    - '*.n5'
    - '*attributes.json'
    - '*.n5/*'
    - '*.tif'
    - '*.tiff'
    - '*.btf'
    - '*.tf8'
    - '*.h5'
    - '*.hdf'
    - '*.hdf5'
    - '*.he5'
    - '*.ims'
    - '*.zarr.zip'
    - '*.ozx'
    - '*.tar'
    - '*.klb'
    - '*.zip'
    - '*.xml'
    - '*.json'
    - '*.ome'
    - s3://*
    - gs://*
  writers:
  - command: napari-volio.write_image
    display_name: Volio image
    layer_types:
    - image
    filename_extensions:
    - .zarr
    - .ome.zarr
    - .n5
    - .h5
    - .hdf5
    - .ome.tif
    - .ome.tiff
  - command: napari-volio.write_labels
    display_name: Volio labels
    layer_types:
    - labels
    filename_extensions:
    - .zarr
    - .ome.zarr
    - .n5
    - .h5
    - .hdf5
    - .ome.tif
    - .ome.tiff
  - command: napari-volio.write_layers
    display_name: Volio container
    layer_types:
    - image*
    - labels*
    filename_extensions:
    - .zarr
    - .ome.zarr
    - .n5
    - .h5
    - .hdf5
  sample_data:
  - command: napari-volio.sample
    key: tissue
    display_name: Tissue with labels
  widgets:
  - command: napari-volio.browse
    display_name: Browse volumes
  - command: napari-volio.go_to
    display_name: Go to
  - command: napari-volio.export
    display_name: Export ROI
  - command: napari-volio.edit
    display_name: Edit region
  - command: napari-volio.pose
    display_name: Show pose
