"""Where an export can go. Each output format has a module here, and a row in `registry`.

Start with `base.Destination`, which is all that an export knows of a format. To add a format,
subclass `image_files.ImageFileDestination` if a file holds one image, or
`containers.ContainerDestination` if it holds many datasets. How a container stores its chunks
belongs in `formats`, and the metadata that other tools read is spelled out in `conventions`.
"""
