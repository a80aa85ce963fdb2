"""The names of axes, and their order.

An axis is either physical, so that a Roi spans it, or a channel axis. Where both kinds are in one
list, a trailing ^ marks the channel axes, as it does in funlib.persistence.
"""

from collections.abc import Sequence

PHYSICAL = ("t", "z", "y", "x")
SPATIAL = ("z", "y", "x")
# "s" is TIFF's name for the samples of a pixel, such as red, green and blue.
_SYNONYMS = {"time": "t", "c": "c^", "ch": "c^", "channel": "c^", "channels": "c^", "s": "s^"}


def parse_axis(name: object, kind: object = None) -> str:
    """Translate a file's name for an axis into ours.

    Parameters
    ----------
    name
        As the file has it, in any letter case.
    kind
        The axis's type in OME-Zarr or funlib, if the file states one. It outranks the name, and
        any type but "time" and "space" makes a channel axis.

    Returns
    -------
    str
        A name in lower case, which ends in ^ for a channel axis.

    Examples
    --------
    >>> parse_axis("Z"), parse_axis("channel"), parse_axis("frame", "time")
    ('z', 'c^', 't')
    """
    text = str(name).strip().lower()
    text = _SYNONYMS.get(text, text)
    if not kind:
        return text
    if kind == "time":
        return "t"
    if kind == "space":
        return text.rstrip("^")
    return f"{text.rstrip('^')}^"


def is_channel(axis: str) -> bool:
    """Tell a channel axis from a physical one.

    Parameters
    ----------
    axis
        A name from `parse_axis` or `stored_axes`.

    Returns
    -------
    bool
        Whether it is marked as a channel axis.
    """
    return axis.endswith("^")


def physical_axes(count: int) -> tuple[str, ...]:
    """Name physical axes that a file leaves unnamed.

    Parameters
    ----------
    count
        How many there are.

    Returns
    -------
    tuple of str
        The last of t, z, y, x. Further axes go between t and z, as c does in OME's t, c, z, y, x.

    Examples
    --------
    >>> physical_axes(2), physical_axes(5)
    (('y', 'x'), ('t', 'd1', 'z', 'y', 'x'))
    """
    if count <= len(PHYSICAL):
        return PHYSICAL[len(PHYSICAL) - count :]
    further = [f"d{index + 1}" for index in range(count - len(PHYSICAL))]
    return ("t", *further, *SPATIAL)


def channel_axes(count: int) -> tuple[str, ...]:
    """Name channel axes that a file leaves unnamed.

    Parameters
    ----------
    count
        How many there are.

    Returns
    -------
    tuple of str
        "c" for a single axis, or else "c0", "c1" and so on. They are not marked with ^.
    """
    if count == 1:
        return ("c",)
    return tuple(f"c{index}" for index in range(count))


def stored_axes(channels: Sequence[str], physical: Sequence[str]) -> tuple[str, ...]:
    """Put the names of channel axes and physical axes into one list.

    Parameters
    ----------
    channels
        The channel axes, without a mark.
    physical
        The physical axes.

    Returns
    -------
    tuple of str
        The channel axes, each marked with ^, and then the physical ones.
    """
    marked = [f"{name}^" for name in channels]
    return (*marked, *physical)


def standard_order(axes: Sequence[str]) -> tuple[int, ...]:
    """Find the permutation that puts channel axes first, and then t, z, y, x.

    Parameters
    ----------
    axes
        In stored order. If a physical axis has any other name, the physical axes keep their order.

    Returns
    -------
    tuple of int
        Indices into `axes`, as `numpy.transpose` takes them.

    Examples
    --------
    >>> standard_order(["x", "y", "c^"])
    (2, 1, 0)
    """
    channels = [index for index, axis in enumerate(axes) if is_channel(axis)]
    physical = [index for index, axis in enumerate(axes) if not is_channel(axis)]
    if all(axes[index] in PHYSICAL for index in physical):
        physical.sort(key=lambda index: PHYSICAL.index(axes[index]))
    return (*channels, *physical)
