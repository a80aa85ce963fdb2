"""Axis names. As in funlib.persistence, a trailing ^ marks a channel axis in stored order."""

from collections.abc import Sequence

PHYSICAL = ("t", "z", "y", "x")
SPATIAL = PHYSICAL[1:]
_SYNONYMS = {"time": "t", "c": "c^", "ch": "c^", "channel": "c^", "channels": "c^", "s": "s^"}


def parse_axis(name: object, kind: object = None) -> str:
    """Our name for a stored axis. `kind` is an OME-Zarr or funlib axis type, if stated."""
    text = str(name).strip().lower()
    text = _SYNONYMS.get(text, text)
    if kind == "time":
        return "t"
    if kind == "space":
        return text.rstrip("^")
    return f"{text.rstrip('^')}^" if kind else text


def is_channel(axis: str) -> bool:
    return axis.endswith("^")


def physical_axes(count: int) -> tuple[str, ...]:
    """Names for axes that the file leaves unnamed. Five are read like OME's t, c, z, y, x."""
    if count <= len(PHYSICAL):
        return PHYSICAL[len(PHYSICAL) - count :]
    return ("t", *(f"d{index}" for index in range(1, count - 3)), *SPATIAL)


def channel_axes(count: int) -> tuple[str, ...]:
    return ("c",) if count == 1 else tuple(f"c{index}" for index in range(count))


def stored_axes(channels: Sequence[str], physical: Sequence[str]) -> tuple[str, ...]:
    return (*(f"{name}^" for name in channels), *physical)


def standard_order(axes: Sequence[str]) -> tuple[int, ...]:
    """The permutation that gives channels, then t, z, y, x. Other names keep their order."""
    channels = [index for index, axis in enumerate(axes) if is_channel(axis)]
    physical = [index for index, axis in enumerate(axes) if not is_channel(axis)]
    if all(axes[index] in PHYSICAL for index in physical):
        physical.sort(key=lambda index: PHYSICAL.index(axes[index]))
    return (*channels, *physical)
