"""Everything that the package raises or warns with."""

import warnings


class VolioError(Exception):
    """Base of all our errors. The message names the file and the cause."""

    def __str__(self) -> str:
        # KeyError would quote the message.
        return " ".join(map(str, self.args))


class PathNotFoundError(VolioError, FileNotFoundError):
    """No file, folder or URL of that name."""


class DatasetNotFoundError(VolioError, KeyError):
    """The container has no such volume, or several where one was expected."""


class FormatError(VolioError, ValueError):
    """The file is not in a format that we read."""


class NotAVolumeError(FormatError):
    """The dataset holds text, records or a scalar."""


class MetadataError(VolioError, ValueError):
    """Headers or attributes are malformed."""


class CorruptDataError(VolioError, OSError):
    """Voxels are truncated or cannot be decoded."""


class RemoteError(VolioError, OSError):
    """A server failed, refused or did not answer."""


class LimitError(VolioError, ValueError):
    """The input is beyond a documented limit."""


class RoiError(VolioError, ValueError):
    """A region is malformed, off the voxel grid or outside the volume."""


class OptionError(VolioError, ValueError):
    """An argument has a value that cannot be used."""


class ReadOnlyError(VolioError, PermissionError):
    """The volume cannot be written."""


class DestinationError(VolioError, OSError):
    """Writing there failed, or would put other data at risk."""


class DatasetExistsError(DestinationError, FileExistsError):
    """The name is taken, and replacing it was not asked for."""


class IncompatibleDatasetError(VolioError, RuntimeError):
    """`prepare_ds` found a dataset that differs from the one asked for."""


class ConflictError(VolioError, RuntimeError):
    """The data changed since it was read."""


class CancelledError(VolioError):
    """The caller stopped the work."""


class VolioWarning(UserWarning):
    """Part of a file was skipped or replaced by a default."""


def warn(message: str) -> None:
    warnings.warn(message, VolioWarning, stacklevel=2)
