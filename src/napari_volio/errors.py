"""Everything that the package raises or warns with.

Most errors are also the built-in error that numpy, h5py or the system would raise in their place,
so code that catches those goes on working. The functions at the end build errors in a uniform way.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_muted = ContextVar("muted", default=False)


def as_plain_text(message: str) -> str:
    """Keep Qt from taking a message for HTML, as it would one that holds `<h1>`.

    Parameters
    ----------
    message
        Any text, which may quote a file.

    Returns
    -------
    str
        Text that looks the same, and that Qt shows as it is.
    """
    joiner = "\N{WORD JOINER}"  # It is invisible, and no tag or entity has one in it.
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

    Catch it to handle any trouble with a file, a server or an argument. Its text reads
    "Cause: location. Advice."

    Parameters
    ----------
    cause
        What is wrong, as a sentence without a full stop.
    location
        The file, URL or dataset that it is about.
    advice
        What the user can do about it, in whole sentences.

    Attributes
    ----------
    cause, location, advice
        The parts of the text, as strings. `location` is None if the error is about no file.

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
    """There is no file, folder or URL of that name.

    It is raised on opening, and on reading a local volume that has been deleted since it was
    opened. It is also a `FileNotFoundError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> volio.open_ds("missing.zarr")
    Traceback (most recent call last):
    napari_volio.errors.PathNotFoundError: ...
    """


class DatasetNotFoundError(VolioError, KeyError):
    """The container has no volume of that name, or has several and none was named.

    The message lists the volumes that exist. It is also a `KeyError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> roi = volio.Roi((0, 0), (8, 8))
    >>> array = volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "uint8")
    >>> volio.open_ds("a.zarr", "labels")
    Traceback (most recent call last):
    napari_volio.errors.DatasetNotFoundError: ...
    """


class FormatError(VolioError, ValueError):
    """The file is not in a format that napari-volio reads.

    It is raised too for a feature of a known format that is not supported, such as a codec that
    unpickles. It is also a `ValueError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> from pathlib import Path
    >>> _ = Path("notes.txt").write_text("no voxels here")
    >>> volio.open_ds("notes.txt")
    Traceback (most recent call last):
    napari_volio.errors.FormatError: ...
    """


class NotAVolumeError(FormatError):
    """The dataset is no volume of numbers: it holds text or records, say, or has no plane.

    A search for volumes passes over such datasets, so you meet this when you ask for one by name,
    or open a file that has nothing else. It is a `FormatError`, and so also a `ValueError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> import h5py
    >>> with h5py.File("a.h5", "w") as file:
    ...     file["names"] = [[b"soma", b"axon"]]
    >>> volio.open_ds("a.h5", "names")
    Traceback (most recent call last):
    napari_volio.errors.NotAVolumeError: ...
    """


class MetadataError(VolioError, ValueError):
    """A file's headers or attributes are malformed, or cannot be read.

    It is usually raised on opening. It is also a `ValueError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> from pathlib import Path
    >>> Path("a.zarr").mkdir()
    >>> _ = Path("a.zarr/zarr.json").write_text("{ cut short")
    >>> volio.open_ds("a.zarr")
    Traceback (most recent call last):
    napari_volio.errors.MetadataError: ...
    """


class CorruptDataError(VolioError, OSError):
    """Stored voxels are truncated, lost or cannot be decoded.

    Volumes are read lazily, so this may come long after opening, when the damaged part is first
    read. It is also an `OSError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> from pathlib import Path
    >>> roi = volio.Roi((0, 0), (8, 8))
    >>> array = volio.prepare_ds("a.n5", "raw", roi, (1, 1), "uint8")
    >>> array[roi] = 1
    >>> _ = Path("a.n5/raw/0/0").write_bytes(b"not a block of voxels")
    >>> array.to_ndarray()
    Traceback (most recent call last):
    napari_volio.errors.CorruptDataError: ...
    """


class RemoteError(VolioError, OSError):
    """A server failed, refused a request or did not answer.

    A failure that may pass has been tried again a few times by then. The message never shows a
    URL's password or token. It is also an `OSError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> volio.open_ds("https://example.org/private.zarr")  # doctest: +SKIP
    Traceback (most recent call last):
    napari_volio.errors.RemoteError: ...
    """


class BusyError(VolioError, OSError):
    """Another program is writing the file, so it cannot be used just now.

    Try again when that program has finished. It is also an `OSError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> volio.open_ds("still_being_acquired.h5")  # doctest: +SKIP
    Traceback (most recent call last):
    napari_volio.errors.BusyError: ...
    """


class LimitError(VolioError, ValueError):
    """The input is beyond one of the documented limits.

    The limits keep a damaged file or a slip from taking all memory. The message names the one that
    was passed. It is also a `ValueError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> roi = volio.Roi((0, 0), (100_000, 100_000))
    >>> array = volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "uint8")
    >>> volio.check_out(array, roi)
    Traceback (most recent call last):
    napari_volio.errors.LimitError: ...
    """


class RoiError(VolioError, ValueError):
    """A region is malformed, off the voxel grid or outside the volume.

    It is raised too if values do not have their region's shape. It is also a `ValueError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> roi = volio.Roi((0, 0), (8, 8))
    >>> array = volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "uint8")
    >>> array[volio.Roi((100, 100), (8, 8))]
    Traceback (most recent call last):
    napari_volio.errors.RoiError: ...
    """


class OptionError(VolioError, ValueError):
    """An argument has a value that cannot be used.

    It is raised too for a voxel value beyond an integer type's range. It is also a `ValueError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> roi = volio.Roi((0, 0), (8, 8))
    >>> array = volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "uint8")
    >>> array[roi] = 300
    Traceback (most recent call last):
    napari_volio.errors.OptionError: ...
    """


class ReadOnlyError(VolioError, PermissionError):
    """The volume cannot be written.

    It was opened only for reading, or is stored in a way that napari-volio only reads, as on a
    server or in a zip file. It is also a `PermissionError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> roi = volio.Roi((0, 0), (8, 8))
    >>> array = volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "uint8")
    >>> volio.open_ds("a.zarr", "raw")[roi] = 1
    Traceback (most recent call last):
    napari_volio.errors.ReadOnlyError: ...
    """


class DestinationError(VolioError, OSError):
    """Writing failed, or was refused because it would put other data at risk.

    The disk may be full, another program may have the file open, or the destination may be the
    source. It is also an `OSError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> roi = volio.Roi((0, 0), (8, 8))
    >>> array = volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "uint8")
    >>> volio.export_roi(array, roi, "a.zarr", "raw", overwrite=True)
    Traceback (most recent call last):
    napari_volio.errors.DestinationError: ...
    """


class DatasetExistsError(DestinationError, FileExistsError):
    """The destination's name is taken, and replacing it was not asked for.

    Choose another name, or pass `overwrite=True`. It is a `DestinationError`, and also a
    `FileExistsError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> roi = volio.Roi((0, 0), (8, 8))
    >>> array = volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "uint8")
    >>> _ = volio.export_roi(array, roi, "b.zarr", "crop")
    >>> volio.export_roi(array, roi, "b.zarr", "crop")
    Traceback (most recent call last):
    napari_volio.errors.DatasetExistsError: ...
    """


class IncompatibleDatasetError(VolioError, RuntimeError):
    """`prepare_ds` found a dataset of that name that differs from the one asked for.

    The message names what differs. It is also a `RuntimeError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> roi = volio.Roi((0, 0), (8, 8))
    >>> array = volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "uint8")
    >>> volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "float32")
    Traceback (most recent call last):
    napari_volio.errors.IncompatibleDatasetError: ...
    """


class ConflictError(VolioError, RuntimeError):
    """The data changed since it was opened or checked out.

    A dataset was replaced by one of another layout or position, or someone else edited the region
    that you are writing back. Open it again. It is also a `RuntimeError`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> roi = volio.Roi((0, 0), (8, 8))
    >>> array = volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "uint8")
    >>> checkout = volio.check_out(array, roi)
    >>> array[roi] = 1
    >>> volio.write_back(checkout, checkout.voxels + 2)
    Traceback (most recent call last):
    napari_volio.errors.ConflictError: ...
    """


class CancelledError(VolioError):
    """The work was stopped because its `cancel` event was set, or Cancel was pressed.

    The output that was being made is not kept. It matches no built-in error but `Exception`.

    Examples
    --------
    >>> import napari_volio as volio
    >>> import threading
    >>> roi = volio.Roi((0, 0), (8, 8))
    >>> array = volio.prepare_ds("a.zarr", "raw", roi, (1, 1), "uint8")
    >>> cancel = threading.Event()
    >>> cancel.set()
    >>> volio.export_roi(array, roi, "b.zarr", "crop", cancel=cancel)
    Traceback (most recent call last):
    napari_volio.errors.CancelledError: ...
    """


class VolioWarning(_Message, UserWarning):
    """The work went on, but part of a file was skipped or replaced by a default.

    Its text reads like that of a `VolioError`, and it has the same attributes. It is also a
    `UserWarning`.

    Examples
    --------
    To make a script stop rather than go on with a default:

    >>> import warnings
    >>> import napari_volio as volio
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", volio.VolioWarning)
    ...     array = volio.prepare_ds("a.zarr", "raw", volio.Roi((0, 0), (8, 8)), (1, 1), "uint8")
    """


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
def reading_metadata(location: object, part: str = "") -> Iterator[None]:
    """Do what `reading_from` does, and name the file in the system's errors too.

    Those become errors of ours, so that a search can skip a file that we may not read.

    Parameters
    ----------
    location, part
        As for `reading_from`.

    Raises
    ------
    MetadataError
        In place of any `OSError` that is not ours already.
    """
    try:
        with reading_from(location, part):
            yield
    except VolioError:
        raise
    except OSError as error:
        advice = ""
        if error.filename is not None and str(error.filename) != str(location):
            advice = f"The file in question is {error.filename}."
        cause = f"Reading failed ({error.strerror or error})"
        raise MetadataError(cause, location, advice) from error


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

    Raises
    ------
    VolioError
        Of the class `raises`, in place of any exception but ours and `MemoryError`.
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
