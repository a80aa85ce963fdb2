"""Telling a segmentation from an image where the file does not say."""

import re
from typing import Any

import numpy as np

_LABEL_WORDS = [
    "label",
    "labels",
    "lbl",
    "seg",
    "segm",
    "segmentation",
    "segmentations",
    "mask",
    "masks",
    "ids",
    "identities",
    "instance",
    "instances",
    "fragments",
    "frags",
    "supervoxels",
    "clefts",
    "watershed",
]
_IMAGE_WORDS = [
    "raw",
    "img",
    "image",
    "affs",
    "affinities",
    "pred",
    "prediction",
    "predictions",
    "prob",
    "probabilities",
]

# A word in lower case, with a capital, or all in capitals: "rawEM_Labels" has three.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_BYTES_OF_AN_ID = 4


def looks_like_labels(name: str, dtype: np.dtype[Any]) -> bool:
    """Guess from its name and type whether a volume is a segmentation.

    The last word of the name that suggests either answer decides. Without such a word, booleans
    and integers of 32 bits or more are labels, as they are in napari.

    Parameters
    ----------
    name
        The volume's path in its container, or the name of its file.
    dtype
        The type of its voxels. Floats are never labels.

    Returns
    -------
    bool
        Whether to show it as labels.

    Examples
    --------
    >>> looks_like_labels("raw/mask", np.dtype("uint8"))
    True
    >>> looks_like_labels("labels/affs", np.dtype("uint32"))
    False
    """
    if dtype.kind not in "iub":
        return False
    for word in reversed(_WORD.findall(name)):
        if word.lower() in _LABEL_WORDS:
            return True
        if word.lower() in _IMAGE_WORDS:
            return False
    return dtype.kind == "b" or dtype.itemsize >= _BYTES_OF_AN_ID
