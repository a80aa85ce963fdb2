"""Exporting to HDF5. The arrays' own attributes say all that there is to say."""

from napari_volio.arrays.array import Array
from napari_volio.errors import OptionError
from napari_volio.export.destinations.containers import ContainerDestination


class Hdf5Destination(ContainerDestination):
    def check(self, array: Array) -> None:
        if self.options.client is not None:
            raise OptionError(f"{self.target}: a cluster writes Zarr and N5, not HDF5")
        super().check(array)

    @property
    def copies(self) -> int:
        """The draft is copied into a file that exists, and becomes one that does not."""
        return 2 if self.target.exists() else 1
