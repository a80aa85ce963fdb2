"""Exporting to HDF5."""

from napari_volio.arrays.array import Array
from napari_volio.errors import OptionError
from napari_volio.export.destinations.containers import ContainerDestination


class Hdf5Destination(ContainerDestination):
    """A pyramid in an HDF5 file. It has no metadata beyond the attributes of its arrays."""

    @property
    def copies(self) -> int:
        """Two if the file exists, since the draft is copied into it. A new file is the draft."""
        return 2 if self.target.exists() else 1

    def check(self, array: Array) -> None:
        if self.options.client is not None:
            raise OptionError("A cluster writes Zarr and N5, not HDF5", self.target)
        super().check(array)
