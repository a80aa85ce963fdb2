"""Everything that the package raises or warns with."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_muted = ContextVar("muted", default=False)


def as_plain_text(message: str) -> str:
    """`message` such that Qt does not take `<h1>x` for HTML, and shows it as it is."""
    joiner = "\N{WORD JOINER}"  # invisible, and no tag or entity has one
    return message.replace("<", f"<{joiner}").replace("&lt;", f"&{joiner}lt;")


class _Notifiable:
    @property
    def message(self) -> str:
        """What napari shows in a notification, in place of `str(self)`."""
        return as_plain_text(str(self))


class VolioError(_Notifiable, Exception):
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


class BusyError(VolioError, OSError):
    """Another program is writing the file, so it cannot be read just now."""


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


class VolioWarning(_Notifiable, UserWarning):
    """Part of a file was skipped or replaced by a default."""


def warn(message: str) -> None:
    """Tell the user of something that does not stop the work."""
    if not _muted.get():
        warnings.warn(message, VolioWarning, stacklevel=2)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Mute `warn` on this thread, for opening a file that the user has been told about."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


@contextmanager
def parsing(label: str, what: str) -> Iterator[None]:
    """Turn the errors that malformed metadata causes into one that names the file."""
    try:
        yield
    except (VolioError, MemoryError):
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise MetadataError(f"{label}: cannot read {what}: {cause}") from error


@contextmanager
def writing_to(label: object) -> Iterator[None]:
    """Turn the system's errors, such as a full disk, into one that names the destination."""
    try:
        yield
    except VolioError:
        raise
    except OSError as error:
        raise DestinationError(f"{label} could not be written: {error}") from error
