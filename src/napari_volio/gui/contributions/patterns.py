"""The file names that napari is told are ours. They follow from the two registries.

`make manifest` writes them into napari.yaml, which napari reads without importing us.
"""

from napari_volio.export.destinations.registry import OUTPUT_FORMATS
from napari_volio.formats.registry import FORMATS

# A bucket's URL can mean nothing but a container. A web address may be any picture.
_BUCKETS = ("s3://*", "gs://*")


def preferred_patterns() -> list[str]:
    """List the names for which users can make us napari's default reader.

    Returns
    -------
    list of str
        Glob patterns for the formats' own suffixes, their metadata files, and paths within them.
    """
    patterns = []
    for format_ in FORMATS:
        for ending in (*format_.suffixes, *format_.marker_files, *format_.side_files):
            patterns.append(f"*{ending}")
        if format_.is_folder:
            patterns += [f"*{suffix}/*" for suffix in format_.suffixes]
    return list(dict.fromkeys(patterns))


def reader_patterns() -> list[str]:
    """List the names that napari offers to our reader.

    Returns
    -------
    list of str
        The preferred patterns, and those where only the content can tell.
    """
    patterns = preferred_patterns()
    for format_ in FORMATS:
        patterns += [f"*{suffix}" for suffix in format_.shared_suffixes]
    patterns += _BUCKETS
    return list(dict.fromkeys(patterns))


def writer_suffixes(*, several_layers: bool) -> list[str]:
    """List the endings that Save Layer offers.

    Parameters
    ----------
    several_layers
        Leave out the formats that hold only one image.

    Returns
    -------
    list of str
        The default comes first.
    """
    suffixes: list[str] = []
    for format_ in OUTPUT_FORMATS:
        holds_one_image = format_.container is None
        if not (several_layers and holds_one_image):
            suffixes += format_.suffixes
    return suffixes
