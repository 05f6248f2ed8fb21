"""Telling from the liver's shape that an image's stated axes are wrong.

A liver tapers to the left, where it lies further to the front and higher, and down to its tip. A header that
swaps two opposite directions mirrors that shape, and a network then misses part of the organ.
"""

import numpy as np

from hepacs.imaging.volume import Mask

_SAMPLE_MM = 5
_CLEARLY = 0.05
"""How far below zero a score must lie. A symmetric shape scores zero, and says nothing."""


def swapped_directions(mask: Mask) -> str | None:
    """Such as "front and back", if a whole liver's shape shows two opposite directions to be swapped."""
    geometry = mask.geometry
    steps = np.maximum(_SAMPLE_MM // geometry.spacing[::-1], 1).astype(int)
    voxels = np.argwhere(mask.labels[:: steps[0], :: steps[1], :: steps[2]]) * steps
    points = voxels[:, ::-1] @ geometry.affine[:3, :3].T
    if not len(points) or not points.std(axis=0).all():
        return None
    left, back, up = ((points - points.mean(axis=0)) / points.std(axis=0)).T
    scores = {
        "left and right": np.mean(left**3),
        "front and back": -np.mean(left * back),
        "head and feet": np.mean(left * up - up**3) / 2,
    }
    return next((directions for directions, score in scores.items() if score < -_CLEARLY), None)
