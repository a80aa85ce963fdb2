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


class _Message(Exception):
    """The parts of a message, in the order in which users need them.

    napari's notification shows only the start of a message, and a path can fill that by itself.
    So the cause always comes first.
    """

    def __init__(self, cause: str, location: object = None, advice: str = ""):
        super().__init__()
        self.cause = cause
        self.location = None if location is None else str(location)
        self.advice = advice
        self.args = (str(self),)

    def __str__(self) -> str:
        text = self.cause if self.location is None else f"{self.cause}: {self.location}"
        return f"{text}. {self.advice}" if self.advice else text

    @property
    def message(self) -> str:
        """What napari shows in a notification, in place of `str(self)`."""
        return as_plain_text(str(self))


class VolioError(_Message):
    """The base of all errors that napari-volio raises on purpose.

    Its text reads "Cause: location. Advice."

    Parameters
    ----------
    cause
        What is wrong, as a sentence without a full stop.
    location
        The file, URL or dataset that it is about.
    advice
        What the user can do about it, in whole sentences.

    Examples
    --------
    >>> print(VolioError("The name is taken", "out.zarr/raw", "Choose another."))
    The name is taken: out.zarr/raw. Choose another.
    """

    def add_location(self, location: object, part: str = "") -> None:
        """Name the file, unless this error names one already.

        Parameters
        ----------
        location
            The file or dataset that was being read.
        part
            Which part of it. This is added to the cause.
        """
        if self.location is None:
            self.location = str(location)
            if part:
                self.cause = f"{self.cause}, in {part}"
            self.args = (str(self),)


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


class VolioWarning(_Message, UserWarning):
    """Part of a file was skipped or replaced by a default. Its text is built like an error's."""


def warn(cause: str, location: object = None, advice: str = "") -> None:
    """Tell the user of something that does not stop the work.

    Parameters
    ----------
    cause, location, advice
        As for `VolioError`.
    """
    if not _muted.get():
        warnings.warn(VolioWarning(cause, location, advice), stacklevel=2)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Mute `warn` on this thread, for opening a file that the user has been told about."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


@contextmanager
def parsing(label: object, what: str) -> Iterator[None]:
    """Turn the errors that malformed metadata causes into one that names the file."""
    try:
        yield
    except (VolioError, MemoryError):
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise MetadataError(f"{label}: cannot read {what}: {cause}") from error


@contextmanager
def reading_from(location: object, part: str = "") -> Iterator[None]:
    """Complete those of our errors that name no file yet.

    So a parser or a codec need not be told which file it is working on. Any other exception
    passes unchanged, since it is a bug of ours and says nothing about the file.

    Parameters
    ----------
    location
        The file or dataset that the block reads.
    part
        Which part of it, such as "its OME-Zarr metadata".
    """
    try:
        yield
    except VolioError as error:
        error.add_location(location, part)
        raise


@contextmanager
def decoding(
    cause: str, location: object = None, *, raises: type[VolioError] = CorruptDataError
) -> Iterator[None]:
    """Turn the failure of another library's decoder into an error of ours.

    Decoders raise all kinds of exceptions for bad input, so this catches all kinds. The block must
    therefore hold only the call into that library, and none of our own logic.

    Parameters
    ----------
    cause
        What a failure means, such as "The TIFF is damaged". The library's own words follow it.
    location
        The file, unless a `reading_from` further out names it.
    raises
        The class of the error.
    """
    try:
        yield
    except (VolioError, MemoryError):
        raise
    except Exception as error:
        raise raises(f"{cause} ({error})", location) from error


@contextmanager
def writing_to(location: object) -> Iterator[None]:
    """Turn the system's errors, such as a full disk, into one that names the destination.

    Parameters
    ----------
    location
        What the block writes.

    Raises
    ------
    DestinationError
        In place of any `OSError` that is not ours already.
    """
    try:
        yield
    except VolioError:
        raise
    except OSError as error:
        raise DestinationError(f"Writing failed ({error.strerror or error})", location) from error
