"""OME-Zarr: images, plates and transformations, and the metadata of our exports."""
