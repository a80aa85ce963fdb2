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


def looks_like_labels(name: str, dtype: np.dtype[Any]) -> bool:
    """The last telling word of the path decides; else, as in napari, wide integers are ids."""
    if dtype.kind not in "iub":
        return False
    for word in reversed(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)):
        if word.lower() in _LABEL_WORDS or word.lower() in _IMAGE_WORDS:
            return word.lower() in _LABEL_WORDS
    return dtype.kind == "b" or dtype.itemsize >= 4
